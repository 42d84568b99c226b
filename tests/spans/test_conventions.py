"""What other libraries and providers write, by the same conventions as the recorded ones."""

import json
import re

import pytest

from tests.support.otlp import make_view

OPENINFERENCE = {"openinference.span.kind": "LLM"}
GENAI = {"gen_ai.operation.name": "chat"}
LEGACY = {"llm.request.type": "chat"}
LANGFUSE = {"langfuse.observation.type": "generation"}
CALL = {"name": "weather", "arguments": {"city": "Oslo"}}


def said(role, *parts, **more):
    return {
        "role": role,
        "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts],
        **more,
    }


def flat_chat(*texts, order=list):
    """A chat in which the user and the model take turns."""
    return {
        f"llm.input_messages.{index}.message.{key}": value
        for index, text in order(list(enumerate(texts)))
        for key, value in (("role", ("user", "assistant")[index % 2]), ("content", text))
    }


def flat_reply(**fields):
    return {
        f"llm.output_messages.0.message.{key}": value
        for key, value in {"role": "assistant", **fields}.items()
    }


USE = {"name": "weather", "input": {"city": "Oslo"}}
PROVIDERS = {
    "Anthropic": (
        {
            "system": [{"type": "text", "text": "Be brief."}],
            "messages": [
                {"role": "user", "content": "Hi"},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "Rain"}]},
            ],
            "tools": [{"name": "weather", "input_schema": {"type": "object"}}],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm"},
                {"type": "text", "text": "Hello"},
                {"type": "tool_use", **USE},
            ],
            "stop_reason": "tool_use",
            "usage": {"input_tokens": 3, "output_tokens": 4},
        },
    ),
    "Gemini": (
        {
            "system_instruction": {"parts": [{"text": "Be brief."}]},
            "contents": [
                {"role": "user", "parts": [{"text": "Hi"}]},
                {"role": "user", "parts": [{"function_response": {"name": "weather", "response": "Rain"}}]},
            ],
            "tools": [{"function_declarations": [{"name": "weather", "parameters": {"type": "object"}}]}],
        },
        {
            "candidates": [
                {
                    "content": {
                        "role": "model",
                        "parts": [
                            {"text": "Hm", "thought": True},
                            {"text": "Hello"},
                            {"function_call": {"name": "weather", "args": {"city": "Oslo"}}},
                        ],
                    },
                    "finish_reason": "STOP",
                }
            ],
            "usage_metadata": {"prompt_token_count": 3, "candidates_token_count": 4},
        },
    ),
    "Bedrock": (
        {
            "system": [{"text": "Be brief."}],
            "messages": [
                {"role": "user", "content": [{"text": "Hi"}]},
                {"role": "user", "content": [{"toolResult": {"content": [{"text": "Rain"}]}}]},
            ],
            "toolConfig": {
                "tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": {"type": "object"}}}}]
            },
        },
        {
            "output": {"message": {"role": "assistant", "content": [{"text": "Hello"}, {"toolUse": USE}]}},
            "stopReason": "tool_use",
            "usage": {"inputTokens": 3, "outputTokens": 4},
        },
    ),
    "OpenAI Responses": (
        {
            "instructions": "Be brief.",
            "input": [{"role": "user", "content": "Hi"}, {"type": "function_call_output", "output": "Rain"}],
            "tools": [{"type": "function", "name": "weather", "parameters": {"type": "object"}}],
        },
        {
            "output": [
                {"type": "reasoning", "summary": []},
                {
                    "type": "message",
                    "role": "assistant",
                    "content": [{"type": "output_text", "text": "Hello"}],
                },
                {"type": "function_call", "name": "weather", "arguments": '{"city": "Oslo"}'},
            ],
            "status": "completed",
            "usage": {"input_tokens": 3, "output_tokens": 4},
        },
    ),
}


