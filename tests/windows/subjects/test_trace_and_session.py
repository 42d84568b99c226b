import os

import msgspec
import pytest

from spanscore.tasks.filters import parse_filter
from spanscore.tasks.paths import parse_path
from spanscore.windows.session import Session, reads_spans, turn_of
from tests.support.plans import plan_from
from tests.support.traces import step, trace_of


def tokens(count):
    return {"llm.token_count.prompt": count}


def read(path, subject):
    return parse_path(path).read(subject)


def test_attributes_come_from_the_root_and_else_from_the_first_span_that_has_them():
    trace = trace_of(
        step(
            3, 1, attributes={"user": "late", "list.0.a": 3, "list.1.a": 4}, resource={"zone": "b", "pod": 1}
        ),
        step(2, 1, at=0, attributes={"tenant": "child", "user": "early", "list.0.a": 2}),
        step(1, 0, lasts=9, attributes={"tenant": "root"}, resource={"zone": "a"}, status="OK"),
    )
    paths = ["attributes.tenant", "attributes.user", "attributes.list[*].a", "resource.zone", "resource.pod"]
    assert [read(path, trace) for path in paths] == ["root", "early", [2], "a", 1]
    assert [read(path, trace) for path in ("spans[*].name", "latency_ms", "status_code")] == [
        list("213"),
        10,
        "OK",
    ]
    assert parse_filter("any(name = '3') AND NOT all(name = '3')").matches(trace)


def test_spans_that_start_together_follow_the_tree():
    trace = trace_of(
        step(1, 5, at=0), step(5, 9, at=0, lasts=2), step(2, 9, at=0, lasts=3), step(9, 0, at=0, lasts=4)
    )
    assert read("spans[*].name", trace) == list("9512")


def test_what_tools_and_guardrails_say_is_neither_question_nor_answer():
    trace = trace_of(
        step(1, 0, lasts=20),
        step(2, 1, "GUARDRAIL"),
        step(3, 2, "LLM", says=("Is this safe?", "yes")),
        step(4, 1, "LLM", says=("Where is it?", "In Oslo.")),
        step(5, 1, "TOOL", says=("log", "done")),
        step(6, 5, "LLM", says=("Summarise", "Asked for a place.")),
    )
    assert (trace.field("input"), trace.field("output")) == ("Where is it?", "In Oslo.")


def test_an_earlier_reply_never_stands_in_for_a_failed_one():
    first, failed = step(2, 1, "LLM", says=("Hi", "Let me check.")), step(3, 1, "LLM", status="ERROR")
    assert trace_of(step(1, 0), first, failed).field("output") is None


def test_tokens_count_each_call_once():
    trace = trace_of(
        step(1, 0, "AGENT", attributes=tokens(9999)),
        step(2, 1, "LLM", attributes=tokens(1)),
        step(3, 2, "LLM", attributes=tokens(1)),
        step(4, 1, "LLM", attributes=tokens(10)),
        step(5, 4, "TOOL"),
        step(6, 5, "LLM", attributes=tokens(100)),
        step(7, 1, "AGENT", attributes=tokens(1000)),
    )
    assert (trace.field("input_tokens"), trace.field("output_tokens")) == (1111, None)


def test_a_very_deep_trace_and_a_loop_of_parents_are_read():
    deep = trace_of(
        *(step(n, n - 1, "CHAIN", says=("q", "a") if n == 5000 else (None, None)) for n in range(1, 5001))
    )
    assert (deep.field("input"), deep.field("output"), len(deep.field("spans"))) == ("q", "a", 5000)
    assert read("spans[*].name", trace_of(step(1, 2), step(2, 1), step(3, 3))) == list("123")


def session_of(*traces):
    bodies = [[msgspec.msgpack.encode((b"", span.encoded)) for span in trace.members] for trace in traces]
    return Session(b"s", map(turn_of, traces, bodies), "idle", False)


def test_a_session_reads_its_turns_in_order_and_is_named_by_the_first():
    def turn(at, says, **fields):
        attributes = tokens(at) | {"session.id": "s", "turn": at}
        return trace_of(
            step(1, 0, "AGENT", at=at, says=says, attributes=attributes, trace_id=os.urandom(16), **fields)
        )

    first, silent, last = (
        turn(1, ("Hi", "Hello")),
        turn(2, (None, None)),
        turn(3, ("Bye", None), status="ERROR"),
    )
    session = session_of(last, silent, first)
    assert session.field("conversation") == [
        {"input": "Hi", "output": "Hello"},
        {"input": "Bye", "output": None},
    ]
    paths = [
        "input",
        "output",
        "input_tokens",
        "status_code",
        "latency_ms",
        "attributes.turn",
        "messages[*].role",
    ]
    assert [read(p, session) for p in paths] == ["Hi", None, 6, "ERROR", 3, 1, ["user", "assistant", "user"]]
    assert session.target().trace_id == last.sampling_key
    assert (
        session.target().identity == session_of(first).target().identity != session_of(last).target().identity
    )


@pytest.mark.parametrize(
    ("settings", "variable", "expected"),
    [
        ("filter: latency_ms > 5", "conversation", False),
        ("filter: any(latency_ms > 5)", "conversation", True),
        ("group_by: attributes.tenant", "conversation", True),
        ("seed: a", "{path: output, pick: all}", True),
        ("seed: a", "spans", True),
    ],
)
def test_a_turn_carries_its_spans_only_for_a_task_that_reads_them(tmp_path, settings, variable, expected):
    binding = f"{{use: e, variables: {{x: {variable}}}}}"
    plan = plan_from(
        tmp_path, f"t: {{scope: session, sample: 1%, {settings}, evaluators: [{binding}]}}", e=lambda x: ()
    )
    assert reads_spans(plan.tasks[0]) is expected


@pytest.mark.parametrize(("length", "kept"), [(4096, True), (4097, False)])
def test_scores_do_not_repeat_a_huge_session_id_of_a_child_span(length, kept):
    trace = trace_of(step(1, 0), step(2, 1, attributes={"session.id": "x" * length}))
    assert trace.target().session_id == ("x" * length if kept else None)
