"""What a span or a trace waits for, through the real topology on an in-memory log and a fake clock."""

import asyncio
import json
import random
import time

import pytest
from structlog.testing import capture_logs

from spanscore.tasks.funnel import Skip
from spanscore.util.errors import OutOfDisk
from spanscore.windows.store import Store
from spanscore_sandbox.results import Result
from tests.support.clock import fake_clock
from tests.support.memory_kafka import MemoryKafka
from tests.support.otlp import (
    TRACES,
    make_log,
    make_logs_request,
    make_request,
    make_span,
    recorded_logs,
    recorded_requests,
)
from tests.support.plans import InProcess, config_from
from tests.support.replicas import MemorySink, Replica, use_evaluators
from tests.support.traces import make_trace

CONFIG = """
kafka: {brokers: unused, topics: [spans], log_topics: [logs], group: g, start: earliest}
evaluators: {said: {builtin: length}, count: {builtin: length}, echo: {builtin: length}}
"""
CALLS = "{filter: span_kind = 'LLM', sample: 100%, evaluators: [said]}"
TRACE_SIZES = "tasks: {t: {scope: trace, sample: 100%, evaluators: [count]}}"
EVALUATORS = {
    "said": InProcess(lambda output, input=None: (Result(explanation=f"{input} / {output}"),)),
    "count": InProcess(lambda spans: (Result(len(spans)),)),
    "echo": InProcess(lambda value: (Result(metadata={"value": value}),)),
}


class World:
    def __init__(self, folder, monkeypatch):
        fake_clock(monkeypatch)
        use_evaluators(monkeypatch, lambda _: EVALUATORS)
        self.cluster, self.folder = MemoryKafka(monkeypatch, {"spans": 2, "logs": 2}), folder
        self.sink, self.replicas = MemorySink(), []

    def start(self, config):
        self.replicas.append(
            Replica(self.cluster, config_from(self.folder, CONFIG + config), {"s": self.sink})
        )
        return self.replicas[-1]

    def send(self, *spans):
        self.cluster.append("spans", random.randrange(2), make_request(spans))

    def log(self, span, name, body):
        self.cluster.append("logs", random.randrange(2), make_logs_request([make_log(span, name, body)]))

    def results(self, task="t"):
        return {t.span_id: outcome[0] for _, origin, t, outcome in self.sink.taken if origin.task == task}

    def skipped(self, name):
        return +self.replicas[-1].topology.funnels["t", name].skipped


@pytest.fixture
async def world(tmp_path, monkeypatch):
    made = World(tmp_path, monkeypatch)
    yield made
    for replica in made.replicas:
        if not replica.task.done():
            await replica.crash()
    monkeypatch.undo()


def span(kind, parent=None, *, at=0, lasts=1, attributes=None, **fields):
    """Its times are in seconds from now."""
    family = {"trace_id": parent.trace_id, "parent_id": parent.span_id} if parent else {}
    start = time.time_ns() + int(at * 1e9)
    attributes = (
        {"gen_ai.operation.name": "chat"} if kind == "LLM" else {"openinference.span.kind": kind}
    ) | (attributes or {})
    return make_span(attributes, start_ns=start, end_ns=start + int(lasts * 1e9), **family | fields)


def tell(world, call, what):
    if what == "span":
        world.send(call)
    elif what == "prompt":
        world.log(call, "gen_ai.user.message", {"content": "Why?"})
    else:
        world.log(
            call, "gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": {"content": "Because."}}
        )


@pytest.mark.parametrize("order", ["prompt reply span", "span prompt reply", "reply span prompt prompt"])
async def test_content_in_logs_meets_its_span_in_any_order_across_replicas_and_a_crash(world, order):
    config = f"tasks: {{t: {CALLS}, whole: {{scope: trace, sample: 100%, evaluators: [said]}}}}"
    first, _ = world.start(config), world.start(config)
    calls = [span("LLM") for _ in range(10)]
    for turn, what in enumerate(order.split()):
        for call in calls:
            tell(world, call, what)
        await asyncio.sleep(4)
        if turn == 1:
            await first.crash()
    await asyncio.sleep(20)
    for task in ("t", "whole"):
        assert world.results(task) == {call.span_id: Result(explanation="Why? / Because.") for call in calls}