@pytest.mark.parametrize(("request_", "response"), PROVIDERS.values(), ids=PROVIDERS)
@pytest.mark.parametrize(
    ("kind", "input_key", "output_key"),
    [
        (OPENINFERENCE, "input.value", "output.value"),
        (LANGFUSE, "langfuse.observation.input", "langfuse.observation.output"),
        ({"mlflow.spanType": '"LLM"'}, "mlflow.spanInputs", "mlflow.spanOutputs"),
    ],
)
def test_each_providers_raw_call(request_, response, kind, input_key, output_key):
    span = make_view({**kind, input_key: json.dumps(request_), output_key: json.dumps(response)})
    assert (span.field("input"), span.field("output"), span.field("tool_calls")) == ("Hi", "Hello", [CALL])
    assert [(message["role"], message["content"]) for message in span.field("messages")] == [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("tool", "Rain"),
        ("assistant", "Hello"),
    ]
    assert span.field("tools") == [{"name": "weather", "description": None, "parameters": {"type": "object"}}]
    assert [span.field(name) for name in ("finish_reason", "input_tokens", "output_tokens")] == [
        "tool_calls",
        3,
        4,
    ]


STRUCTURED = {
    "gen_ai.input.messages": [said("user", "Hi")],
    "gen_ai.output.messages": [
        said("assistant", {"type": "reasoning", "content": "Hm"}, "Hello"),
        said("assistant", "No"),
    ],
}
HI_HELLO = {
    "structured values": ({**GENAI, **STRUCTURED}, []),
    "the details event": (GENAI, [("gen_ai.client.inference.operation.details", STRUCTURED)]),
    "message events": (
        GENAI,
        [("gen_ai.user.message", {"content": "Hi"}), ("gen_ai.choice", {"message": {"content": "Hello"}})],
    ),
    "events with a body": (
        GENAI,
        [
            ("gen_ai.user.message", {"gen_ai.event.content": '{"content": "Hi"}'}),
            (
                "gen_ai.choice",
                {"gen_ai.event.content": '{"message": {"role": "assistant", "content": "Hello"}}'},
            ),
        ],
    ),
    "the oldest events": (
        GENAI,
        [
            ("gen_ai.content.prompt", {"gen_ai.prompt": '[{"role": "user", "content": "Hi"}]'}),
            ("gen_ai.content.completion", {"gen_ai.completion": "Hello"}),
        ],
    ),
    "bare values": ({**OPENINFERENCE, "input.value": "Hi", "output.value": "Hello"}, []),
    "no kind": ({**flat_chat("Hi"), **flat_reply(content="Hello")}, []),
    "a completion": (
        {**OPENINFERENCE, "llm.prompts.0.prompt.text": "Hi", "llm.choices.0.completion.text": "Hello"},
        [],
    ),
    "a legacy completion": (
        {**LEGACY, "gen_ai.prompt.0.user": "Hi", "gen_ai.completion.0.content": "Hello"},
        [],
    ),
    "legacy parts": (
        {
            **LEGACY,
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": '[{"type": "text", "text": "Hi"}, {"type": "image_url"}]',
            "gen_ai.completion.0.content": "Hello",
        },
        [],
    ),
    "reasoning as a message": (
        {
            **OPENINFERENCE,
            **flat_chat("Hi"),
            **flat_reply(
                **{"contents.0.message_content.type": "reasoning", "contents.0.message_content.text": "Hm"}
            ),
            "llm.output_messages.1.message.role": "assistant",
            "llm.output_messages.1.message.content": "Hello",
        },
        [],
    ),
    "beside an application's own values": (
        {**GENAI, **STRUCTURED, "input.value": "a", "output.value": "b"},
        [],
    ),
}


@pytest.mark.parametrize(("attributes", "events"), HI_HELLO.values(), ids=HI_HELLO)
def test_other_ways_to_record_a_call(attributes, events):
    span = make_view(attributes, events=events)
    assert (span.field("span_kind"), span.field("input"), span.field("output")) == ("LLM", "Hi", "Hello")
    assert span.field("messages") == [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Hello"},
    ]


@pytest.mark.parametrize(
    "answer", ['{"category": "a"}', '{"category": "cut sho', "6", "[1, 2]", '"Quoted"', "null"]
)
def test_a_bare_answer_stays_the_text_it_was(answer):
    assert make_view({**LANGFUSE, "langfuse.observation.output": answer}).field("output") == answer


@pytest.mark.parametrize(
    "envelope", ['{"model": "m", "answer": "Hello"}', '{"role": "assistant", "content": "Hel']
)
def test_an_unreadable_envelope_never_passes_for_the_answer(envelope):
    assert make_view({**LANGFUSE, "langfuse.observation.output": envelope}).field("output") is None


def test_an_empty_answer_is_present():
    assert make_view({**OPENINFERENCE, **flat_reply(content="")}).field("output") == ""


