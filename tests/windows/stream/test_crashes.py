"""The real stages on an in-memory log, through every order of events that a seed can think of."""

import asyncio
import random
from collections import defaultdict
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition

from spanscore.config.kafka import Kafka
from spanscore.config.windows import Windows
from spanscore.kafka.stage import Batch, Checkpoint
from spanscore.runtime.offsets import OffsetTracker
from spanscore.runtime.scorer import Scorer
from spanscore.runtime.span_stage import SpanStage
from spanscore.runtime.status import Intake
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import LivePlan
from spanscore.windows.stream import partitions, repartition
from spanscore.windows.stream.metrics import RoutedSpans, WindowStatus
from spanscore.windows.stream.partitions import PartitionStates
from spanscore.windows.stream.repartition import RepartitionTopic
from spanscore.windows.stream.router import Router
from spanscore.windows.stream.snapshots import Snapshots
from spanscore.windows.stream.stage import WindowStage
from spanscore_sandbox.results import Result
from tests.support.otlp import make_request, make_span
from tests.support.plans import plan_from

PARTITIONS = {"source": 3, "traces": 2, "sessions": 2, "state": 1}
WINDOWS = Windows(
    trace_quiet="10s", trace_idle="30s", trace_max_age="100s", session_idle="40s", session_max_age="150s"
)
EPOCH, END = 1_700_000_000_000, 1_700_009_000_000
TASKS = """
traces: {scope: trace, sample: 100%, incomplete: score, evaluators: [ids]}
sessions: {scope: session, sample: 100%, incomplete: score, evaluators: [ids]}
"""


def ids(spans):
    return (Result(label=" ".join(sorted(span["span_id"] for span in spans))),)


def traffic(rng):
    """Records as (timestamp, partition, spans), with late spans, lost roots, remote parents and long runs."""
    records = []
    for _ in range(40):
        trace_id, began, spread = rng.randbytes(16), rng.randrange(400), rng.choice([0, 3, 12, 60, 130])
        span_ids = [rng.randbytes(8) for _ in range(rng.randint(1, 5))]
        for index, span_id in enumerate(span_ids):
            parent = rng.choice(span_ids[:index] or [b"", b"", b"", rng.randbytes(8)])
            attributes = {"session.id": rng.choice("aaab")} if rng.random() < 0.3 else {}
            fields = {"span_id": span_id, "parent_id": parent, "flags": rng.choice([0x100, 0x300])}
            span = make_span(attributes, trace_id=trace_id, start_ns=(began + 1) * 10**9, **fields)
            for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 1, 2])):
                records.append((EPOCH + 1000 * (began + rng.randint(0, spread)), rng.randrange(3), [span]))
    return sorted(records, key=lambda record: record[0])


class Cluster:
    """Plays the writer, the topics and the range reader. A write takes a while, and may be repeated."""

    partitions = PARTITIONS

    def __init__(self, rng, plan, records):
        self.rng, self.plans = rng, LivePlan(plan)
        self.logs = defaultdict(list)
        self.committed = defaultdict(lambda: Checkpoint(0, ""))
        self.scored = set()
        for timestamp, partition, spans in records:
            self._append("source", partition, make_request(spans), timestamp)

    async def write(self, topic, value, partition):
        while True:
            await self._pause()
            offset = self._append(topic, partition, value, 0)
            await self._pause()
            if not self.rng or self.rng.random() > 0.1:
                return offset

    async def read(self, place, start, end):
        yield self.logs[place][start:end]

    async def last_time_before(self, place, offset):
        assert offset == 0

    async def deliver(self, scores):
        await self._pause()
        for target, (result,) in zip(scores.targets, scores.outcomes, strict=True):
            score_id = scores.origin.score_id(target, result)
            self.scored.add(
                (scores.origin.scope, score_id, target.closed_by, target.incomplete, result.label)
            )

    def stage(self, topic):
        link = {name: RepartitionTopic(name, self, self) for name in PARTITIONS}
        scorer = Scorer(self.deliver, Funnels())
        if topic == "source":
            router = Router(link["traces"], self, RoutedSpans(), WINDOWS.rules("trace"))
            return SpanStage(Kafka(brokers="unused"), self.plans, scorer, self, Intake(), router), None
        held = PartitionStates(self, Snapshots(link["state"], self), WindowStatus(topic[:-1]))
        onward = link["sessions"] if topic == "traces" else None
        return WindowStage(WINDOWS, self.plans, scorer, held, link[topic], onward), held

    async def _pause(self):
        for _ in range(self.rng.choice([0, 1, 10]) if self.rng else 0):
            await asyncio.sleep(0)

    def _append(self, topic, partition, value, timestamp):
        log = self.logs[TopicPartition(topic, partition)]
        place = {"topic": topic, "partition": partition, "offset": len(log)}
        log.append(SimpleNamespace(value=value, timestamp=timestamp, **place))
        return len(log) - 1


