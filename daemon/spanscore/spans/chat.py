"""The common fields of a model call that hold what was said."""

from spanscore.spans.conventions import CONVENTIONS, first_found
from spanscore.spans.conventions.openinference import KIND_KEY, OPENINFERENCE
from spanscore.spans.envelopes import Prompt, Reply
from spanscore.spans.listings import read_tools, tools_in
from spanscore.spans.messages import ChatMessage, ToolRequest, pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, parse_if_json
from spanscore.spans.view import SpanView

# Applications copy `input.value` and `output.value` onto other libraries' spans, where they count least.
_ORDERS = (sorted(CONVENTIONS, key=lambda convention: convention is OPENINFERENCE), CONVENTIONS)
_PROMPTS = [[(each.quick_input, each.prompt) for each in order if each.prompt] for order in _ORDERS]
_REPLIES = [[(each.quick_output, each.reply) for each in order if each.reply] for order in _ORDERS]
_TOOLS = [convention.tools for convention in CONVENTIONS]
_REQUESTS = [convention.request for convention in CONVENTIONS]
_FINISH_KEYS = [key for convention in CONVENTIONS for key in convention.finish_reason]
_FINISH_SPELLINGS = {
    "stop": "stop end_turn stop_sequence completed complete eos eos_token finish",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "tool_calls": "tool_calls tool_call tool_use function_call",
    "content_filter": (
        "content_filter content_filtered refusal safety recitation blocklist prohibited_content spii "
        "guardrail_intervened"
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


def reply_text(span: SpanView) -> str | None:
    for quick, read in _REPLIES[KIND_KEY in span.raw]:
        if quick and (text := quick(span)):
            return text
        if reply := span.once(read):
            if reply.message.withheld:
                return None
            return reply.message.text or _empty_answer(span, reply.message)
    return None


def _empty_answer(span: SpanView, message: ChatMessage) -> str | None:
    """An empty text is the model's answer, unless it only fills the place of one."""
    is_answer = message.text == "" and not message.calls and finish_reason(span) in (None, "stop", "length")
    return "" if is_answer and span.status_code != "ERROR" else None


def tool_calls(span: SpanView) -> list[dict[str, Value]] | None:
    reply = reply_of(span)
    if reply is None:
        return [] if span.status_code == "ERROR" and not span.dropped_attributes else None
    message = reply.message
    if message.calls:
        if reply.lost_calls or message.withheld:
            return None
        return [{"name": call.name, "arguments": parse_if_json(call.arguments)} for call in message.calls]
    if not reply.lost_calls and not message.withheld and (message.text is not None or captures_text(span)):
        return []
    # Without the whole answer, only the finish reason can vouch that there were no calls.
    return None if _stated_reason(span) in (None, "tool_calls", "other") else []


def captures_text(span: SpanView) -> bool:
    """If so, a reply that is recorded with no text had none."""
    return user_text(span) is not None


def tools(span: SpanView) -> list[dict[str, Value]] | None:
    return read_tools(first_found(span, _TOOLS) or tools_in(request_of(span)))


def finish_reason(span: SpanView) -> str | None:
    reason = _stated_reason(span)
    if reason is None and span.status_code == "ERROR":
        return "error"
    # Gemini and OpenAI's Responses API have no reason of their own for tool calls.
    calls_tools = reason in (None, "stop") and (reply := reply_of(span)) is not None and reply.message.calls
    return "tool_calls" if calls_tools else reason


def _stated_reason(span: SpanView) -> str | None:
    stated = parse_if_json(span.first(_FINISH_KEYS))
    if type(stated) is list:
        stated = next(iter(stated), None)
    if not stated and (reply := reply_of(span)):
        stated = reply.message.finish_reason
    if type(stated) is not str or not stated:
        return None
    return _REASON_BY_WORD.get(stated.lower().rpartition(".")[2].replace("-", "_"), "other")


def refusal(span: SpanView) -> bool | None:
    reply, reason = reply_of(span), _stated_reason(span)
    if reason == "content_filter" or (reply and reply.message.refusal):
        return True
    return False if reason or (reply and not reply.message.withheld) else None


def messages(span: SpanView) -> list[dict[str, Value]] | None:
    """The whole chat or nothing, since a part of it would pass for the whole."""
    prompt, reply = prompt_of(span), reply_of(span)
    if prompt is None or prompt.lost_start or prompt.lost_end:
        return None
    if (reply is None or tool_calls(span) is None) and span.status_code != "ERROR":
        return None
    chat = [read_message(raw, "user") for raw in prompt.messages]
    if prompt.instructions:
        system = read_message(
            {"role": "system", "content": pick(prompt.instructions, "parts") or prompt.instructions}
        )
        chat = chat if chat[:1] == [system] else [system, *chat]
    if reply and (reply.message.calls or reply.message.withheld or reply_text(span) is not None):
        chat.append(reply.message)
    if any(message.withheld for message in chat) or not any(m.text or m.has_media for m in chat):
        return None
    return [entry for message in chat for entry in _in_openai_style(message)]


def _in_openai_style(message: ChatMessage) -> list[dict[str, Value]]:
    entries: list[dict[str, Value]] = [
        {
            "role": "tool",
            "content": result.text or "",
            **({"tool_call_id": result.call_id} if result.call_id else {}),
        }
        for result in message.results
    ]
    if message.text or message.calls or not entries:
        entries.append({"role": message.role, "content": message.text or ""})
    if message.calls:
        entries[-1]["tool_calls"] = list(map(_openai_call, message.calls))
    return entries


def _openai_call(call: ToolRequest) -> dict[str, Value]:
    function = {"name": call.name, "arguments": as_text(call.arguments) or "{}"}
    return {"id": call.id, "type": "function", "function": function}
