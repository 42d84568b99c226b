"""Every field of a span, by name."""

from collections.abc import Callable, Mapping

from spanscore.spans import chat, steps
from spanscore.spans.conventions import CONVENTIONS, first_found
from spanscore.spans.envelopes import read_prompt, token_counts
from spanscore.spans.kinds import span_kind
from spanscore.spans.leaves import Side
from spanscore.spans.listings import read_documents, read_tools
from spanscore.spans.messages import listed, pick, read_message
from spanscore.spans.placeholders import NULLS, is_masked, is_placeholder_id
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, decode_value, parse_if_json, unquote
from spanscore.spans.view import SpanView

_Field = Callable[[SpanView], Value]

SESSION_KEYS = [key for convention in CONVENTIONS for key in convention.session_id]
_RESPONSE_MODEL_KEYS = [key for convention in CONVENTIONS for key in convention.response_model]
_REQUEST_MODEL_KEYS = [key for convention in CONVENTIONS for key in convention.request_model]
_INPUT_TOKEN_KEYS = [key for convention in CONVENTIONS for key in convention.input_tokens]
_OUTPUT_TOKEN_KEYS = [key for convention in CONVENTIONS for key in convention.output_tokens]
_TOOL_NAME_KEYS = [key for convention in CONVENTIONS for key in convention.tool_name]
_OUTCOME_KEYS = [*_INPUT_TOKEN_KEYS, *(key for convention in CONVENTIONS for key in convention.output_keys)]
_USAGES = [convention.usage for convention in CONVENTIONS if convention.usage]


def _input(span: SpanView) -> Value:
    if span.rules and (said := _last_mapped(span, "user")):
        return said
    kind = span_kind(span)
    return chat.user_text(span) if kind == "LLM" else steps.own_text(span, "input", kind)


def _output(span: SpanView) -> Value:
    if span.rules and (said := _last_mapped(span, "assistant")):
        return said
    kind = span_kind(span)
    return chat.reply_text(span) if kind == "LLM" else steps.own_text(span, "output", kind)


def _last_mapped(span: SpanView, role: str) -> Value:
    """The question or the answer in the `messages` that the config maps."""
    messages = span.mapped("messages") or []
    candidates = reversed(messages) if role == "user" else messages[-1:]
    return next((message["content"] for message in candidates if message["role"] == role), None)


def _recorded(span: SpanView, side: Side) -> Value:
    kind = span_kind(span)
    is_own = kind != "LLM" and not (span.rules and span.mapped(side) is not None)
    return steps.recorded(span, side, kind) if is_own else None


def _only_on(kinds: tuple[str, ...], read: _Field) -> _Field:
    return lambda span: span.once(read) if span_kind(span) in kinds else None


def _name(value: Value) -> str | None:
    """An id or a name as text. MLflow writes them as JSON, and applications as numbers."""
    if type(value) is int:
        return str(value)
    name = unquote(value) if type(value) is str and value[:1] == '"' else value
    return name if type(name) is str and name and name not in NULLS and not is_masked(name) else None


def _session_id(value: Value) -> str | None:
    name = value if type(value) is str and value[:1] != '"' else _name(value)
    return name if name and not is_placeholder_id(name) else None


def session_id(span: SpanView) -> str | None:
    if span.rules and (mapped := span.mapped("session_id")):
        return str(mapped)
    raw = span.raw
    for key in SESSION_KEYS:
        if key in raw and (session := _session_id(decode_value(raw[key]))):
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


def shows_an_outcome(span: SpanView) -> bool:
    """Whether it has a token count or an output: a quick sign that a model was really called."""
    return span.has_any(_OUTCOME_KEYS)


def _tokens(span: SpanView, side: int) -> int | None:
    """Libraries write 0 for both counts of a stream that reported none."""
    count = _recorded_tokens(span, side)
    return None if count == 0 and _recorded_tokens(span, 1 - side) == 0 else count