def test_a_gap_in_the_numbers_hides_no_later_message():
    attributes = {key: value for key, value in flat_chat(*"abcdefg").items() if key.split(".")[2] in "016"}
    assert make_view({**OPENINFERENCE, **attributes}).field("input") == "g"


def test_litellm_keeps_its_tool_calls_apart():
    span = make_view(
        {
            **GENAI,
            "gen_ai.output.messages": json.dumps([said("assistant", finish_reason="tool_calls")]),
            "gen_ai.completion.0.function_call.name": "weather",
            "gen_ai.completion.0.function_call.arguments": '{"city": "Oslo"}',
        }
    )
    assert span.field("tool_calls") == [CALL]


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({**flat_chat(*"abc"), **flat_reply(content="d")}, "c"),
        (flat_chat(*"abc"), None),
        ({**flat_chat(*"abc", order=reversed), **flat_reply(content="d")}, None),
    ],
)
def test_after_drops_the_last_message_counts_only_if_it_provably_is_the_last(attributes, expected):
    assert make_view({**OPENINFERENCE, **attributes}, dropped_attributes_count=4).field("input") == expected


@pytest.mark.parametrize(
    ("attributes", "field"),
    [
        ({**OPENINFERENCE, **flat_reply(**{"tool_calls.0.tool_call.function.name": "a"})}, "tool_calls"),
        ({**OPENINFERENCE, **flat_reply(**{"contents.0.message_content.text": "The first part"})}, "output"),
        ({**OPENINFERENCE, "llm.tools.0.tool.json_schema": '{"name": "a"}'}, "tools"),
        (
            {"openinference.span.kind": "RETRIEVER", "retrieval.documents.0.document.content": "a"},
            "documents",
        ),
    ],
)
def test_a_list_that_may_have_lost_items_is_missing(attributes, field):
    assert make_view(attributes).field(field)
    assert make_view(attributes, dropped_attributes_count=1).field(field) is None


IMAGE_LAST = [said("user", "Earlier"), said("assistant", "Yes?"), said("user", {"type": "blob"})]
ONE_CALL = [said("assistant", {"type": "tool_call", **CALL})]
MISSING = [
    ({**GENAI}, "output", "not captured: set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"),
    ({**GENAI}, "tool_calls", "not captured"),
    ({**LEGACY, "gen_ai.completion.0.finish_reason": "stop"}, "output", "TRACELOOP_TRACE_CONTENT"),
    ({**LEGACY, "gen_ai.prompt.0.role": "user"}, "input", "TRACELOOP_TRACE_CONTENT"),
    ({"ai.operationId": "ai.generateText.doGenerate", "gen_ai.system": "a"}, "input", "set recordInputs"),
    ({**LANGFUSE}, "input", "LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED"),
    (
        {**GENAI, "logfire.json_schema": "", "gen_ai.input.messages": [said("user", {"type": "text"})]},
        "input",
        "include_content",
    ),
    (
        {**OPENINFERENCE, **flat_reply(content="__REDACTED__")},
        "output",
        "redacted: unset.*OPENINFERENCE_HIDE_",
    ),
    ({**OPENINFERENCE, **flat_chat("SECRET", "b", "__REDACTED__")}, "input", "redacted"),
    ({**OPENINFERENCE, **flat_chat("__REDACTED__"), **flat_reply(content="SECRET")}, "messages", "redacted"),
    ({"openinference.span.kind": "CHAIN", "output.value": "__REDACTED__"}, "output", "redacted"),
    (
        {**GENAI, "gen_ai.output.messages": json.dumps([said("assistant", "redacted-by-litellm")])},
        "output",
        "redacted",
    ),
    ({**GENAI, "gen_ai.input.messages": json.dumps([said("user", "SECRET")])[:-9]}, "input", "LENGTH_LIMIT"),
    ({**GENAI, "gen_ai.input.messages": json.dumps(IMAGE_LAST)}, "input", "last message has no text"),
    ({**GENAI, "gen_ai.output.messages": json.dumps(ONE_CALL)}, "output", "only tool calls"),
    ({**GENAI, "acme.reply": "SECRET is the word"}, "output", "no known attribute holds it"),
    ({**LANGFUSE, "langfuse.observation.output": '{"model": "SECRET"}'}, "output", "form that is not known"),
    ({**OPENINFERENCE, **flat_reply(content="<think>SECRET")}, "output", "only thinking"),
    ({**GENAI, "gen_ai.output.messages": "****"}, "output", "redacted"),
    ({**GENAI}, "documents", "only RETRIEVER"),
    ({"http.route": "/SECRET"}, "output", "no known LLM instrumentation"),
]


