"""Each model call, tool call and retrieval counts once, however many spans record it."""

import json

import pytest

from spanscore.tasks.filters import parse_filter
from spanscore.windows.trace import Trace
from tests.support import traces
from tests.support.traces import trace_of

USAGE = {"llm.token_count.prompt": 100, "llm.token_count.completion": 10}
FIND = {"name": "find", "arguments": {"order": "A-1"}}


def step(number, *where, **more):
    """Each has a name of its own unless told, as if another library had made it."""
    return traces.step(number, *where, **{"name": "x" * (number % 50)} | more)


def call(number, parent, reply="Hello there.", *, id=None, tokens=USAGE, tools=(), **more):
    asks = {"tool_calls": [{"function": reply}]} if isinstance(reply, dict) else {"content": reply}
    choice = {"message": {"role": "assistant", **asks}, "finish_reason": "stop"}
    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": [{"name": name} for name in tools]}
    says = json.dumps(request), json.dumps({"id": id, "choices": [choice]})
    return step(number, parent, "LLM", says=says, attributes=tokens | more.pop("attributes", {}), **more)


def kinds(trace):
    return [span["span_kind"] for span in trace.field("spans")]


CALLS = {
    "nested": ([call(2, 1, lasts=5), call(3, 2)], 1),
    "nested, with a request between": ([call(2, 1, lasts=5), step(3, 2, lasts=3), call(4, 3)], 1),
    "nested three deep": ([call(2, 1, lasts=7), call(3, 2, lasts=4), call(4, 3)], 1),
    "a wrapper around two": ([call(2, 1, lasts=7), call(3, 2, FIND), call(5, 2)], 2),
    "the next call inside one that asked for a tool": ([call(2, 1, FIND, lasts=7), call(4, 2)], 2),
    "side by side": ([call(2, 1, lasts=9), call(5, 1)], 1),
    "side by side, where one has no tokens": ([call(2, 1, lasts=9, tokens={}), call(5, 1)], 1),
    "side by side, with one id": ([call(2, 1, lasts=9, id="a"), call(5, 1, id="a")], 1),
    "at once, with two ids": ([call(2, 1, lasts=9, id="a"), call(5, 1, id="b")], 2),
    "at once, with two replies": ([call(2, 1, lasts=9), call(5, 1, "Goodbye.")], 2),
    "at once, from one library": ([call(n, 1, lasts=20 - 2 * n, name=f"vote {n}") for n in (2, 3, 4)], 3),
    "at once, to two models": (
        [
            call(n, 1, lasts=20 - 2 * n, attributes={"llm.model_name": m})
            for n, m in ((2, "gpt"), (3, "claude"))
        ],
        2,
    ),
    "at once, each recorded twice": (
        [call(n, 1, lasts=40 - 2 * n, name="ab"[n > 4]) for n in range(2, 8)],
        3,
    ),
    "one after the other, with one id": ([call(n, 1, id="a", name="chat") for n in (2, 9)], 2),
    "logged again afterwards, with one id": (
        [call(n, 1, attributes={"gen_ai.response.id": "a"}) for n in (2, 9)],
        1,
    ),
    "at once, from one library, with one id": ([call(n, 1, lasts=9, id="a", name="chat") for n in (2, 3)], 1),
}


@pytest.mark.parametrize(("spans", "count"), CALLS.values(), ids=CALLS)
def test_model_calls(spans, count):
    trace = trace_of(step(1, 0, lasts=50), *spans)
    assert (kinds(trace).count("LLM"), trace.field("input_tokens")) == (count, 100 * count)


def test_a_tool_call_that_only_one_span_of_a_call_shows_is_made_once():
    for inner in (call(3, 2, FIND), step(3, 2, "LLM", says=("Hi", "None"))):
        trace = trace_of(step(1, 0, lasts=9), call(2, 1, FIND, lasts=5), inner)
        assert (trace.field("tool_calls"), trace.field("output")) == ([FIND], None)


def tool(number, parent, tool_name="find", **more):
    return step(
        number, parent, "TOOL", says=('{"order": "A-1"}', "ok"), attributes={"tool.name": tool_name}, **more
    )


