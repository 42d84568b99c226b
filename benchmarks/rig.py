"""Runs the daemon, or the baseline, over one topic, and returns what it cost and what it scored."""

import json
import resource
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.measure import Cost, consume, scores_in
from tests.support.daemon import COMMAND, Project
from tests.support.kafka_topics import unique_name
from tests.support.otlp_server import OtlpServer

POLICY = str(Path(__file__).with_name("policy.py"))
RAW_OUTPUT = "attributes.output.value"


@dataclass(frozen=True)
class Job:
    topic: str
    spans: int
    percent: float = 100
    kind: str = "AGENT"
    variable: str = RAW_OUTPUT
    sink: str = "kafka"
    services: int = 0
    """If set, there is a task for each of this many services."""
    settings: dict = field(default_factory=dict)

    def tasks(self) -> dict:
        def task(*conditions):
            binding = {"use": "policy", "variables": {"output": self.variable}}
            matching = " AND ".join([f"span_kind = '{self.kind}'", *conditions])
            return {"filter": matching, "sample": f"{self.percent}%", "evaluators": [binding]}

        by_service = {f"t{n}": task(f"resource.service.name = 'service-{n}'") for n in range(self.services)}
        return {"all": None} | (by_service or {"bench": task()})


@contextmanager
def new_project(kafka, job: Job | None = None) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), kafka)
        if job:
            evaluators = {"length": None, "policy": {"python": POLICY}}
            project.configure(kafka={"topics": [job.topic]}, evaluators=evaluators, tasks=job.tasks())
            project.configure(**job.settings)
        try:
            yield project
        finally:
            for daemon in project.daemons:
                daemon.kill()


def run_daemon(kafka, job: Job) -> tuple[Cost, dict]:
    with new_project(kafka, job) as project, OtlpServer() as server:
        topic = kafka.create_topic(partitions=1)
        sinks = {
            "kafka": {"kafka": {"topic": topic}},
            "file": {"file": {"path": "scores-0.jsonl"}},
            "http": {"otlp": {"endpoint": server.http_url}},
            "gzip": {"otlp": {"endpoint": server.http_url, "compression": "gzip"}},
            "grpc": {"otlp": {"endpoint": server.grpc_url, "protocol": "grpc"}},
        }
        project.configure(sinks={"file": None} | sinks[job.sink])
        cost = consume([*COMMAND, "run", "-c", project.path], kafka, job.topic, project.group)
        scores = scores_in([*kafka.read_all(topic), *(request.body for request in server.accepted)])
        return cost, scores | {bytes.fromhex(line["span_id"]): line["score"] for line in project.scores()}


def drain(kafka, topics: list[str], **settings) -> tuple[float, int]:
    """The CPU-seconds of `run --drain` beyond those of a run that finds nothing, and the number of scores."""
    costs = []
    for read in ([kafka.create_topic() for _ in topics], topics):
        with new_project(kafka, Job(read[0], 0)) as project:
            sink = kafka.create_topic(partitions=1)
            project.configure(
                kafka={"log_topics": read[1:]},
                sinks={"file": None, "kafka": {"topic": sink}},
                tasks={"bench": None},
            )
            project.configure(**settings)
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            assert project.start("--drain", ready=False).process.wait() == 0
            costs.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return costs[1] - costs[0], len(scores_in(kafka.read_all(sink)))


def run_baseline(kafka, job: Job) -> tuple[Cost, dict]:
    group, topic = unique_name("baseline"), kafka.create_topic(partitions=1)
    arguments = [kafka.address, job.topic, group, topic, json.dumps(job.percent / 100), job.kind]
    cost = consume([sys.executable, "-m", "benchmarks.baseline", *arguments], kafka, job.topic, group)
    return cost, scores_in(kafka.read_all(topic))


@dataclass(frozen=True)
class Race:
    ours: list[float]
    theirs: list[float]
    """Spans per CPU-second, for each repeat."""
    scores: dict
    their_scores: int

    def __str__(self) -> str:
        words = f"{_spread(self.ours)} spans per CPU-second, {len(self.scores):,} scores"
        if not self.theirs:
            return words
        words += f"; baseline {_spread(self.theirs)}, {self.their_scores:,} scores"
        return f"{words}; {self.rate / statistics.median(self.theirs):.2f}x"

    @property
    def rate(self) -> float:
        return statistics.median(self.ours)


def race(kafka, job: Job, repeats: int, *, against_baseline: bool = True) -> Race:
    """The two take turns. On a raw attribute, they must give the same score to the same spans."""
    ours, theirs, expected = [], [], {}
    for _ in range(repeats):
        cost, scores = run_daemon(kafka, job)
        ours.append(job.spans / cost.cpu_seconds)
        assert scores, "nothing was scored"
        if against_baseline:
            cost, expected = run_baseline(kafka, job)
            theirs.append(job.spans / cost.cpu_seconds)
            if job.variable == RAW_OUTPUT:
                assert scores == expected, f"the scores differ: {len(scores)} against {len(expected)}"
    return Race(ours, theirs, scores, len(expected))


def _spread(rates: list[float]) -> str:
    spread = f" ({min(rates):,.0f} to {max(rates):,.0f})" if len(rates) > 1 else ""
    return f"{statistics.median(rates):,.0f}{spread}"
