"""Says why a field has no value, in fixed sentences that hold nothing of the span."""

from spanscore.spans import chat
from spanscore.spans.conventions import CONVENTIONS
from spanscore.spans.fields import COMMON_FIELDS, ONLY_ON
from spanscore.spans.kinds import span_kind
from spanscore.spans.messages import REDACTION_MARKS, ChatMessage
from spanscore.spans.view import SpanView

_CONTENT = ("input", "output", "messages", "tool_calls", "tools", "documents")
_JSON_KEYS = [key for convention in CONVENTIONS for key in convention.json_keys]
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
    if field not in _CONTENT:
        return _dropped(span)
    if kind == "LLM" and (reason := _no_text(span, field)):
        return reason
    advice = next((advice for mark, advice in _ADVICE if span.mentions(mark)), None)
    if any(map(span.mentions, REDACTION_MARKS)):
        return f"the content was redacted: {advice}" if advice else "the content was redacted"
    return _dropped(span) or _cut(span) or _never_recorded(span, field, advice if kind else None)


def _no_text(span: SpanView, field: str) -> str | None:
    """The reasons that no setting would change."""
    if field == "input" and (prompt := chat.prompt_of(span)) and not span.dropped_attributes:
        message = prompt.last_user_message()
        if message and not message.withheld and (message.has_media or chat.reply_text(span)):
            return "the user's last message has no text"
        if message is None and not prompt.lost_start and not prompt.lost_end:
            return "the chat has no message from the user"
    if field == "output" and (reply := chat.reply_of(span)) and not reply.message.withheld:
        return _no_reply_text(span, reply.message)
    return None


def _no_reply_text(span: SpanView, message: ChatMessage) -> str | None:
    if message.calls:
        return "the reply has only tool calls; see tool_calls"
    if chat.refusal(span):
        return "the reply is a refusal whose text was not recorded"
    is_whole = span.status_code != "ERROR" and not span.dropped_attributes and chat.captures_text(span)
    return "the reply has no text" if is_whole else None


def _dropped(span: SpanView) -> str | None:
    if span.dropped_attributes:
        return "the SDK dropped attributes: raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT in the application"
    if span.message.dropped_events_count:
        return "the SDK dropped events: raise OTEL_SPAN_EVENT_COUNT_LIMIT in the application"
    return None


def _cut(span: SpanView) -> str | None:
    if any(type(text := span.parsed(key)) is str and text.startswith(('{"', "[{")) for key in _JSON_KEYS):
        return "its JSON was cut short: raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT in the application"
    return None


def _never_recorded(span: SpanView, field: str, advice: str | None) -> str:
    if advice is None:
        return "no known LLM instrumentation recorded it on this span"
    if field == "output" and span.status_code == "ERROR":
        return "the span failed, and has no output"
    if field == "tools":
        return f"no tools were offered, or they were not captured: {advice}"
    return f"the content was not captured: {advice}"
