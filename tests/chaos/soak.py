"""Steady traffic with reloads and hostile evaluators, under which no replica may grow."""

import time
from collections import Counter
from contextlib import suppress
from statistics import quantiles

import psutil

from tests.chaos.cluster import open_cluster
from tests.chaos.tasks import HEALTHY, HOSTILE, toggle_spare_task
from tests.chaos.traffic import PARTITIONS, TICK_SECONDS, Sender, Traffic

LEAST_MINUTES = 3
_SPANS_A_SECOND = 4000
_RELOAD_SECONDS = 15
_ALLOWED_GROWTH = {"daemon MB": 16, "workers MB": 48, "descriptors": 6, "processes": 2}
"""The allocator and the pool of workers wander by this much."""


def soak(folder, broker, minutes):
    """What went wrong. The first third warms up, and the last third is held against the second."""
    topic = broker.create_topic(partitions=PARTITIONS)
    sender, traffic = Sender(broker, topic), Traffic(int(_SPANS_A_SECOND * TICK_SECONDS))
    with open_cluster(folder, broker, topic, 60 * _SPANS_A_SECOND) as cluster:
        for replica in cluster.replicas:
            replica.daemon.wait_ready()
        try:
            _, before, after = [_keep_up(cluster, sender, traffic, minutes * 20) for _ in range(3)]
            cluster.wait_finished([topic], past=time.time() + 30)
            cluster.stop()
        except AssertionError as error:
            return [str(error), *cluster.problems()]
        problems = [*cluster.problems(), *_growth(before, after)]
    reloads = sum(replica.metric("reloads_total", outcome="succeeded") for replica in cluster.replicas)
    print(f"soak: {'FAILED' if problems else 'passed'}; {traffic.spans:,} spans; {reloads} reloads")
    return problems


def _keep_up(cluster, sender, traffic, seconds):
    """The lower quartile of each replica's uses, which a leak lifts and a passing backlog does not."""
    began, readings, scored_before = time.monotonic(), [], Counter(cluster.receiver.distinct)
    for tick in range(1, 1 + int(seconds / TICK_SECONDS)):
        sender.send(traffic.tick())
        if tick * TICK_SECONDS % _RELOAD_SECONDS == 0:
            toggle_spare_task(cluster.project)
            for kept in (cluster.receiver.scores, cluster.provider.calls, cluster.model.paid):
                kept.clear()
        if tick * TICK_SECONDS % 2 == 0:
            assert not any(replica.has_died for replica in cluster.replicas), "a replica died"
            readings.append({(r.name, name): n for r in cluster.replicas for name, n in _use(r).items()})
        time.sleep(max(0, began + tick * TICK_SECONDS - time.monotonic()))
    idle = {*HEALTHY, *HOSTILE} - set(cluster.receiver.distinct - scored_before)
    assert not idle, f"these tasks gave nothing for {seconds:.0f} s: {sorted(idle)}"
    floors = {key: quantiles([reading[key] for reading in readings])[0] for key in readings[0]}
    used = (f"{name} {[round(floors[r.name, name]) for r in cluster.replicas]}" for name in _ALLOWED_GROWTH)
    print(f"  {traffic.spans:>10,} spans: {', '.join(used)}")
    return floors


def _use(replica):
    process, workers, their_memory = replica.process, replica.workers(), 0
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            their_memory += worker.memory_info().rss
    return {
        "daemon MB": process.memory_info().rss / 2**20,
        "workers MB": their_memory / 2**20,
        "descriptors": process.num_fds(),
        "processes": 1 + len(workers),
    }


def _growth(before, after):
    for (replica, name), used in after.items():
        if used - before[replica, name] > _ALLOWED_GROWTH[name]:
            yield f"{replica}: {name} grew from {before[replica, name]:.0f} to {used:.0f}"
