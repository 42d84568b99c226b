import json

import pytest

from tests.support.builtin import builtin

WEATHER = {
    "name": "weather",
    "parameters": {"type": "object", "required": ["city"], "properties": {"city": {"type": "string"}}},
}
GEMINI = {
    "name": "weather",
    "parameters": {"type": "OBJECT", "properties": {"city": {"type": "STRING", "nullable": True}}},
}


def tool(name, arguments="{}", **fields):
    return {
        "span_kind": "TOOL",
        "name": f"execute_tool {name}",
        "tool_name": name,
        "input": arguments,
    } | fields


def llm(*names, **fields):
    return {
        "span_kind": "LLM",
        "tool_calls": [{"name": name, "arguments": {}} for name in names] or None,
    } | fields


@pytest.mark.parametrize(
    ("name", "arguments", "offered", "explanation"),
    [
        ("weather", {"city": "Oslo"}, WEATHER, None),
        ("weather", '{"city": "Oslo"}', {"type": "function", "function": WEATHER}, None),
        ("weather", {"city": None}, GEMINI, None),
        ("shell", "ls -l", {"name": "shell", "parameters": None}, None),
        ("weather", {"city": 3}, GEMINI, "weather: $.city: 3 is not of type 'string', 'null'"),
        ("weather", "", WEATHER, "weather: $: 'city' is a required property"),
        ("weather", '{"city": "Os', WEATHER, "weather: the arguments are not JSON"),
        ("forecast", {}, WEATHER, "forecast was not offered"),
    ],
)
def test_valid_tool_call(name, arguments, offered, explanation):
    calls = [{"name": name, "arguments": arguments}]
    for encode in (list, json.dumps):
        result = builtin("valid_tool_call")(tool_calls=encode(calls), tools=encode([offered]))
        assert (result["score"], result.get("explanation")) == (explanation is None, explanation)


def test_a_reply_without_tool_calls_is_not_scored():
    assert builtin("valid_tool_call")(tool_calls=[], tools=[WEATHER]) is None


def test_a_broken_tool_schema_is_an_error_and_not_the_models_fault():
    with pytest.raises(ValueError, match="not a JSON Schema"):
        builtin("valid_tool_call")(
            tool_calls=[{"name": "a", "arguments": {}}], tools=[{"name": "a", "parameters": {"type": "text"}}]
        )


@pytest.mark.parametrize(
    ("spans", "score"),
    [
        ([llm()], 1),
        ([tool("a")] * 2, 1),
        ([tool("a")] * 3, 0),
        ([tool("a", '{"x": 1, "y": 2}'), tool("a", '{"y":2,"x":1}'), tool("a", {"x": 1, "y": 2})], 0),
        ([tool("a", str(page)) for page in range(9)], 1),
        ([tool("a"), tool("b")] * 3, 0),
        ([tool("a"), tool("b")] * 2 + [tool("a")], 1),
        ([step for edit in range(5) for step in (tool("edit", str(edit)), tool("test"))], 1),
        ([llm("a")] * 3, 0),
        ([llm("a"), tool("a")] * 2, 1),
    ],
)
def test_no_tool_loop(spans, score):
    assert builtin("no_tool_loop")(spans=spans)["score"] == score


def test_a_loop_is_not_claimed_when_arguments_were_not_recorded():
    assert builtin("no_tool_loop")(spans=[tool("a", None)] * 3) is None


@pytest.mark.parametrize(
    ("match", "called", "score"),
    [
        ("in_order", "axb", 1),
        ("in_order", "ba", 0),
        ("any_order", "bxa", 1),
        ("any_order", "aa", 0),
        ("exact", "ab", 1),
        ("exact", "abx", 0),
        ("in_order", "", 0),
    ],
)
@pytest.mark.parametrize("step", [tool, llm])
def test_tool_sequence(match, called, score, step):
    spans = [step(name) for name in called]
    assert builtin("tool_sequence", expected=["a", "b"], match=match)(spans=spans)["score"] == score


def test_a_call_recorded_by_two_libraries_counts_once():
    spans = [
        llm("a", span_id="1"),
        llm("a", span_id="2", parent_id="1"),
        tool("a", span_id="3"),
        tool("a", span_id="4", parent_id="3"),
        tool("b", span_id="5", parent_id="4"),
    ]
    result = builtin("within_budget", max_llm_calls=1, max_tool_calls=2, max_steps=3)(spans=spans)
    assert result == {"score": 1, "label": "pass", "metadata": {"steps": 3, "llm_calls": 1, "tool_calls": 2}}


def test_within_budget_names_each_budget_that_was_passed():
    within = builtin("within_budget", max_steps=1, max_tokens=100, max_latency_ms=500)
    result = within(spans=[llm("a")], latency_ms=500, input_tokens=90, output_tokens=11)
    assert (result["score"], result["explanation"]) == (0, "steps 2 > 1; tokens 101 > 100")


def test_unknown_token_use_is_not_a_pass():
    within = builtin("within_budget", max_steps=1, max_tokens=100)
    assert within(spans=[llm()], latency_ms=5) is None
    assert within(spans=[llm(), llm()], latency_ms=5)["score"] == 0


def test_tool_calls_are_checked_in_anthropics_shape():
    tools = [{"name": "search", "input_schema": {"required": ["query"]}}]
    calls = [[{"name": "search", "input": given}] for given in ({"query": "a"}, {})]
    assert [builtin("valid_tool_call")(tool_calls=each, tools=tools)["score"] for each in calls] == [1, 0]