@pytest.mark.parametrize(("read", "waits"), [("output", False), ("[input, output]", True)])
async def test_a_call_that_holds_its_reply_waits_only_if_a_task_reads_the_prompt(world, read, waits):
    world.start(f"tasks: {{t: {{sample: 100%, evaluators: [{{use: echo, variables: {{value: {read}}}}}]}}}}")
    world.send(call := span("LLM", attributes={"gen_ai.completion.0.content": "b"}))
    await asyncio.sleep(1)
    assert bool(world.results()) != waits
    await asyncio.sleep(15)
    assert [outcome for *_, outcome in world.sink.taken] == [(Result(metadata={"value": "b"}),)]
    assert list(world.results()) == [call.span_id]


async def test_a_span_with_its_own_content_does_not_wait_and_one_with_none_is_a_counted_skip(world):
    world.start(f"tasks: {{t: {CALLS}}}")
    said = {
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "a",
        "gen_ai.completion.0.content": "b",
    }
    whole, bare, late = span("LLM", attributes=said), span("LLM"), span("LLM")
    world.send(whole, bare, late)
    tell(world, whole, "reply")
    world.log(bare, "app.debug", "not content")
    await asyncio.sleep(1)
    assert (list(world.results()), world.skipped("said")) == ([whole.span_id], {})
    await asyncio.sleep(14)
    tell(world, late, "reply")
    await asyncio.sleep(400)
    assert (len(world.sink.taken), world.skipped("said")) == (1, {Skip.MISSING_VARIABLE: 2})
    assert world.replicas[0].topology.windows[0].ignored == {"late_logs": 1}


async def test_a_call_that_outlasts_its_first_logs_is_still_scored(world):
    world.start(f"tasks: {{t: {CALLS}, whole: {{scope: trace, sample: 100%, evaluators: [count]}}}}")
    tell(world, call := span("LLM", lasts=400), "prompt")
    await asyncio.sleep(400)
    tell(world, call, "reply")
    tell(world, call, "span")
    await asyncio.sleep(15)
    assert (world.results()[call.span_id].explanation, len(world.results("whole"))) == ("None / Because.", 1)


async def test_the_recorded_openai_instrumentation(world):
    for topic, payloads in [("spans", recorded_requests), ("logs", recorded_logs)]:
        for payload in payloads("otel-openai-logs"):
            world.cluster.append(topic, 0, payload)
    world.start(f"tasks: {{t: {CALLS}}}")
    await asyncio.sleep(15)
    rows = json.loads((TRACES / "otel-openai-logs" / "expected-traces.json").read_text())
    said = " ".join(result.explanation for result in world.results().values())
    answered = [row for row in rows if row["output"]]
    assert len(answered) > 2
    assert [row for row in answered if f"{row['input']} / {row['output']}" not in said] == []


async def test_from_in_span_scope_reads_the_spans_that_began_before_this_one_ended(world):
    found = "{path: documents, from: span_kind = 'RETRIEVER', pick: all}"
    tenant = "{path: attributes.tenant, from: parent_id IS NULL}"
    uses = f"[{{use: echo, variables: {{value: {found}}}}}, "
    uses += f"{{use: echo, name: of, variables: {{value: {tenant}}}}}]"
    tasks = f"tasks: {{t: {{filter: span_kind = 'LLM', sample: 100%, evaluators: {uses}}}}}"
    world.start(f"windows: {{trace_max_age: 1m}}\n{tasks}")
    root = span("AGENT", lasts=9, attributes={"tenant": "acme"})
    searches = [
        span("RETRIEVER", root, at=at, attributes={"retrieval.documents.0.document.content": str(at)})
        for at in (2, 6)
    ]
    calls = [span("LLM", root, at=at) for at in (0.5, 4, 8)]
    for each in (*calls, *searches, root):
        world.send(each)
    world.send(span("LLM", span("AGENT")))
    await asyncio.sleep(70)
    given = {(o.scope, o.name, t.span_id): r.metadata["value"] for _, o, t, (r,) in world.sink.taken}
    assert [given.pop(("span", "of", call.span_id)) for call in calls] == ["acme"] * 3
    assert {key: [document["content"] for document in value] for key, value in given.items()} == {
        ("span", "echo", calls[1].span_id): ["2"],
        ("span", "echo", calls[2].span_id): ["2", "6"],
    }
    assert world.skipped("echo") == {Skip.FILTERED: 3, Skip.MISSING_VARIABLE: 1, Skip.INCOMPLETE: 1}


