"""The common fields of a model call that hold what was said."""

from spanscore.spans.conventions import CONVENTIONS, first_found
from spanscore.spans.conventions.openinference import KIND_KEY, OPENINFERENCE
from spanscore.spans.envelopes import Prompt, Reply
from spanscore.spans.listings import read_tools, tools_in
from spanscore.spans.messages import ChatMessage, ToolRequest, pick, read_message
from spanscore.spans.placeholders import NULLS
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, parse_if_json
from spanscore.spans.view import SpanView

# Two orders of conventions, indexed by whether a span has OpenInference's kind. Where it has none,
# OpenInference comes last: applications copy `input.value` and `output.value` onto other libraries' spans.
_ORDERS = (sorted(CONVENTIONS, key=lambda convention: convention is OPENINFERENCE), CONVENTIONS)
_PROMPTS = [[(each.quick_input, each.prompt) for each in order if each.prompt] for order in _ORDERS]
_REPLIES = [[(each.quick_output, each.reply) for each in order if each.reply] for order in _ORDERS]
_TOOLS = [convention.tools for convention in CONVENTIONS if convention.tools]
_REQUESTS = [convention.request for convention in CONVENTIONS if convention.request]
_CALL_KEYS = [key for convention in CONVENTIONS for key in convention.call_keys]
_FINISH_KEYS = [key for convention in CONVENTIONS for key in convention.finish_reason]
_FINISH_SPELLINGS = {
    "stop": "stop end_turn stop_sequence completed complete eos eos_token finish",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "tool_calls": "tool_calls tool_call tool_use function_call function_calls tool_execution",
    "content_filter": (
        "content_filter content_filtered refusal safety recitation blocklist prohibited_content spii "
        "guardrail_intervened blocked"
    ),
    "error": "error failed malformed_function_call",
}
_REASON_BY_WORD = {word: reason for reason, words in _FINISH_SPELLINGS.items() for word in words.split()}
FINISH_REASONS = (*_FINISH_SPELLINGS, "other")


def prompt_of(span: SpanView) -> Prompt | None:
    return next(filter(None, (span.once(read) for _, read in _PROMPTS[KIND_KEY in span.raw])), None)


def reply_of(span: SpanView) -> Reply | None:
    return next(filter(None, (span.once(read) for _, read in _REPLIES[KIND_KEY in span.raw])), None)


def request_of(span: SpanView) -> Value:
    return first_found(span, _REQUESTS)


def user_text(span: SpanView) -> str | None:
    for quick, read in _PROMPTS[KIND_KEY in span.raw]:
        if quick and (text := quick(span)):
            return text
        if prompt := span.once(read):
            message = prompt.last_user_message()
            return None if message is None or message.withheld else message.text
    return None


def _text_or_reply(span: SpanView) -> str | Reply | None:
    """The reply's text if a convention's `quick_output` finds it, and otherwise the whole reply."""
    for quick, read in _REPLIES[KIND_KEY in span.raw]:
        if found := (quick and quick(span)) or span.once(read):
            return found
    return None


def reply_text(span: SpanView) -> str | None:
    if not isinstance(found := _text_or_reply(span), Reply):
        return found
    text = None if found.message.withheld else found.message.text
    return text if text and text not in NULLS else _empty_answer(span, found.message, text)


def answer_text(span: SpanView) -> str | None:
    """The reply's text, unless it only leads up to a tool call."""
    if not span.has_any(_CALL_KEYS) and type(found := _text_or_reply(span)) is str:
        return None if _reason_on_span(span) == "tool_calls" else found
    text = reply_text(span)
    return None if text is None or finish_reason(span) == "tool_calls" else text


def _empty_answer(span: SpanView, message: ChatMessage, text: str | None) -> str | None:
    """An empty text, or a word such as None, counts as the answer only if the call ended normally."""
    reasons = (None, "stop", "length") if text in ("", "null") else ("stop",)
    is_answer = text is not None and not message.calls and finish_reason(span) in reasons
    return text if is_answer and not has_failed(span) else None


def has_failed(span: SpanView) -> bool:
    """Some libraries record a call's exception and yet mark it OK."""
    if span.status_code == "ERROR" or "error.type" in span.raw:
        return True
    if not span.message.events or not span.events("exception"):
        return False
    return not ((reply := reply_of(span)) and (reply.message.text or reply.message.calls))