class Owner:
    """One partition's reader, doing what the runner does."""

    def __init__(self, cluster, place):
        self.cluster, self.place, self.work = cluster, place, []
        self.stage, self.shards = cluster.stage(place.topic)

    async def join(self):
        await self.stop()
        committed = {self.place: self.cluster.committed[self.place]}
        self.position, self.offsets = committed[self.place].offset, OffsetTracker(committed)
        await self.stage.assigned(committed)
        return self

    def read(self, count):
        place, log = self.place, self.cluster.logs[self.place]
        records = log[self.position : self.position + count]
        self.position += len(records)
        batch = Batch(
            {place: records} if records else {},
            0,
            {place: self.position},
            (),
            {place: (len(log), END)},
            {"source": 3},
        )
        work = self.stage.process(batch)
        step = self.offsets.begin({place: self.stage.checkpoint(place, self.position)}, 0)

        async def finish():
            await (work or asyncio.sleep(0))
            self.offsets.finish(step)

        self.work.append(asyncio.create_task(finish()))

    def commit(self):
        self.cluster.committed |= self.offsets.acknowledged

    async def stop(self):
        for task in self.work:
            task.cancel()
        ended = await asyncio.gather(*self.work, return_exceptions=True)
        self.work = []
        assert not [error for error in ended if isinstance(error, Exception)]


async def run(plan, records, rng):
    cluster = Cluster(rng, plan, records)
    places = [TopicPartition(topic, n) for topic in list(PARTITIONS)[:3] for n in range(PARTITIONS[topic])]
    owners = {place: await Owner(cluster, place).join() for place in places}
    former = []
    speeds = [rng.choice([1, 1, 5]) for _ in places] if rng else []
    for _ in range(500 if rng else 0):
        (place,), chance = rng.choices(places, speeds), rng.random()
        if chance < 0.55:
            owners[place].read(rng.randint(0, 6))
        elif chance < 0.8:
            owners[place].commit()
        elif chance < 0.85:  # A rebalance that gives the partition back.
            await owners[place].join()
        elif chance < 0.92:  # A crash, or a freeze after which the former owner goes on for a while.
            former.append(owners[place])
            if rng.random() < 0.7:
                await owners[place].stop()
                former[-1].position = None
            owners[place] = await Owner(cluster, place).join()
        elif frozen := [owner for owner in former if owner.position is not None]:
            rng.choice(frozen).read(rng.randint(0, 6))
        for _ in range(rng.randint(1, 8)):
            await asyncio.sleep(0)
    for owner in owners.values():
        for _ in range(2):
            owner.read(10**6)
            await asyncio.gather(*owner.work)
    for owner in [*former, *owners.values()]:
        await owner.stop()
        if owner.shards:
            owner.shards.close()
    return cluster


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("seed", range(60))
async def test_the_windows_and_their_spans_equal_those_of_an_undisturbed_run(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(repartition, "WATERMARK_SECONDS", 0)
    monkeypatch.setattr(partitions, "BODIES_IN_MEMORY", 2000)
    monkeypatch.setattr(partitions, "SNAPSHOT_SECONDS", -1 if seed % 2 else 1800)
    monkeypatch.setattr(partitions, "SNAPSHOT_BYTES", 500)
    rng, plan = random.Random(seed), plan_from(tmp_path, TASKS, ids=ids)
    records = traffic(rng)
    calm, disturbed = await run(plan, records, None), await run(plan, records, rng)
    assert disturbed.scored == calm.scored
    assert len({score[1] for score in calm.scored}) == len(calm.scored)
    traces = {span.trace_id for _, _, spans in records for span in spans}
    assert sum(scope == "trace" for scope, *_ in calm.scored) == len(traces)
    assert any(scope == "session" for scope, *_ in calm.scored)
    assert disturbed.logs[TopicPartition("state", 0)]
