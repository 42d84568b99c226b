"""OpenLLMetry: its decorators' `traceloop.*`, and the numbered `gen_ai.prompt.*` of its older versions."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.conventions.flattened import FlatChat, whole_list
from spanscore.spans.envelopes import Prompt, Reply, one_reply
from spanscore.spans.messages import parts_or_text, pick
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
    if (answer := one_reply(_CHAT.answers(span))) is None:
        return None
    # An SDK that dropped the chat's start drops the oldest, and so has kept the whole answer.
    answer.has_unread_calls |= bool(span.dropped_attributes) and not _CHAT.lost_start(span)
    return Reply(answer)


def _entity(span: SpanView, key: str, *names: str) -> Value:
    """Its LangChain instrumentation wraps the value together with the callback's other arguments."""
    if key not in span.raw:
        return None
    wrapper = span.parsed(key) if span.mentions('"kwargs"') else None
    inner = pick(wrapper, *names) if pick(wrapper, "kwargs") is not None else None
    return span.unquoted(key) if inner is None else inner


OPENLLMETRY = Convention(
    capture_advice=dict.fromkeys(
        ("traceloop.", "llm.request.type", "gen_ai.is_streaming"),
        "set TRACELOOP_TRACE_CONTENT=true in the application",
    ),
    input_keys=("gen_ai.prompt.0.content", "traceloop.entity.input"),
    output_keys=("gen_ai.completion.0.content", "traceloop.entity.output"),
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
    own_input=lambda span: (
        _entity(span, "traceloop.entity.input", "inputs", "input_str", "query")
        or span.attribute("crewai.task.description")
    ),
    own_output=lambda span: _entity(span, "traceloop.entity.output", "outputs", "output"),
    call_keys=tuple(
        f"gen_ai.completion.0.{key}.name"
        for key in ("tool_calls.0", "tool_calls.0.function", "function_call")
    ),
    quick_input=_CHAT.quick_input,
    quick_output=_CHAT.quick_output,
)
