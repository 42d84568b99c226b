"""Traces as agent frameworks really record them."""

import json
from collections import defaultdict
from functools import cache

import pytest

from spanscore.spans.logs import content_records, with_logs
from spanscore.spans.span import Span
from spanscore.windows.trace import Trace
from spanscore_sandbox.builtins.valid_tool_call import evaluate as valid_tool_call
from spanscore_sandbox.builtins.within_budget import WithinBudget
from tests.support.otlp import FRAMEWORKS, TRACES, recorded_logs, recorded_requests, views_of

NOT_IN_THE_SPANS = {
    (
        "autogen",
        "Order A-1042 was delivered 12 days ago.",
    ),  # Nothing shows that the user got the tool's result.
    ("google-adk-1.14", "Please explode."),
    ("openai-agents", "Please explode."),
    ("logfire-openai-agents", "Please explode."),
    ("openlit-crewai", "Answer the customer: Please explode."),
}

every_framework = pytest.mark.parametrize("framework", FRAMEWORKS)


@cache
def traces_of(framework):
    """Each trace, with what really happened in it."""
    logs, spans = defaultdict(list), defaultdict(list)
    for payload in recorded_logs(framework):
        for _, span_id, record in content_records(payload, lambda _: True):
            logs[span_id].append(record)
    for span in (span for request in recorded_requests(framework) for span in views_of(request)):
        spans[span.trace_id.hex()].append(Span(with_logs(span.encoded, logs[span.span_id]), span.resource))
    truths = json.loads((TRACES / framework / "expected-traces.json").read_text())
    return [(Trace(spans[truth["trace_id"]], "root", False), truth) for truth in truths]


@every_framework
def test_the_question_and_the_answer(framework):
    for trace, truth in traces_of(framework):
        for side in ("input", "output"):
            if isinstance(truth[side], dict):
                assert json.loads(trace.field(side)) == truth[side]
            else:
                assert trace.field(side) == (
                    None if (framework, truth[side]) in NOT_IN_THE_SPANS else truth[side]
                )
            assert trace.field(side) or "not captured" not in trace.why_missing(side)


@every_framework
def test_each_call_and_document_counts_once(framework):
    for trace, truth in traces_of(framework):
        budget = WithinBudget(max_llm_calls=9).evaluate(trace.field("spans"))
        assert budget["metadata"]["llm_calls"] == truth["llm_calls"]
        made = trace.field("tool_calls")
        if (framework, made) == ("mastra", None):  # Its model calls hold no reply.
            made = []
        assert [call["name"] for call in made] == truth["tool_calls"]
        assert [each["content"] for each in trace.field("documents") or ()] == truth.get("documents", [])
        for name in truth.keys() & {"session_id", "input_tokens"}:
            assert trace.field(name) == truth[name]


def test_right_tool_calls_never_fail():
    traces = [trace for framework in FRAMEWORKS for trace, _ in traces_of(framework)]
    checked = [(trace.field("tool_calls"), trace.field("tools")) for trace in traces]
    scores = [valid_tool_call(calls, tools)["score"] for calls, tools in checked if calls and tools]
    assert set(scores) == {1}
    assert len(scores) > 15


@pytest.mark.parametrize(
    "framework", [name for name in FRAMEWORKS if (TRACES / name / "expected.json").exists()]
)
def test_the_model_calls_by_themselves(framework):
    path = TRACES / framework / "expected.json"
    spans = {
        span.span_id.hex(): span for request in recorded_requests(framework) for span in views_of(request)
    }
    for call in json.loads(path.read_text()):
        span = spans[call["span_id"]]
        found = {name: span.field(name) for name in ("session_id", "input_tokens", "output_tokens")}
        found["last_user_message"], found["output_text"] = span.field("input"), span.field("output")
        found["tool_calls"] = (made := span.field("tool_calls")) and [each["name"] for each in made]
        assert str(span.field("model")).startswith(str(call["model"]))  # A response may add the version.
        assert (span.field("span_kind"), found) == ("LLM", {name: call[name] for name in found})
