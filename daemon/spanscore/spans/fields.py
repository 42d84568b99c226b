"""Every field of a span, by name."""

from collections.abc import Callable, Mapping

from spanscore.spans import chat, steps
from spanscore.spans.conventions import CONVENTIONS, first_found
from spanscore.spans.envelopes import token_counts
from spanscore.spans.kinds import span_kind
from spanscore.spans.messages import REDACTED, pick
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, decode_value, unquote
from spanscore.spans.view import SpanView

_Field = Callable[[SpanView], Value]

_SESSION_KEYS = [key for convention in CONVENTIONS for key in convention.session_id]
_RESPONSE_MODEL_KEYS = [key for convention in CONVENTIONS for key in convention.response_model]
_REQUEST_MODEL_KEYS = [key for convention in CONVENTIONS for key in convention.request_model]
_INPUT_TOKEN_KEYS = [key for convention in CONVENTIONS for key in convention.input_tokens]
_OUTPUT_TOKEN_KEYS = [key for convention in CONVENTIONS for key in convention.output_tokens]
_TOOL_NAME_KEYS = [key for convention in CONVENTIONS for key in convention.tool_name]
_USAGES = [convention.usage for convention in CONVENTIONS]


def _input(span: SpanView) -> Value:
    kind = span_kind(span)
    return chat.user_text(span) if kind == "LLM" else steps.own_input(span, kind)


def _output(span: SpanView) -> Value:
    kind = span_kind(span)
    return chat.reply_text(span) if kind == "LLM" else steps.own_output(span, kind)


def _only_on(kinds: tuple[str, ...], read: _Field) -> _Field:
    return lambda span: span.once(read) if span_kind(span) in kinds else None


def _name(value: Value) -> str | None:
    """An id or a name as text. MLflow writes them as JSON, and applications as numbers."""
    if type(value) is int:
        return str(value)
    if type(value) is not str or value in REDACTED:
        return None
    return (unquote(value) if value[:1] == '"' else value) or None


def session_id(span: SpanView) -> str | None:
    if span.rules and (mapped := span.mapped("session_id")):
        return str(mapped)
    raw = span.raw
    for key in _SESSION_KEYS:
        if key in raw and (session := _name(decode_value(raw[key]))):
            return session
    return None


def _model(span: SpanView) -> str | None:
    if model := _name(span.first(_RESPONSE_MODEL_KEYS)):
        return model
    if span_kind(span) != "LLM":
        return _name(span.first(_REQUEST_MODEL_KEYS))
    reply = chat.reply_of(span)
    return _name(
        (reply and reply.model) or span.first(_REQUEST_MODEL_KEYS) or pick(chat.request_of(span), "model")
    )


def _tokens(span: SpanView, keys: list[str], side: int) -> int | None:
    count = span.first(keys)
    if count is None:
        count = token_counts(first_found(span, _USAGES))[side]
    if count is None and span_kind(span) == "LLM" and (reply := chat.reply_of(span)):
        count = token_counts(reply.usage)[side]
    return _count(count)


def _count(count: Value) -> int | None:
    if type(count) is str and count.isdecimal() and len(count) < 19:
        return int(count)
    return int(count) if type(count) in (int, float) and 0 <= count < 2**63 else None


def _latency_ms(span: SpanView) -> float | None:
    start, end = span.start_ns, span.end_ns
    return (end - start) / 1e6 if 0 < start <= end else None


_OWN: dict[str, _Field] = {
    "name": lambda span: span.message.name,
    "trace_id": lambda span: span.trace_id.hex(),
    "span_id": lambda span: span.span_id.hex(),
    "parent_id": lambda span: span.parent_id.hex() or None,
    "status_code": lambda span: span.status_code,
    "status_message": lambda span: span.message.status.message.decode(errors="replace") or None,
    "latency_ms": _latency_ms,
    "events": lambda span: span.once(SpanView.events),
    "dropped_attributes_count": lambda span: span.dropped_attributes,
}
_COMMON: dict[str, _Field] = {
    "span_kind": span_kind,
    "input": _input,
    "output": _output,
    "messages": chat.messages,
    "tool_calls": chat.tool_calls,
    "tools": chat.tools,
    "documents": steps.documents,
    "model": _model,
    "session_id": session_id,
    "input_tokens": lambda span: _tokens(span, _INPUT_TOKEN_KEYS, 0),
    "output_tokens": lambda span: _tokens(span, _OUTPUT_TOKEN_KEYS, 1),
    "finish_reason": chat.finish_reason,
    "refusal": chat.refusal,
    "tool_name": lambda span: _name(span.first(_TOOL_NAME_KEYS) or span.message.name),
}
ONLY_ON = {
    **dict.fromkeys(("messages", "tool_calls", "finish_reason", "refusal"), ("LLM",)),
    "tools": ("LLM", "AGENT"),
    "documents": ("RETRIEVER", "RERANKER"),
    "tool_name": ("TOOL",),
}
"""The kinds of span that have each field that not all have."""

POSSIBLE_VALUES = {"status_code": ("OK", "ERROR", "UNSET"), "finish_reason": chat.FINISH_REASONS}

FIELDS: Mapping[str, _Field] = (
    _OWN | _COMMON | {name: _only_on(kinds, _COMMON[name]) for name, kinds in ONLY_ON.items()}
)
FIELD_NAMES = tuple(FIELDS)
COMMON_FIELDS = tuple(_COMMON)
"""The fields that mean the same whichever library made the span."""

CONVERTERS: Mapping[str, Callable[[Value], Value]] = {
    **dict.fromkeys(("input", "output"), as_text),
    **dict.fromkeys(("model", "tool_name", "session_id"), _name),
    **dict.fromkeys(("input_tokens", "output_tokens"), _count),
    **dict.fromkeys(
        ("span_kind", "messages", "tool_calls", "tools", "documents", "finish_reason", "refusal"),
        lambda value: value,
    ),
}
"""For each common field, how a value that `fields` points to becomes one of the field's type."""