@pytest.mark.parametrize(
    ("spans", "count"),
    [
        ([tool(2, 1, lasts=5), tool(3, 2)], 1),
        ([tool(2, 1, lasts=9), tool(5, 1)], 1),
        ([tool(2, 1, lasts=5), tool(3, 2, "find_order")], 2),
        ([tool(2, 1), tool(9, 1)], 2),
        ([tool(2, 1, lasts=9, name="find"), tool(5, 1, name="find")], 2),
    ],
)
def test_tool_calls(spans, count):
    assert kinds(trace_of(step(1, 0, lasts=50), *spans)).count("TOOL") == count


def search(number, parent, *found, kind="RETRIEVER", **more):
    return step(number, parent, kind, says=("q", json.dumps(found)), **more)


@pytest.mark.parametrize(
    ("spans", "found"),
    [
        ([search(2, 1, "a", "b", lasts=5), search(3, 2, "a", "b")], "ab"),
        ([search(2, 1, "a", "b", lasts=9), search(5, 1, "a", "b")], "ab"),
        ([search(2, 1, "b", "a", lasts=9), search(3, 2, "a"), search(5, 2, "b")], "ba"),
        ([step(2, 1, "RETRIEVER", lasts=5), search(3, 2, "a")], "a"),
        ([search(2, 1, "a", "b"), search(5, 1, "b", kind="RERANKER")], "ab"),
        ([search(2, 1, "a"), search(9, 1, "a")], "aa"),
    ],
)
def test_retrievals(spans, found):
    documents = trace_of(step(1, 0, lasts=50), *spans).field("documents")
    assert "".join(document["content"] for document in documents) == found


def test_a_traces_tools_are_those_of_all_its_agents():
    trace = trace_of(step(1, 0), call(2, 1, FIND, tools=["find"]), call(5, 1, tools=["refund"]))
    assert [each["name"] for each in trace.field("tools")] == ["find", "refund"]
    assert trace_of(step(1, 0), call(2, 1, FIND), call(5, 1, tools=["refund"])).field("tools") is None


def test_where_a_call_does_not_list_its_tool_calls_they_are_the_tools_that_ran_or_missing():
    unsaid = step(2, 1, "LLM", says=("Hi", None), attributes={"llm.finish_reason": "tool_calls"})
    assert trace_of(step(1, 0), unsaid, tool(4, 1), call(6, 1)).field("tool_calls") == [FIND]
    assert trace_of(step(1, 0), unsaid, call(6, 1)).field("tool_calls") is None


def test_the_span_that_stands_in_for_a_root_is_the_earliest_and_outermost_match():
    def trace_under(*spans):
        return Trace(spans, "idle", False, parse_filter("span_kind = 'AGENT'"))

    whole = step(3, 90, "AGENT", says=("Hi", "<generator object>"), lasts=9, attributes=USAGE)
    trace = trace_under(step(2, 91, "GUARDRAIL"), whole, step(4, 92, "AGENT", at=3), call(6, 93))
    assert (trace.root, trace.field("output"), trace.field("input_tokens")) == (whole, "Hello there.", 100)
    first = step(2, 90, "AGENT", says=("Hi", "Passing you on."))
    assert trace_under(first, step(5, 90, "AGENT", lasts=3), call(6, 5)).field("output") == "Hello there."
    assert trace_under(true_root := step(1, 0), step(2, 1, "AGENT")).root is true_root


def test_a_different_call_inside_a_call_counts_and_retries_without_content_keep_the_reply():
    check = call(3, 2, "Safe.", tokens={"llm.token_count.prompt": 7})
    trace = trace_of(step(1, 0, lasts=9), call(2, 1, lasts=5), check)
    assert (trace.field("input_tokens"), trace.field("output")) == (107, "Hello there.")
    trace = trace_of(
        step(1, 0, lasts=9), call(2, 1, lasts=6), step(3, 2, "LLM", status="ERROR"), step(5, 2, "LLM")
    )
    assert (kinds(trace).count("LLM"), trace.field("output")) == (2, "Hello there.")


def test_an_empty_call_that_two_spans_record_is_no_call():
    trace = trace_of(step(1, 0, lasts=20), step(2, 1, "LLM", lasts=5), step(3, 2, "LLM"), call(9, 1))
    assert (kinds(trace).count("LLM"), trace.field("input_tokens")) == (1, 100)
