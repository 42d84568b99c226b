"""Says why a field has no value, in fixed sentences that hold nothing of the span."""

from spanscore.spans import chat, steps
from spanscore.spans.conventions import CONVENTIONS
from spanscore.spans.dumps import read_dump
from spanscore.spans.evidence import Unread, is_prose, words_in
from spanscore.spans.fields import COMMON_FIELDS, ONLY_ON, SESSION_KEYS
from spanscore.spans.kinds import span_kind
from spanscore.spans.leaves import Side
from spanscore.spans.messages import ChatMessage
from spanscore.spans.placeholders import holds_mask
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

WRONG_PATH = "the field has a value, but the rest of the path finds nothing in it"
MAP_IT = "say where the text is under `fields`"

_SIDES: dict[str, tuple[Side, ...]] = {
    **dict.fromkeys(("output", "tool_calls", "documents"), ("output",)),
    "input": ("input",),
    "messages": ("input", "output"),
    "tools": (),
}
"""The fields that hold content, and the sides of the span that they are read from."""
_CONTENT_KEYS = {
    "input": tuple(key for convention in CONVENTIONS for key in convention.input_keys),
    "output": tuple(key for convention in CONVENTIONS for key in convention.output_keys),
}
_LABELS = ("role", "type", "finish_reason", ".id", "score")
# The longest mark is the most particular: many libraries write `gen_ai.`.
_ADVICE = sorted(
    (pair for convention in CONVENTIONS for pair in convention.capture_advice.items()),
    key=lambda pair: -len(pair[0]),
)


def why_missing(span: SpanView, field: str) -> str | None:
    if field not in COMMON_FIELDS:
        return _dropped(span) if field.startswith("attributes") else None
    kind = span_kind(span)
    if field in ONLY_ON and kind not in ONLY_ON[field]:
        return f"only {' and '.join(ONLY_ON[field])} spans have it"
    if field == "session_id" and span.first(SESSION_KEYS) is not None:
        return "its id is a placeholder or a mask, which strangers would share"
    if field not in _SIDES:
        return _dropped(span)
    if reason := _of_a_call(span, field) if kind == "LLM" else _of_a_dump(span, field, kind):
        return reason
    advice = next((advice for mark, advice in _ADVICE if span.mentions(mark)), None)
    content = [value for side in _SIDES[field] for value in _content(span, side)]
    if any(map(holds_mask, content or [*span.attributes_under("").values(), span.events()])):
        return f"the content was redacted: {advice}" if advice else "the content was redacted"
    return _dropped(span) or _unreadable(span, field, content) or _unrecorded(span, field, kind and advice)


def _of_a_call(span: SpanView, field: str) -> str | None:
    """Reasons that lie in the call itself, and not in how it was captured."""
    prompt, reply = chat.prompt_of(span), chat.reply_of(span)
    if field in ("input", "messages") and prompt and not _dropped(span):
        message = prompt.last_user_message()
        if not prompt.has_roles:
            return "the library recorded the chat without its roles"
        if prompt.lost_start and not (field == "input" and message):
            return "the library recorded only the newest messages"
        if (
            field == "input"
            and message
            and not message.withheld
            and (message.has_media or chat.reply_text(span))
        ):
            return "the user's last message has no text"
        if field == "input" and message is None:
            return "the chat has no message from the user"
    if reply is None or reply.message.withheld:
        return None
    if field == "output":
        return _no_reply_text(span, reply.message)
    if field == "tool_calls" and not _dropped(span) and (reply.message.text or chat.user_text(span)):
        return "the span does not say which tools the reply called, if any"
    return None


def _no_reply_text(span: SpanView, message: ChatMessage) -> str | None:
    if message.calls or chat.finish_reason(span) == "tool_calls":
        return "the reply has only tool calls; see tool_calls"
    if chat.refusal(span):
        return "the reply is a refusal whose text was not recorded"
    if message.has_thoughts and not span.dropped_attributes:
        return "the reply has only thinking"
    is_whole = not chat.has_failed(span) and not span.dropped_attributes and chat.user_text(span) is not None
    return "the reply has no text" if is_whole else None


def _of_a_dump(span: SpanView, field: str, kind: str | None) -> str | None:
    if field not in ("input", "output") or kind not in steps.TALKERS:
        return None
    side = _SIDES[field][0]
    value = steps.recorded(span, side, kind)
    if (
        value is None
        or not isinstance(unread := words_in(value, side, None), Unread)
        or unread is Unread.MASKED
    ):
        return None
    if unread is Unread.PENDING:
        return str(unread.value)
    return f"{unread.value}; a task with `scope: trace` can find the text by the trace's model calls"


def _content(span: SpanView, side: Side) -> list[Value]:
    keys = _CONTENT_KEYS[side]
    return [span.attribute(key) for key in span.raw if key.startswith(keys) and not key.endswith(_LABELS)]


def _dropped(span: SpanView) -> str | None:
    if span.dropped_attributes:
        return "the SDK dropped attributes: raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT in the application"
    if span.message.dropped_events_count:
        return "the SDK dropped events: raise OTEL_SPAN_EVENT_COUNT_LIMIT in the application"
    return None


def _unreadable(span: SpanView, field: str, content: list[Value]) -> str | None:
    if any((dump := read_dump(value)) and dump.is_cut for value in content):
        return "its JSON was cut short: raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT in the application"
    prompt, reply = chat.prompt_of(span), chat.reply_of(span)
    message = (prompt and prompt.last_user_message()) if field == "input" else reply and reply.message
    is_blank = (message and message.withheld) or (field in ("output", "messages") and chat.has_failed(span))
    has_some = any(value not in ("", "{}", "[]", None) for value in content)
    if field == "messages" and has_some and not (prompt and reply):
        return "the span holds only a part of the chat"
    return f"the content is in a form that is not known: {MAP_IT}" if has_some and not is_blank else None


def _unrecorded(span: SpanView, field: str, advice: str | None) -> str:
    if chat.has_failed(span) and (field == "output" or not chat.prompt_of(span)):
        return f"the span failed, and has no {field}"
    if advice is None:
        return f"no known LLM instrumentation recorded it on this span; if another did, {MAP_IT}"
    if field == "tools":
        return f"no tools were offered, or they were not captured: {advice}"
    if _has_unknown_text(span):
        return f"no known attribute holds it: if another does, {MAP_IT}; if none does, {advice}"
    return f"the content was not captured: {advice}"


def _has_unknown_text(span: SpanView) -> bool:
    known = (*_CONTENT_KEYS["input"], *_CONTENT_KEYS["output"], "gen_ai.", "llm.", "logfire.", "code.")
    return any(is_prose(str(span.attribute(key))) for key in span.raw if not key.startswith(known))
