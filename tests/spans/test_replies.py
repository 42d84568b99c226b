"""The part of a model's reply that the user saw, its tool calls, and placeholders."""

import json

import pytest

from spanscore.spans.span import UnfinishedSpan
from tests.spans.test_conventions import CALL, GENAI, LANGFUSE, LEGACY, OPENINFERENCE, flat_reply, said
from tests.support.otlp import make_view

TEXT = "It ships on Monday."
CHUNKS = ["It shi", "ps on", " Monday."]
FUNCTION = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}


def in_each_convention(text):
    return [
        make_view({**OPENINFERENCE, **flat_reply(content=text)}),
        make_view({**LEGACY, "gen_ai.completion.0.content": text}),
        make_view({**GENAI, "gen_ai.output.messages": json.dumps([said("assistant", text)])}),
        make_view({**LANGFUSE, "langfuse.observation.output": text}),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"<think>Hm.</think>\n\n{TEXT}", TEXT),
        (f"\n<thinking>\nHm.\n</thinking><think>More.</think> {TEXT}", TEXT),
        (f"Hm, the opening tag was in the prompt.\n</think>\n\n{TEXT}", TEXT),
        (f"[THINK]Hm.[/THINK]{TEXT}", TEXT),
        (
            f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>{TEXT}",
            TEXT,
        ),
        ("<think>Hm, and then the tokens ran", None),
        *((text, text) for text in ("Write <think>\nand </think>\n", "**Yes**", "[1] Smith", "<b>Hi</b>")),
        *((text, text) for text in ('{"name": "Dana", "arguments": ["a"]}', '["a", "b"]', "Redacted")),
        *(
            (mask, None)
            for mask in ("****", "[REDACTED]", "<masked>", "[Filtered]", "***REDACTED***", "None")
        ),
    ],
)
def test_the_text_of_a_reply(text, expected):
    assert [span.field("output") for span in in_each_convention(text)] == [expected] * 4


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([FUNCTION]),
        json.dumps(CALL),
        repr([FUNCTION]),
        json.dumps({"tool_calls": [FUNCTION]}),
        json.dumps([{"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "Oslo"}}]),
        f"<think>Hm.</think><tool_call>\n{json.dumps(CALL)}\n</tool_call>",
        f"[TOOL_CALLS] {json.dumps([CALL])}",
    ],
)
def test_a_tool_call_written_as_text_is_no_answer(text):
    assert [(s.field("output"), s.field("tool_calls")) for s in in_each_convention(text)] == [
        (None, [CALL])
    ] * 4


def message(content, **more):
    return {"role": "assistant", "content": content, **more}


def delta(**choice):
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, **choice}]}


