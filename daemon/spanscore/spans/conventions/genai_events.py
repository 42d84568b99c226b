"""The GenAI convention before 1.37, with one span event for each message, as Strands and others write it."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.envelopes import Prompt, Reply, one_reply, recorded_prompt, recorded_reply
from spanscore.spans.messages import ChatMessage, parts_or_text, pick, read_message, result_text
from spanscore.spans.subject import Value
from spanscore.spans.values import parse_if_json
from spanscore.spans.view import SpanView

MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
CHOICE_EVENT = "gen_ai.choice"
BODY_KEY = "event.body"
_BLOCK_KEYS = (
    "text",
    "toolUse",
    "toolResult",
    "image",
    "document",
    "video",
    "reasoningContent",
    "cachePoint",
    "json",
)


def event_bodies(span: SpanView, *names: str) -> list[tuple[str, dict[str, Value]]]:
    """The names and bodies of these events. Some libraries put the whole body in one attribute."""
    if not span.message.events:
        return []
    return [(event["name"], _body(event["attributes"])) for event in span.events(*names)]


def _body(attributes: dict[str, Value]) -> dict[str, Value]:
    body = parse_if_json(pick(attributes, "gen_ai.event.content", BODY_KEY))
    return attributes | body if type(body) is dict else attributes


def _blocks_or_text(content: Value) -> Value:
    if type(content) is str and content.startswith("["):
        blocks = parse_if_json(content)
        if type(blocks) is list and all(pick(block, *_BLOCK_KEYS) is not None for block in blocks):
            return blocks
        if type(blocks) is str and content.startswith(tuple(f'[{{"{key}"' for key in _BLOCK_KEYS)):
            return [None]  # Cut by a length limit, which is as good as withheld.
    return parts_or_text(content)


def _as_message(role: str, body: dict[str, Value]) -> Value:
    body = body["message"] if type(body.get("message")) is dict else body
    content, calls = _blocks_or_text(body.get("content")), parse_if_json(body.get("tool_calls"))
    return {"role": role, "content": content, "tool_calls": calls, "id": pick(body, "id", "tool_call_id")}


def _prompt(span: SpanView) -> Prompt | None:
    if not (events := event_bodies(span, *MESSAGE_EVENTS)):
        return recorded_prompt(whole_side(span, "prompt"))
    prompt = Prompt([_as_message(MESSAGE_EVENTS[name], body) for name, body in events])
    if span.message.dropped_events_count:  # The answer comes last: if it is there, the oldest were dropped.
        prompt.lost_start, prompt.lost_end = True, not event_bodies(span, CHOICE_EVENT)
    return prompt


def _reply(span: SpanView) -> Reply | None:
    if not (choices := event_bodies(span, CHOICE_EVENT)):
        return recorded_reply(whole_side(span, "completion"))
    first = min(map(_index, choices))
    message = one_reply([_choice(choice[1]) for choice in choices if _index(choice) == first])
    return Reply(message) if message else None


def _index(event: tuple[str, dict[str, Value]]) -> int:
    return index if type(index := event[1].get("index")) is int else 0


def _choice(choice: dict[str, Value]) -> ChatMessage:
    body = parse_if_json(choice.get("message"))
    if pick(body, "role") != "assistant" and not _is_message_body(body):
        body = {"content": pick(choice, "message", "message.content", "content")}
    message = read_message(_as_message("assistant", {"tool_calls": choice.get("tool_calls")} | body))
    message.finish_reason = choice.get("finish_reason")
    return message


def _is_message_body(body: Value) -> bool:
    return type(body) is dict and body.keys() <= {"content", "tool_calls"}


def whole_side(span: SpanView, side: str) -> Value:
    """Up to 1.27 a single attribute, on the span or on an event, held each side of the call."""
    key = f"gen_ai.{side}"
    events = (
        event_bodies(span, f"gen_ai.content.{side}") if span.message.events and span.mentions(key) else ()
    )
    return events[0][1].get(key) if events else span.attribute(key)


def _is_tool(span: SpanView) -> bool:
    return bool(span.attribute("gen_ai.operation.name") == "execute_tool")


def _own_input(span: SpanView) -> Value:
    if not event_bodies(span, *MESSAGE_EVENTS):
        return whole_side(span, "prompt")
    if _is_tool(span):
        return next((body.get("content") for _, body in event_bodies(span, "gen_ai.tool.message")), None)
    prompt = _prompt(span)
    return None if prompt is None or prompt.lost_end else prompt.messages


def _own_output(span: SpanView) -> Value:
    if not (choices := event_bodies(span, CHOICE_EVENT)):
        return whole_side(span, "completion")
    if _is_tool(span):
        result = _blocks_or_text(choices[0][1].get("message"))
        return None if result == [None] else result_text(result)
    reply = _reply(span)
    return None if reply is None or reply.message.withheld else reply.message.text


GENAI_EVENTS = Convention(
    capture_advice={
        "strands-agents": "take gen_ai_unredacted_attributes= out of OTEL_SEMCONV_STABILITY_OPT_IN"
    },
    input_keys=("gen_ai.prompt",),
    output_keys=("gen_ai.completion",),
    prompt=_prompt,
    reply=_reply,
    own_input=_own_input,
    own_output=_own_output,
)