def tool_calls(span: SpanView) -> list[dict[str, Value]] | None:
    reply = reply_of(span)
    if reply is None:
        return [] if has_failed(span) and not span.dropped_attributes else None
    message = reply.message
    is_whole = not message.has_unread_calls and not message.withheld
    if message.calls:
        has_names_only = all(call.arguments is None for call in message.calls) and _hides_prompt(span)
        return calls_of(message) if is_whole and not has_names_only else None
    reason = _stated_reason(span)
    if reason == "tool_calls":
        return [] if message.has_hosted_calls and is_whole else None
    if is_whole and not reply.is_bare and (message.text or message.refusal or has_failed(span)):
        return []
    # Without the whole message, only the finish reason can show that there were no calls.
    return (
        None
        if reason in (None, "other") or (message.has_unread_calls and not span.dropped_attributes)
        else []
    )


def calls_of(message: ChatMessage) -> list[dict[str, Value]]:
    return [{"name": call.name, "arguments": parse_if_json(call.arguments)} for call in message.calls]


def _hides_prompt(span: SpanView) -> bool:
    return prompt_of(span) is not None and user_text(span) is None


def tools(span: SpanView) -> list[dict[str, Value]] | None:
    return read_tools(first_found(span, _TOOLS) or tools_in(request_of(span)))


def finish_reason(span: SpanView) -> str | None:
    reason = _stated_reason(span)
    if reason is None and has_failed(span):
        return "error"
    if reason not in (None, "stop", "tool_calls") or (reply := reply_of(span)) is None:
        return reason
    if reply.message.calls:  # Gemini and OpenAI's Responses API have no reason of their own for tool calls.
        return "tool_calls"
    return "stop" if reply.message.has_hosted_calls and reply.message.text else reason


def _stated_reason(span: SpanView) -> str | None:
    return _reason_on_span(span) or as_finish_reason(
        (reply := reply_of(span)) and reply.message.finish_reason
    )


def _reason_on_span(span: SpanView) -> str | None:
    stated = span.first(_FINISH_KEYS)
    if type(stated) is str and stated.startswith(("[", '"')):
        stated = parse_if_json(stated)
    return as_finish_reason(next(filter(None, stated), None) if type(stated) is list else stated)


def as_finish_reason(stated: Value) -> str | None:
    if not isinstance(stated, str) or not stated or stated in NULLS:
        return None
    return _REASON_BY_WORD.get(stated.strip("[]").lower().rpartition(".")[2].replace("-", "_"), "other")


def refusal(span: SpanView) -> bool | None:
    reply, reason = reply_of(span), _stated_reason(span)
    if reason == "content_filter" or (reply and reply.message.refusal):
        return True
    return False if reason or (reply and not reply.message.withheld) else None


def messages(span: SpanView) -> list[dict[str, Value]] | None:
    """The whole chat or nothing, since a part of it would pass for the whole."""
    prompt, reply = prompt_of(span), reply_of(span)
    if prompt is None or prompt.lost_start or prompt.lost_end or not prompt.has_roles:
        return None
    has_reply = reply and (tool_calls(span) is not None or (reply.is_bare and reply_text(span) is not None))
    if not has_reply and not has_failed(span):
        return None
    chat = [read_message(raw, "user") for raw in prompt.messages]
    if prompt.instructions:
        system = read_message(
            {"role": "system", "content": pick(prompt.instructions, "parts") or prompt.instructions}
        )
        chat = chat if chat[:1] == [system] else [system, *chat]
    if reply and (reply.message.calls or reply.message.withheld or reply_text(span) is not None):
        chat.append(reply.message)
    return in_openai_style(chat)


def in_openai_style(chat: list[ChatMessage]) -> list[dict[str, Value]] | None:
    if any(message.withheld for message in chat) or not any(m.text or m.has_media for m in chat):
        return None
    return [each for message in chat for each in _openai_messages(message)]


def _openai_messages(message: ChatMessage) -> list[dict[str, Value]]:
    messages: list[dict[str, Value]] = [
        {
            "role": "tool",
            "content": result.text or "",
            **({"tool_call_id": result.call_id} if result.call_id else {}),
        }
        for result in message.results
    ]
    if message.text or message.calls or not messages:
        messages.append({"role": message.role, "content": message.text or ""})
    if message.calls:
        messages[-1]["tool_calls"] = list(map(_openai_call, message.calls))
    return messages


def _openai_call(call: ToolRequest) -> dict[str, Value]:
    function = {"name": call.name, "arguments": as_text(call.arguments) or "{}"}
    return {"id": call.id, "type": "function", "function": function}
