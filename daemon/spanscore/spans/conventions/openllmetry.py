"""OpenLLMetry: its decorators' `traceloop.*`, and the numbered `gen_ai.prompt.*` of its older versions."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.conventions.flattened import FlatChat, whole_list
from spanscore.spans.envelopes import Prompt, Reply
from spanscore.spans.messages import parts_or_text, pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView


def _as_message(item: Value) -> Value:
    if type(item) is not dict:
        return None
    # The completions API's one prompt is `gen_ai.prompt.0.user`.
    role = item.get("role") or ("user" if "user" in item else None)
    return {**item, "role": role, "content": parts_or_text(pick(item, "content", "user"))}


_CHAT = FlatChat("gen_ai.prompt.", "gen_ai.completion.", "", _as_message)


def _prompt(span: SpanView) -> Prompt | None:
    prompt = _CHAT.prompt(span)
    return prompt if prompt and any(pick(message, "role") for message in prompt.messages) else None


def _reply(span: SpanView) -> Reply | None:
    if (answer := _CHAT.answer(span)) is None:
        return None
    # An SDK that dropped the chat's start drops the oldest, and so has kept the whole answer.
    cut = bool(span.dropped_attributes) and not _CHAT.lost_start(span)
    return Reply(read_message(answer, "assistant"), lost_calls=cut)


OPENLLMETRY = Convention(
    capture_advice=dict.fromkeys(
        ("traceloop.", "llm.request.type", "gen_ai.is_streaming"),
        "set TRACELOOP_TRACE_CONTENT=true in the application",
    ),
    kinds={
        "traceloop.span.kind": {"workflow": "CHAIN", "task": "CHAIN", "agent": "AGENT", "tool": "TOOL"},
        "llm.request.type": {
            "chat": "LLM",
            "completion": "LLM",
            "embedding": "EMBEDDING",
            "rerank": "RERANKER",
        },
    },
    llm_keys=("gen_ai.prompt.0.role", "gen_ai.completion.0.role", "gen_ai.completion.0.content"),
    session_id=("traceloop.association.properties.session_id", "traceloop.association.properties.thread_id"),
    finish_reason=("gen_ai.response.finish_reason", "llm.response.finish_reason", "llm.response.stop_reason"),
    tool_name=("traceloop.entity.name",),
    prompt=_prompt,
    reply=_reply,
    tools=lambda span: whole_list(span, "llm.request.functions."),
    documents=lambda span: span.parsed("traceloop.entity.output"),
    own_input=lambda span: span.unquoted("traceloop.entity.input"),
    own_output=lambda span: span.unquoted("traceloop.entity.output"),
    quick_input=_CHAT.quick_input,
    quick_output=_CHAT.quick_output,
)