def _recorded_tokens(span: SpanView, side: int) -> int | None:
    count = span.first(_OUTPUT_TOKEN_KEYS if side else _INPUT_TOKEN_KEYS)
    if count is None:
        count = token_counts(first_found(span, _USAGES))[side]
    if count is None and span_kind(span) == "LLM" and (reply := chat.reply_of(span)):
        count = token_counts(reply.usage)[side]
    return _count(count)


def _count(count: Value) -> int | None:
    if type(count) is str and count.isdecimal() and len(count) < 19:
        return int(count)
    return int(count) if type(count) in (int, float) and 0 <= count < 2**63 else None


def latency_ms(start_ns: int, end_ns: int) -> float | None:
    return (end_ns - start_ns) / 1e6 if 0 < start_ns <= end_ns else None


_OWN: dict[str, _Field] = {
    "name": lambda span: span.message.name,
    "trace_id": lambda span: span.trace_id.hex(),
    "span_id": lambda span: span.span_id.hex(),
    "parent_id": lambda span: span.parent_id.hex() or None,
    "status_code": lambda span: span.status_code,
    "status_message": lambda span: span.message.status.message.decode(errors="replace") or None,
    "latency_ms": lambda span: latency_ms(span.start_ns, span.end_ns),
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
    "input_tokens": lambda span: _tokens(span, 0),
    "output_tokens": lambda span: _tokens(span, 1),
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
"""For each field that only some kinds of span have, those kinds."""

POSSIBLE_VALUES = {"status_code": ("OK", "ERROR", "UNSET"), "finish_reason": chat.FINISH_REASONS}

FIELDS: Mapping[str, _Field] = (
    _OWN | _COMMON | {name: _only_on(kinds, _COMMON[name]) for name, kinds in ONLY_ON.items()}
)
FIELD_NAMES = tuple(FIELDS)
COMMON_FIELDS = tuple(_COMMON)
"""The fields that mean the same whichever library made the span."""

RECORDED = {"input": "recorded_input", "output": "recorded_output"}
"""The fields for the dump that a text was taken from, which a path such as `output.status` also reads."""
READERS: Mapping[str, _Field] = {
    **FIELDS,
    RECORDED["input"]: lambda span: _recorded(span, "input"),
    RECORDED["output"]: lambda span: _recorded(span, "output"),
}


def _as_messages(value: Value) -> Value:
    prompt = read_prompt(parse_if_json(value))
    messages = [read_message(raw) for raw in prompt.messages] if prompt else []
    return chat.in_openai_style(messages) if all(message.role for message in messages) else None


def _as_tool_calls(value: Value) -> Value:
    if type(calls := parse_if_json(value)) not in (list, dict):
        return None
    message = read_message({"role": "assistant", "tool_calls": listed(calls)})
    return None if message.has_unread_calls or message.withheld else chat.calls_of(message)


def _as_documents(value: Value) -> Value:
    found = parse_if_json(value)
    return read_documents([found] if type(found) is str else found)


CONVERTERS: Mapping[str, Callable[[Value], Value]] = {
    **dict.fromkeys(("input", "output"), lambda value: None if is_masked(value) else as_text(value)),
    **dict.fromkeys(("model", "tool_name"), _name),
    **dict.fromkeys(("input_tokens", "output_tokens"), _count),
    "span_kind": lambda value: (_name(value) or "").upper() or None,
    "session_id": _session_id,
    "messages": _as_messages,
    "tool_calls": _as_tool_calls,
    "tools": lambda value: read_tools(listed(parse_if_json(value))),
    "documents": _as_documents,
    "finish_reason": lambda value: chat.as_finish_reason(next(iter(listed(value)), None)),
    "refusal": lambda value: {"true": True, "false": False}.get(str(value).lower()),
}
"""For each common field, how a value that the config's `fields` points to becomes one of its type."""
