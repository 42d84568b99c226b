"""OpenTelemetry's GenAI convention since 1.37: whole lists of messages, as JSON text or structured.

Pydantic AI, LiteLLM, the Vercel AI SDK since 7 and current OpenLLMetry follow it too.
"""

from typing import Literal

import msgspec

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.conventions.flattened import flat_list
from spanscore.spans.conventions.genai_events import event_bodies
from spanscore.spans.dumps import read_dump
from spanscore.spans.envelopes import Prompt, Reply, as_messages, one_reply, read_reply
from spanscore.spans.messages import ChatMessage, is_plain, listed, pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.values import parse_if_json
from spanscore.spans.view import SpanView

DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_INPUT, _OUTPUT = "gen_ai.input.messages", "gen_ai.output.messages"

_OPERATIONS = {
    "LLM": (
        "chat",
        "text_completion",
        "generate_content",
        "completion",
        "acompletion",
        "responses",
        "aresponses",
    ),
    "EMBEDDING": ("embeddings", "embedding", "aembedding"),
    "TOOL": ("execute_tool",),
    "RETRIEVER": ("retrieval", "retrieve", "vector_db_retrieve"),
    "RERANKER": ("rerank",),
    "AGENT": ("invoke_agent", "create_agent", "invoke_swarm", "invoke_graph"),
    "CHAIN": ("invoke_workflow", "agent_step", "execute_event_loop_cycle", "execute_task", "plan"),
}


def _content(span: SpanView, key: str) -> Value:
    """Content is on the span or, where a library sends that as a span event, on the details event."""
    if key in span.raw:
        return span.parsed(key)
    if not span.message.events or not span.mentions(key):
        return None
    found = [body[key] for _, body in event_bodies(span, DETAILS_EVENT) if key in body]
    return [item for value in found for item in listed(parse_if_json(value))] or None


def _messages(span: SpanView, key: str) -> list[Value] | None:
    if (messages := _content(span, key)) is None:
        return None
    if type(messages) is str:
        dump = read_dump(messages)
        if dump is None or dump.is_cut or dump.value is None:  # What is cut short is as good as withheld.
            is_text = dump is None and messages not in ("[", "{", "[{")
            return [
                {"role": "user" if key == _INPUT else "assistant", "parts": [messages if is_text else None]}
            ]
        messages = dump.value
    return as_messages(listed(pick(messages, "messages") or messages)) or None


def _prompt(span: SpanView) -> Prompt | None:
    if (messages := _messages(span, _INPUT)) is None:
        return None
    has_roles = len(messages) == 1 or type(messages[-1]) is not str
    return Prompt(messages, _content(span, "gen_ai.system_instructions"), has_roles=has_roles)


def _reply(span: SpanView) -> Reply | None:
    if (outputs := _messages(span, _OUTPUT)) is None:
        return None
    if pick(outputs[0], "choices", "candidates"):
        return read_reply(outputs)
    if (message := one_reply([read_message(raw, "assistant") for raw in outputs])) is None:
        return None
    if not message.calls and message.finish_reason in ("tool_calls", "tool_call", "function_call"):
        message.calls = _litellm_calls(span).calls
    return Reply(message)


def _litellm_calls(span: SpanView) -> ChatMessage:
    """LiteLLM keeps the calls apart, and leaves them on a span that it reuses for a later answer."""
    calls = [pick(item, "function_call") for item in flat_list(span, "gen_ai.completion.")]
    return read_message({"role": "assistant", "tool_calls": calls})


class _TextPart(msgspec.Struct, gc=False):
    type: Literal["text"]
    content: str


class _PlainMessage(msgspec.Struct, gc=False):
    role: str
    parts: tuple[_TextPart]


_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_plain = msgspec.json.Decoder(_PlainMessage).decode


def _plain_text(span: SpanView, key: str, role: str) -> str | None:
    """The text of a last message that is nothing else, without building the others. A reply must be alone."""
    if type(recorded := span.attribute(key)) is not str:
        return None
    try:
        messages = _split_list(recorded)
        message = _decode_plain(messages[-1])
    except (ValueError, IndexError, RecursionError):
        return None
    text = message.parts[0].content
    return (
        text if message.role == role and (role == "user" or len(messages) == 1) and is_plain(text) else None
    )


def _own_input(span: SpanView) -> Value:
    own = span.first(("gen_ai.tool.call.arguments", "tool_arguments", "gen_ai.retrieval.query.text"))
    if own is not None:
        return own
    messages = _messages(span, _INPUT)
    return (
        messages[-1]
        if messages and type(messages[-1]) is str
        else messages or span.parsed("pydantic_ai.all_messages")
    )


def _own_output(span: SpanView) -> Value:
    own = span.first(("gen_ai.tool.call.result", "tool_response", "final_result"))
    return own if own is not None else _agent_answer(_messages(span, _OUTPUT))


def _agent_answer(messages: list[Value] | None) -> Value:
    """An agent's one message may hold all its steps, of which the answer is what follows the last result."""
    if not messages:
        return None
    parts = listed(pick(messages[-1], "parts"))
    results = [index for index, part in enumerate(parts) if pick(part, "type") == "tool_call_response"]
    if results and pick(messages[-1], "role") != "tool":
        return [{"role": "assistant", "parts": parts[results[-1] + 1 :] or [""]}]
    return [raw if type(raw) is dict else {"role": "assistant", "content": raw} for raw in messages]


GENAI = Convention(
    capture_advice={
        "gen_ai.": (
            "set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY in the application (with older "
            "instrumentations also OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental; with the Vercel "
            "AI SDK, recordInputs and recordOutputs instead); or, if it is sent as log records, "
            "read those too, with kafka.log_topics"
        ),
        "logfire.json_schema": "set include_content=True in Pydantic AI's InstrumentationSettings",
        "metadata.user_api_key": "set LiteLLM's turn_off_message_logging to false",
    },
    input_keys=(_INPUT,),
    output_keys=(_OUTPUT,),
    kinds={"gen_ai.operation.name": {name: kind for kind, names in _OPERATIONS.items() for name in names}},
    # Google's ADK adds a span in which it merges the results of parallel tool calls.
    doubted_kinds={"TOOL": lambda span: "CHAIN" if span.message.name.endswith(" (merged)") else "TOOL"},
    llm_keys=(_INPUT, _OUTPUT, "gen_ai.response.finish_reasons", "gen_ai.response.id"),
    session_id=("gen_ai.conversation.id",),
    response_model=("gen_ai.response.model",),
    request_model=("gen_ai.request.model",),
    input_tokens=(
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "gen_ai.aggregated_usage.input_tokens",
    ),
    output_tokens=(
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "gen_ai.aggregated_usage.output_tokens",
    ),
    finish_reason=("gen_ai.response.finish_reasons",),
    tool_name=("gen_ai.tool.name",),
    prompt=_prompt,
    reply=_reply,
    tools=lambda span: _content(span, "gen_ai.tool.definitions"),
    documents=lambda span: _content(span, "gen_ai.retrieval.documents"),
    own_input=_own_input,
    own_output=_own_output,
    quick_input=lambda span: _plain_text(span, _INPUT, "user"),
    quick_output=lambda span: _plain_text(span, _OUTPUT, "assistant"),
)