@pytest.mark.parametrize(("attributes", "field", "pattern"), MISSING)
def test_a_missing_field_says_why(attributes, field, pattern):
    span = make_view(attributes)
    assert span.field(field) is None
    assert re.search(pattern, span.why_missing(field))
    assert "SECRET" not in span.why_missing(field)


@pytest.mark.parametrize(
    ("attributes", "kind"),
    [
        ({"openinference.span.kind": "decision"}, "DECISION"),
        ({"gen_ai.operation.name": "embeddings", "gen_ai.response.id": "1"}, "EMBEDDING"),
        ({"gen_ai.operation.name": "dream"}, "UNKNOWN"),
        ({"gen_ai.operation.name": "dream", **STRUCTURED}, "LLM"),
        ({"ai.operationId": "ai.embed.doEmbed"}, "EMBEDDING"),
        ({"mlflow.spanType": '"PARSER"'}, "CHAIN"),
    ],
)
def test_kinds(attributes, kind):
    assert make_view(attributes).field("span_kind") == kind


@pytest.mark.parametrize(
    "record", ['{"role": "user", "name": "Dana"}', '[{"role": "user", "name": "Dana"}]', "[1]"]
)
def test_an_agents_own_json_is_not_taken_for_a_chat(record):
    span = make_view({"openinference.span.kind": "AGENT", "input.value": record, "output.value": record})
    assert (span.field("input"), span.field("output")) == (record, record)


@pytest.mark.parametrize(("has_choice", "expected"), [(True, "Hi"), (False, None)])
def test_after_dropped_events_the_last_message_counts_only_if_the_answer_follows(has_choice, expected):
    events = [("gen_ai.user.message", {"content": "Hi"}), ("gen_ai.choice", {"message": "Hello"})]
    span = make_view(GENAI, events=events[: 1 + has_choice], dropped_events_count=3)
    assert (span.field("input"), span.field("messages")) == (expected, None)
    assert "OTEL_SPAN_EVENT_COUNT_LIMIT" in span.why_missing("messages")


def fields_of(attributes, *names, **span):
    return list(map(make_view(attributes, **span).field, names))


def test_langsmiths_kinds_documents_and_threads():
    run = {"langsmith.span.kind": "retriever", "gen_ai.operation.name": "embeddings"}
    run |= {"gen_ai.prompt": '{"query": "Hi"}', "gen_ai.completion": '{"output": [{"page_content": "a"}]}'}
    run |= {"langsmith.trace.session_id": "project", "langsmith.metadata.conversation_id": "c"}
    found = [{"id": None, "content": "a", "score": None}]
    assert fields_of(run, "span_kind", "input", "documents", "session_id") == ["RETRIEVER", "Hi", found, "c"]
    assert fields_of({**GENAI, "langsmith.span.kind": "prompt"}, "span_kind") == ["PROMPT"]


def test_google_adks_tools():
    tool = {"gen_ai.operation.name": "execute_tool", "gcp.vertex.agent.llm_request": "{}"}
    tool |= {
        "gcp.vertex.agent.tool_call_args": '{"a": 1}',
        "gcp.vertex.agent.tool_response": '{"result": "ok"}',
    }
    assert fields_of(tool, "span_kind", "input", "output") == ["TOOL", '{"a": 1}', "ok"]


def genkit(subtype, given, returned):
    action = {"genkit:type": "action", "genkit:metadata:subtype": subtype, "genkit:name": "own"}
    return action | {"genkit:input": json.dumps(given), "genkit:output": json.dumps(returned)}


