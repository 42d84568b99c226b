"""The real runners and stages on an in-memory log, through every order of events that a seed can think of."""

import asyncio
import random

import pytest

from spanscore.windows.stream import partitions
from spanscore_sandbox.results import Result
from tests.support.clock import fake_clock
from tests.support.memory_kafka import MemoryKafka
from tests.support.otlp import make_request, make_span
from tests.support.plans import InProcess, config_from
from tests.support.replicas import Replica, use_evaluators

EPOCH = 1_700_000_000_000
CONFIG = """
kafka: {brokers: unused, topics: [source], group: g, start: earliest}
windows: {trace_quiet: 10s, trace_idle: 30s, trace_max_age: 100s, session_idle: 40s, session_max_age: 150s}
evaluators: {ids: {builtin: length}}
tasks:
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
            attributes |= {"openinference.span.kind": "LLM"} if rng.random() < 0.4 else {}
            fields = {"span_id": span_id, "parent_id": parent, "flags": rng.choice([0x100, 0x300])}
            span = make_span(attributes, trace_id=trace_id, start_ns=(began + 1) * 10**9, **fields)
            for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 1, 2])):
                records.append((EPOCH + 1000 * (began + rng.randint(0, spread)), rng.randrange(3), [span]))
    return sorted(records, key=lambda record: record[0])


async def run(monkeypatch, config, records, rng):
    """Returns the scores, and the cluster."""
    cluster, scored = MemoryKafka(monkeypatch, {"source": 3}, rng), set()
    for timestamp, partition, spans in records:
        cluster.append("source", partition, make_request(spans), timestamp)

    async def deliver(scores):
        await cluster.delay()
        for target, (result,) in zip(scores.targets, scores.outcomes, strict=True):
            score_id = scores.origin.score_id(target, result)
            scored.add((scores.origin.scope, score_id, target.closed_by, target.incomplete, result.label))

    replicas = [Replica(cluster, config, deliver) for _ in range(2 if rng else 1)]
    for _ in range(25 if rng else 0):
        await asyncio.sleep(rng.choice([0.1, 0.6, 1.5]))
        members = [connection for connection in cluster.connections if connection.subscribed]
        if (chance := rng.random()) < 0.3:
            leaving = replicas.pop(rng.randrange(2))
            await (leaving.crash() if chance < 0.2 else leaving.stop())
            replicas.append(Replica(cluster, config, deliver))
        elif members:
            rng.choice(members).expire() if chance < 0.6 else rng.choice(members).rejoin()
    cluster.rng = None
    for connection in cluster.connections:
        if connection.subscribed:
            connection.rejoin()
    await asyncio.sleep(15)
    for replica in replicas:
        await replica.stop()
    return scored, cluster


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("seed", range(40))
async def test_the_windows_and_their_spans_equal_those_of_an_undisturbed_run(seed, tmp_path, monkeypatch):
    fake_clock(monkeypatch, EPOCH / 1000 + 9000)
    use_evaluators(monkeypatch, lambda _: {"ids": InProcess(ids)})
    monkeypatch.setattr(partitions, "BODIES_IN_MEMORY", 2000)
    monkeypatch.setattr(partitions, "SNAPSHOT_SECONDS", 0.5 if seed % 2 else 1800)
    monkeypatch.setattr(partitions, "SNAPSHOT_BYTES", 500)
    rng, config = random.Random(seed), config_from(tmp_path, CONFIG)
    records = traffic(rng)
    calm, _ = await run(monkeypatch, config, records, None)
    disturbed, cluster = await run(monkeypatch, config, records, rng)

    assert disturbed == calm
    assert len({score[1] for score in calm}) == len(calm)
    traces = {span.trace_id for _, _, spans in records for span in spans}
    assert sum(scope == "trace" for scope, *_ in calm) == len(traces)
    assert any(scope == "session" for scope, *_ in calm)
    assert any(log for (topic, _), log in cluster.logs.items() if topic == "g.window-state")
