"""The faults. Each is given a replica that has work in flight, mends what it broke, and says what it did."""

import time
from contextlib import suppress

import psutil

from tests.chaos.cluster import SESSION_TIMEOUT
from tests.chaos.tasks import toggle_spare_task
from tests.chaos.traffic import poison


def kill(cluster, victim, rng):
    victim.kill()
    cluster.start_replica()
    return f"kill -9 of {victim.name}"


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


def restart_broker(cluster, _victim, rng):
    end = rng.choice([cluster.broker.kill, cluster.broker.stop])
    end()
    cluster.broker.start()
    return f"broker {end.__name__} and start"


def sink_outage(cluster, _victim, rng):
    return f"sink outage, {_outage(cluster, cluster.receiver, rng.choice([503, 429, 401, 'hang up']), rng)}"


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
    cluster.side.send([(0, poison(rng), True) for _ in range(count)])
    return f"{count} poison records"


def schedule(rng):
    """Pairs of a share of the backlog and the fault that strikes there. They overlap as they happen to."""
    faults = [kill, kill, freeze, restart_broker, sink_outage, provider_outage, reload, send_poison]
    faults.append(rng.choice([kill, freeze]))
    rng.shuffle(faults)
    return [(0.05 + 0.6 * (n + rng.random()) / len(faults), fault) for n, fault in enumerate(faults)]


def _outage(cluster, server, kind, rng):
    server.outage = kind
    try:
        cluster.wait("a request to refuse", lambda: server.refused)
        time.sleep(rng.uniform(1, 3))
    finally:
        server.outage = None
    return f"{kind} to {server.refused} requests"


def _each(processes, action):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            action(process)
