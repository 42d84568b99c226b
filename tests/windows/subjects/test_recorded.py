"""Traces and sessions as twelve instrumentation libraries really record them."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest
from opentelemetry.proto.trace.v1 import trace_pb2

from spanscore.commands.preview import preview_payloads
from spanscore.spans.span import Span
from spanscore.windows.trace import Trace
from spanscore_sandbox.builtins.no_tool_loop import NoToolLoop
from spanscore_sandbox.builtins.tool_sequence import ToolSequence
from spanscore_sandbox.builtins.within_budget import WithinBudget
from tests.support.otlp import LIBRARIES, TRACES, recorded_requests, views_of
from tests.support.plans import plan_from

QUESTION = "Can I still return order A-1042, and what is the refund policy?"
TOOLS = ["search_docs", "get_order", "search_docs"]

pytestmark = pytest.mark.parametrize("library", LIBRARIES)


def recorded(library, case=None):
    """Each trace's spans, with what its model calls should give."""
    spans, calls = defaultdict(list), defaultdict(list)
    for span in (span for request in recorded_requests(library) for span in views_of(request)):
        spans[span.trace_id.hex()].append(span)
    for call in json.loads((TRACES / library / "expected.json").read_text()):
        if case in (None, call["case"]):
            calls[call["trace_id"]].append(call)
    return [(spans[trace_id], expected) for trace_id, expected in calls.items()]


def under_an_empty_root(spans):
    (root,) = [span for span in spans if not span.parent_id]
    bare = trace_pb2.Span.FromString(root.encoded)
    del bare.attributes[:], bare.events[:]
    return [Span(bare.SerializeToString(), root.resource) if span is root else span for span in spans]


def test_the_question_the_answer_and_the_tokens_are_those_of_the_calls(library):
    for spans, calls in recorded(library):
        trace = Trace(spans, "root", False)
        for side in ("input_tokens", "output_tokens"):
            if counts := [call[side] for call in calls if call[side] is not None]:
                assert trace.field(side) == sum(counts), calls
        if asked := calls[0]["last_user_message"]:
            assert trace.field("input") == asked, calls
        if answered := calls[-1]["output_text"]:
            assert trace.field("output") == answered or json.loads(trace.field("output")) == json.loads(
                answered
            )
        if calls[-1]["case"] == "fail":
            assert trace.field("output") is None


def test_an_agent_has_its_question_and_answer_where_the_root_is_empty(library):
    spans, calls = recorded(library, "agent")[0]
    if library != "litellm":  # It writes every call onto the root.
        spans = under_an_empty_root(spans)
    trace = Trace(reversed(spans), "root", False)
    assert (trace.field("input"), trace.field("output")) == (QUESTION, calls[-1]["output_text"])
    assert trace.field("model") == calls[-1]["model"]


def test_the_agent_built_ins_read_the_trajectory(library):
    spans, calls = recorded(library, "agent")[0]
    trace = Trace(spans, "root", False)
    steps = trace.field("spans")
    assert NoToolLoop().evaluate(steps)["score"] == 1
    totals = {name: trace.field(name) for name in ("latency_ms", "input_tokens", "output_tokens")}
    verdict = WithinBudget(max_llm_calls=3, max_tokens=100).evaluate(steps, **totals)
    tokens = sum(call["input_tokens"] + call["output_tokens"] for call in calls)
    assert (verdict["score"], verdict["metadata"]) == (0, {"llm_calls": len(calls), "tokens": tokens})
    if library != "litellm":
        assert [call["name"] for call in trace.field("tool_calls")] == TOOLS


def test_the_tools_that_ran_are_found_in_order(library):
    if library == "litellm":
        pytest.skip("it keeps only the last call")
    steps = Trace(recorded(library, "agent")[0][0], "root", False).field("spans")
    assert ToolSequence(TOOLS, match="exact").evaluate(steps)["score"] == 1


def matches(plan, library):
    """From the requests in reverse, each sent twice."""
    report = preview_payloads(plan, recorded_requests(library)[::-1] * 2, keep=100)
    return {task.name: [m for m in task.bindings[0].matches if not m.skipped] for task in report.tasks}


def test_a_conversation_has_each_turn_once_and_in_order(library, tmp_path):
    plan = plan_from(tmp_path, "t: {scope: session, sample: 1%, evaluators: [e]}", e=lambda conversation: ())
    found = [match for match in matches(plan, library)["t"] if match.session_id.startswith("sess-7")]
    calls = [calls[0] for _, calls in recorded(library, "conversation")]
    turns = [{"input": call["last_user_message"], "output": call["output_text"]} for call in calls]
    expected = (
        [] if library in ("litellm", "mlflow") else [(calls[-1]["trace_id"], turns)]
    )  # They record no id.
    assert [(match.trace_id, match.variables["conversation"]) for match in found] == expected


def test_the_recipes_in_the_docs_find_answers_and_sources(library, tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "traces-and-sessions.md").read_text()
    recipes = "".join(
        re.findall(r"```yaml\n(.*?)```", page.partition("## Recipes")[2].partition("\n## ")[0], re.DOTALL)
    )
    plan = plan_from(tmp_path, recipes, tone=lambda output: (), grounded=lambda output, sources: ())
    found, calls = matches(plan, library), recorded(library, "agent")[0][1]
    answers = [match.variables["output"] for match in found["answers"]]
    assert calls[-1]["output_text"] in answers
    assert "Let me check the order." not in answers
    if library not in ("litellm", "openllmetry-legacy"):  # They record neither tools nor retrievers.
        sources = [match.variables["sources"] for match in found["rag"] + found["rag-by-tool"]]
        assert any("Returns are accepted" in texts[0] for texts in sources)
