"""Steady traffic with reloads, hostile evaluators and a long outage of a sink. No replica may grow."""

import json
import time
from collections import Counter
from contextlib import suppress
from statistics import quantiles

import psutil

from tests.chaos.cluster import open_cluster
from tests.chaos.tasks import HEALTHY, HOSTILE, toggle_spare_task
from tests.chaos.traffic import TICK_SECONDS, Sender, Traffic, create_topics

LEAST_MINUTES = 6
_RELOAD_SECONDS = 15
_PHASES = ("warm-up", "before", *["sink down"] * 3, "after")
_ALLOWED_GROWTH = {"daemon MB": 32, "workers MB": 96, "descriptors": 40, "processes": 4}
"""The allocator, the pool of workers and the queues' readers come and go by this much."""


class Soak:
    def __init__(self, cluster, sender, spans_a_second):
        self.cluster, self.sender = cluster, sender
        self.traffic = Traffic(int(spans_a_second * TICK_SECONDS))
        self.received = set()
        """The ids that the sink which goes down has taken."""

    def keep_up(self, phase, seconds):
        """The lower quartile of each replica's uses, which a leak lifts and a passing backlog does not."""
        cluster, began, readings = self.cluster, time.monotonic(), []
        scored_before = Counter(cluster.receiver.distinct)
        cluster.receiver.outage = 503 if phase == "sink down" else None
        for tick in range(1, 1 + int(seconds / TICK_SECONDS)):
            self.sender.send(self.traffic.tick())
            if tick * TICK_SECONDS % _RELOAD_SECONDS == 0:
                toggle_spare_task(cluster.project)
                self.tidy()
            if tick * TICK_SECONDS % 2 == 0:
                assert not any(replica.has_died for replica in cluster.replicas), "a replica died"
                readings.append({(r.name, name): n for r in cluster.replicas for name, n in _use(r).items()})
            time.sleep(max(0, began + tick * TICK_SECONDS - time.monotonic()))
        idle = {*HEALTHY, *HOSTILE} - set(cluster.receiver.distinct - scored_before)
        assert cluster.receiver.outage or not idle, f"these tasks gave nothing {phase}: {sorted(idle)}"
        floors = {key: quantiles([reading[key] for reading in readings])[0] for key in readings[0]}
        print(f"  {phase}, {self.traffic.spans:,} spans. Each replica's lower quartile, and the peak:")
        for name in _use(cluster.replicas[0]):
            peak = max(reading[r.name, name] for reading in readings for r in cluster.replicas)
            print(f"    {name} {[round(floors[r.name, name]) for r in cluster.replicas]}, {peak:.0f}")
        return floors

    def tidy(self):
        """Or this process would grow."""
        self.received.update(score[1] for score in self.cluster.receiver.take_scores())
        self.cluster.provider.calls.clear()
        self.cluster.model.paid.clear()

    def losses(self):
        self.tidy()
        with next(self.cluster.project.folder.glob("scores-*.jsonl")).open() as lines:
            if odd := self.received ^ {json.loads(line)["id"] for line in lines}:
                yield f"the sink that was down and the file differ in {len(odd)} scores"


def soak(folder, broker, minutes, spans_a_second):
    """What went wrong. The sink is down for half of the time."""
    topics = create_topics(broker)
    with open_cluster(folder, broker, topics, 60 * spans_a_second) as cluster:
        run = Soak(cluster, Sender(broker, topics), spans_a_second)
        for replica in cluster.replicas:
            replica.daemon.wait_ready()
        try:
            _, before, *later = [run.keep_up(phase, 60 * minutes / len(_PHASES)) for phase in _PHASES]
            cluster.wait_finished(past=time.time() + 30)
            cluster.stop()
        except AssertionError as error:
            return [str(error), *cluster.problems()]
        growth = (problem for after in later for problem in _growth(before, after))
        problems = [*cluster.problems(), *growth, *run.losses()]
    reloads = sum(replica.metric("reloads_total", outcome="succeeded") for replica in cluster.replicas)
    print(
        f"soak: {'FAILED' if problems else 'passed'}; {run.traffic.spans:,} spans; "
        f"{len(run.received):,} scores; {reloads} reloads; peak {cluster.peak_megabytes:.0f} MB"
    )
    return problems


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
        "lag of the file, s": replica.metric("sink_lag_seconds", sink="file"),
        "lag of the OTLP sink, s": replica.metric("sink_lag_seconds", sink="otlp"),
        "lag of the trace task, s": replica.metric("task_lag_seconds", task="trace"),
    }


def _growth(before, after):
    for (replica, name), used in after.items():
        if used - before[replica, name] > _ALLOWED_GROWTH.get(name, used):
            yield f"{replica}: {name} grew from {before[replica, name]:.0f} to {used:.0f}"
