"""The faults. Each is given a replica that has work in flight, mends what it broke, and says what it did."""

import time
from contextlib import suppress

import psutil

from tests.chaos.cluster import SESSION_TIMEOUT
from tests.chaos.tasks import toggle_spare_task
from tests.chaos.traffic import poison
from tests.support.daemon import COMMAND

_BOMB_BYTES = 40 * 2**20


def kill(cluster, victim, rng):
    victim.kill()
    cluster.start_replica(victim.command)
    return f"kill -9 of {victim.name}"


def replace(cluster, victim, _rng):
    """As a rolling update does: with the current code, and one at a time."""
    with cluster.rollout:
        began = time.monotonic()
        victim.stop()
        seconds = time.monotonic() - began
        successor = cluster.start_replica(COMMAND)
        cluster.wait("its successor", lambda: successor.scrapes or successor.ended_by_us)
    return f"SIGTERM ended {victim.name} in {seconds:.1f} s"


def freeze(cluster, victim, rng):
    """For longer than the group waits, so that it wakes with partitions that are no longer its own."""
    with_workers = rng.random() < 0.5
    frozen = [victim.process, *(victim.workers() if with_workers else ())]
    seconds = SESSION_TIMEOUT + rng.uniform(1, 3)
    _each(frozen, psutil.Process.suspend)
    try:
        time.sleep(seconds)
    finally:
        # The daemon wakes last, or it would rightly time out the workers that still stand.
        _each(reversed(frozen), psutil.Process.resume)
    return f"froze {victim.name}{' and its workers' * with_workers} for {seconds:.1f} s"


def lose_broker(cluster, _victim, rng):
    how, node = rng.choice(["kill", "stop", "freeze"]), rng.choice(list(cluster.broker.brokers))
    with cluster.kafka_fault:
        getattr(cluster.broker.brokers[node], how)()
        time.sleep(seconds := rng.uniform(5, 10))
        cluster.broker.start()
    return f"{how} of broker {node}, for {seconds:.1f} s"


def delete_topic(cluster, _victim, rng):
    """Of one whose loss should cost no score. tests/chaos/test_topics.py loses the others."""
    topic = f"{cluster.project.group}.{(role := rng.choice(['verdicts.main', 'budget']))}"
    with cluster.kafka_fault:
        cluster.broker.delete_topic(topic)
    cluster.wait(
        "the loss to be counted",
        lambda: any(r.metric("internal_topic_losses_total", topic=topic) for r in cluster.replicas),
    )
    return f"deleted {role}"


def sink_outage(cluster, _victim, rng):
    kind = rng.choice([503, 429, 401, "hang up", "silence"])
    return f"sink outage, {_outage(cluster, cluster.receiver, kind, rng)}"


def sink_blames_data(cluster, _victim, rng):
    return f"sink outage, {_outage(cluster, cluster.receiver, rng.choice([400, 500]), rng)}"


def provider_outage(cluster, _victim, rng):
    return f"provider outage, {_outage(cluster, cluster.model, rng.choice([500, 503, 429, 401]), rng)}"


def reload(cluster, _victim, _rng):
    before = {replica: replica.metric("reloads_total", outcome="succeeded") for replica in cluster.running}
    toggle_spare_task(cluster.project)

    def has_reloaded():
        left = [replica for replica in before if not replica.ended_by_us]
        return not left or any(r.metric("reloads_total", outcome="succeeded") > before[r] for r in left)

    cluster.wait("a reload", has_reloaded)
    return "reload"


def send_poison(cluster, _victim, rng):
    count = rng.randint(5, 50)
    cluster.side.send([("spans", 0, poison(rng), True) for _ in range(count)])
    return f"{count} poison records"


def send_bomb(cluster, _victim, _rng):
    cluster.side.send([("spans", 0, bytes(_BOMB_BYTES), True)])
    return f"a small record that unpacks to {_BOMB_BYTES // 2**20} MB"


OF_A_REPLICA = (kill, replace, freeze)
_OF_ANY_VERSION = (kill, freeze, lose_broker, sink_outage, provider_outage, reload, send_poison)
EVERY = (*_OF_ANY_VERSION, kill, replace, sink_blames_data, delete_topic, send_bomb)
UPGRADE = (*_OF_ANY_VERSION, replace, replace, replace)


def schedule(faults, rng):
    """Pairs of a share of the backlog and the fault that strikes there. They overlap as they happen to."""
    shuffled = rng.sample(faults, len(faults))
    return [(0.05 + 0.7 * (n + rng.random()) / len(faults), fault) for n, fault in enumerate(shuffled)]


def _outage(cluster, server, kind, rng):
    """Long enough for a sink's scores to overflow."""
    with server.fault:
        server.outage, server.refused = kind, 0
        try:
            cluster.wait("a request to refuse", lambda: server.refused)
            time.sleep(rng.uniform(2, 5))
        finally:
            server.outage = None
        return f"{kind} to {server.refused} requests"


def _each(processes, action):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            action(process)