RESPONSES = {
    "choices": [message(TEXT), message("Another.")],
    "chunks of messages": list(map(message, CHUNKS)),
    "chunks that end in a reason": [message("It"), message("s"), message("!", finish_reason="stop")],
    "OpenAI's chunks": [
        *(delta(delta={"content": c}) for c in CHUNKS),
        delta(delta={}, finish_reason="stop"),
    ],
    "OpenAI's frames": "".join(f"data: {json.dumps(delta(delta={'content': c}))}\n\n" for c in CHUNKS),
    "Anthropic's events": [
        {"type": "message_start", "message": message([])},
        {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": "Hm."}},
        *({"type": "content_block_delta", "delta": {"type": "text_delta", "text": c}} for c in CHUNKS),
    ],
    "Gemini's chunks": [
        {"candidates": [{"content": {"role": "model", "parts": [{"text": c}]}}]} for c in CHUNKS
    ],
    "blocks that citations divide": message([{"type": "text", "text": c} for c in CHUNKS]),
    "a list of chunks": CHUNKS,
    "a list around it": [TEXT],
    "parts alone": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": TEXT}],
    "thinking as a message": [{"role": "reasoning", "content": "Hm."}, message(TEXT)],
    "thinking beside it": message(TEXT, reasoning_content="Hm."),
    "an object with no role": {"text": TEXT, "finishReason": "stop", "usage": {}},
    "a key around it": {"content": TEXT},
    "a whole chat": [
        {"role": "user", "content": "Hi"},
        message("Earlier."),
        {"role": "user", "content": "?"},
        message(TEXT),
    ],
    "a repr": f"ChatCompletion(choices=[Choice(message=Message(content={TEXT!r}, role='assistant'))])",
    "a class that names the role": f"AIMessage(content={TEXT!r}, additional_kwargs={{}})",
    "a role before it": f"assistant: {TEXT}",
}


@pytest.mark.parametrize(("name", "response"), RESPONSES.items(), ids=RESPONSES)
def test_what_is_around_a_reply_is_taken_off(name, response):
    recorded = response if isinstance(response, str) else json.dumps(response)
    output = make_view({**LANGFUSE, "langfuse.observation.output": recorded}).field("output")
    assert output == ("Its!" if name == "chunks that end in a reason" else TEXT)


@pytest.mark.parametrize(
    "recorded",
    [
        "<openai.Stream object at 0x7f5fd56cb030>",
        json.dumps(delta(delta={"content": "It shi"})),
        json.dumps({"content": {"role": "model", "parts": [{"text": "It shi"}]}, "partial": True}),
        "Response(output=[Message(role='assistant', content='It shi",
    ],
)
def test_a_stream_or_a_part_of_one_is_no_reply(recorded):
    span = make_view({**LANGFUSE, "langfuse.observation.output": recorded})
    assert span.field("output") is None
    assert "not captured" not in span.why_missing("output")


@pytest.mark.parametrize(
    ("reply", "reason", "expected"),
    [
        (message(TEXT), None, []),
        (TEXT, "stop", []),
        (TEXT, None, None),
        (message(""), None, None),
        (message("Let me see."), "tool_calls", None),
        (message(None, tool_calls='[{"function": {"na'), None, None),
        (message("null", toolCalls=[FUNCTION]), None, [CALL]),
        (
            message("", invalid_tool_calls=[{"name": "weather", "args": "{"}]),
            None,
            [CALL | {"arguments": "{"}],
        ),
        (
            message([{"type": "server_tool_use", "name": "web_search"}, {"type": "text", "text": TEXT}]),
            None,
            [],
        ),
        (message(TEXT, tool_calls=[{"id": "srvtoolu_1", "name": "web_search"}]), "tool_calls", []),
    ],
)
def test_tool_calls_are_empty_only_where_the_span_says_so(reply, reason, expected):
    stated = {"llm.finish_reason": reason} if reason else {}
    span = make_view(
        {**OPENINFERENCE, **stated, "output.value": reply if reply is TEXT else json.dumps(reply)}
    )
    assert span.field("tool_calls") == expected


@pytest.mark.parametrize(
    ("definitions", "names"),
    [
        ([], None),
        (["weather"], ["weather"]),
        ([{"name": "a"}, "<Tool object>"], None),
        ([{"google_search": {}}], ["google_search"]),
    ],
)
def test_tools_are_whole_or_missing(definitions, names):
    tools = make_view({**GENAI, "gen_ai.tool.definitions": json.dumps(definitions)}).field("tools")
    assert (tools and [tool["name"] for tool in tools]) == names


@pytest.mark.parametrize(
    "placeholder",
    [
        *("default", "null", '"null"', "undefined", "None", "N/A", "unknown", "default_session", " ", "****"),
        *(
            "[Scrubbed due to 'session']",
            "00000000-0000-0000-0000-000000000000",
            "${sessionId}",
            "[object Object]",
            "<Session object at 0x7f3a40012345>",
        ),
    ],
)
def test_a_placeholder_is_no_session_id(placeholder):
    span = make_view({"session.id": placeholder})
    assert (span.field("session_id"), span.target().session_id) == (None, None)
    assert "placeholder" in span.why_missing("session_id")
    assert make_view({"session.id": placeholder, "gen_ai.conversation.id": 1}).field("session_id") == "1"


@pytest.mark.parametrize("real", ["{3F2504E0-4F89-11D3-9A0C-0305E82C3301}", "<20270104.81@mail.example>"])
def test_an_id_in_brackets_is_one(real):
    assert make_view({"session.id": real}).field("session_id") == real


def test_no_tokens_either_way_is_no_count():
    usage = {"gen_ai.usage.input_tokens": 0, "gen_ai.usage.output_tokens": 0}
    assert make_view({**GENAI, **usage}).field("input_tokens") is None
    assert make_view({**GENAI, **usage, "gen_ai.usage.output_tokens": 3}).field("input_tokens") == 0


@pytest.mark.parametrize(
    "span", [{"end_ns": 0}, {"attributes": {"logfire.span_type": "pending_span"}, "start_ns": 5, "end_ns": 5}]
)
def test_a_span_that_has_not_ended_is_refused(span):
    with pytest.raises(UnfinishedSpan):
        make_view(**span)


def generation(recorded):
    text = recorded if isinstance(recorded, str) else json.dumps(recorded)
    return make_view({"langfuse.observation.type": "generation", "langfuse.observation.output": text})


@pytest.mark.parametrize(
    "recorded",
    [
        [{"generated_text": "At nine."}],
        {"results": [{"outputText": "At nine.", "completionReason": "FINISH"}]},
        {"model_id": "m", "results": [{"generated_text": "At nine.", "stop_reason": "eos_token"}]},
        {"generation": "At nine.", "stop_reason": "stop"},
        "<seed:think>Hm.</seed:think>At nine.",
        "<|channel|>final<|message|>At nine.",
    ],
)
def test_the_reply_of_a_model_server_with_a_form_of_its_own(recorded):
    assert generation(recorded).field("output") == "At nine."


@pytest.mark.parametrize(
    "text", ['<|python_tag|>{"name": "f", "parameters": {"a": 1}}', '<function=f>{"a": 1}</function>']
)
def test_llamas_tool_calls_are_no_answer(text):
    span = generation(text)
    assert (span.field("output"), span.field("tool_calls")) == (None, [{"name": "f", "arguments": {"a": 1}}])


@pytest.mark.parametrize(
    "session", ["session_undefined", "undefined-undefined", "__default__", "default_user"]
)
def test_an_id_made_only_of_placeholders_is_none(session):
    assert make_view({"session.id": session}).field("session_id") is None
    assert make_view({"session.id": session + "7"}).field("session_id") == session + "7"