def test_genkits_actions():
    request = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}], "tools": [{"name": "weather"}]}
    content = [{"reasoning": "Hm"}, {"toolRequest": {"ref": "0", **USE}}]
    response = {
        "message": {"role": "model", "content": content},
        "finishReason": "stop",
        "usage": {"inputTokens": 3},
    }
    names = ("span_kind", "model", "input", "output", "tool_calls", "finish_reason", "input_tokens")
    assert fields_of(genkit("model", request, response), *names) == [
        "LLM",
        "own",
        "Hi",
        None,
        [CALL],
        "tool_calls",
        3,
    ]
    assert fields_of(genkit("flow", "Hi", "Hello"), "span_kind", "input", "output") == [
        "CHAIN",
        "Hi",
        "Hello",
    ]
    assert fields_of(genkit("tool", {}, "Rain"), "tool_name", "output") == ["own", "Rain"]
    text = {"content": [{"text": "a"}]}
    search = genkit("retriever", {"query": text}, {"documents": [text]})
    assert fields_of(search, "input", "documents") == ["a", [{"id": None, "content": "a", "score": None}]]


def test_claude_codes_calls_and_tools():
    call = {
        "new_context": "[USER]\nHi\n\n---\n\n[TOOL RESULT: 1]\nRain",
        "response.model_output": "Let me see.",
    }
    call |= {"response.has_tool_call": True, "input_tokens": 3}
    names = ("span_kind", "input", "output", "finish_reason", "input_tokens", "tool_calls", "messages")
    assert fields_of(call, *names) == ["LLM", "Hi", "Let me see.", "tool_calls", 3, None, None]
    assert fields_of(call | {"response.model_output_truncated": True}, "output") == [None]
    tool = {
        "tool_name": "Read",
        "tool_input": '[TOOL INPUT: Read]\n{"a": 1}',
        "new_context": "[TOOL RESULT: Read]\nok",
    }
    assert fields_of(tool, "tool_name", "input", "output", name="claude_code.tool") == [
        "Read",
        '{"a": 1}',
        "ok",
    ]


def test_spring_ais_texts_have_no_roles_and_no_escapes():
    call = {
        **GENAI,
        "gen_ai.prompt": '["Be\nbrief.", "Say "hi""]',
        "gen_ai.completion": '[""Hi"\nthere", "No"]',
    }
    assert fields_of(call, "input", "output", "messages") == ['Say "hi"', '"Hi"\nthere', None]
    after_a_tool = make_view({**GENAI, "gen_ai.prompt": '["Hi", "Let me see.", ""]'})
    assert after_a_tool.field("input") is None
    assert "without its roles" in after_a_tool.why_missing("input")
    client = call | {
        "gen_ai.operation.name": "framework",
        "spring.ai.kind": "chat_client",
        "spring.ai.chat.client.conversation.id": "default",
    }
    assert fields_of(client, "span_kind", "input", "session_id") == ["AGENT", 'Say "hi"', None]
    tool = {
        "spring.ai.kind": "tool_call",
        "spring.ai.tool.definition.name": "a",
        "spring.ai.tool.call.result": '"ok"',
    }
    assert fields_of(tool, "tool_name", "output") == ["a", "ok"]


def test_quarkus_joins_a_chats_texts_or_writes_their_reprs():
    joined = {"gen_ai.prompt": "Be brief.\nHi", "gen_ai.completion": '["a", "b"]'}
    assert fields_of(joined, "span_kind", "input", "output", name="completion gpt") == [
        "LLM",
        None,
        '["a", "b"]',
    ]
    reprs = '[SystemMessage { text = "No" }, UserMessage { name = null contents = [Text { text = "Hi" }] }]'
    assert fields_of({"gen_ai.prompt": reprs}, "input") == ["Hi"]


@pytest.mark.parametrize(
    "recorded",
    [
        '{"args": ["Hi"], "kwargs": {"stream": true}}',
        '{"args": [], "kwargs": {"messages": [["user", "Hi"]]}}',
        "System: Be brief.\nHuman: Earlier\nAI: Yes?\nHuman: Hi",
        "[SystemMessage(content='Be brief.'), HumanMessage(content='Hi')]",
    ],
)
def test_what_is_around_a_prompt_is_taken_off(recorded):
    assert fields_of({**LANGFUSE, "langfuse.observation.input": recorded}, "input") == ["Hi"]


def test_logfires_events_are_read_however_many_they_are():
    asked = [{"role": "user", "content": str(n)} for n in range(20_000)]
    choices = [{"event.name": "gen_ai.choice", "message": {"role": "assistant", "content": "a"}}] * 20_000
    span = make_view({**GENAI, "logfire.json_schema": "{}", "events": json.dumps(asked + choices)})
    assert (span.field("input"), span.field("output")) == ("19999", "a")