async def test_a_trace_with_no_model_call_yet_waits_for_work_that_outlives_its_root(world):
    replica = world.start(TRACE_SIZES)
    world.send(root := span("CHAIN"), page_view := span("CHAIN"))
    await asyncio.sleep(15)
    world.send(span("LLM", root, status="ERROR"))
    await asyncio.sleep(15)
    assert world.results() == {root.span_id: Result(2)}
    with capture_logs() as logs:
        world.send(span("TOOL", root))
        await asyncio.sleep(280)
    assert world.results()[page_view.span_id] == Result(1)
    assert [log["spans"] for log in logs if "came after" in log["event"]] == [1]
    assert replica.topology.windows[0].closed == {"root": 1, "idle": 1}


async def test_a_root_by_the_config_closes_its_trace_after_trace_idle(world):
    world.start("windows: {root: span_kind = 'AGENT', trace_idle: 60s}\n" + TRACE_SIZES)
    agent = span("AGENT", span("CHAIN"), lasts=40)
    helper = span("AGENT", span("TOOL", agent), at=1)
    world.send(helper, span("LLM", helper, at=2))
    await asyncio.sleep(40)
    world.send(agent)
    await asyncio.sleep(55)
    assert world.results() == {}
    await asyncio.sleep(10)
    assert world.results() == {agent.span_id: Result(3)}


async def test_a_session_task_that_finds_no_ids_says_so_once(world):
    world.start("tasks: {t: {scope: session, sample: 100%, evaluators: [said]}}")
    with capture_logs() as logs:
        for _ in range(50):
            world.send(*make_trace(start_ns=time.time_ns()))
            await asyncio.sleep(1)
    assert sum("no trace has a session id" in log["event"] for log in logs) == 1


@pytest.mark.parametrize("is_running", [True, False])
async def test_a_deleted_topic_is_made_again_and_counted_and_no_fragment_passes_for_whole(world, is_running):
    replica = world.start(TRACE_SIZES)
    *children, root = make_trace(children=3, start_ns=time.time_ns())
    world.send(*children[1:])
    await asyncio.sleep(3)
    if not is_running:
        await replica.stop()
    world.cluster.delete("g.traces")
    replica = replica if is_running else world.start(TRACE_SIZES)
    await asyncio.sleep(15)
    world.send(children[0], root)
    world.send(*(whole := make_trace(start_ns=time.time_ns())))
    await asyncio.sleep(20)
    assert (world.results(), world.skipped("count")) == ({whole[-1].span_id: Result(3)}, {Skip.INCOMPLETE: 1})
    assert replica.topology.topics.by_name["g.traces"].losses


async def test_a_full_disk_holds_up_traces_alone_and_loses_none(world, monkeypatch):
    def refuse(*_):
        raise OutOfDisk("give TMPDIR more room")

    monkeypatch.setattr("spanscore.windows.stream.partitions.BODIES_IN_MEMORY", 1000)
    replica = world.start(
        "tasks: {t: {scope: trace, sample: 100%, evaluators: [count]}, s: {sample: 100%, evaluators: [said]}}"
    )
    with monkeypatch.context() as full:
        full.setattr(Store, "_execute", refuse)
        for _ in range(30):
            world.send(*make_trace(start_ns=time.time_ns()))
            await asyncio.sleep(1)
        assert (len(world.results("s")), len(world.results())) == (30, 0)
        assert "TMPDIR" in replica.topology.runners[1].status.trouble
    await asyncio.sleep(30)
    assert list(world.results().values()) == [Result(3)] * 30
