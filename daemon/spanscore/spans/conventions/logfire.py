"""Logfire's own attributes, on the spans of model clients, OpenAI's Agents SDK and early Pydantic AI."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.conventions.genai_events import CHOICE_EVENT
from spanscore.spans.envelopes import Prompt, Reply, read_prompt, read_reply
from spanscore.spans.messages import listed, pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

_SCHEMA = "logfire.json_schema"
_TOOL_SPAN = "Function: {name}"


def _own(span: SpanView, key: str) -> Value:
    """Only on Logfire's spans, since its keys are words that any application might use."""
    return span.parsed(key) if key in span.raw and _SCHEMA in span.raw else None


def _sides(span: SpanView) -> tuple[list[Value], list[Value]]:
    """One list has the prompt and then the reply, as a choice or as the assistant's closing messages."""
    events = listed(_own(span, "events"))
    if choices := [event for event in events if pick(event, "event.name") == CHOICE_EVENT]:
        return [event for event in events if pick(event, "event.name") != CHOICE_EVENT], choices[:1]
    end = len(events)
    while end and pick(events[end - 1], "role") == "assistant":
        end -= 1
    return events[:end], events[end:]


def _prompt(span: SpanView) -> Prompt | None:
    return read_prompt(_sides(span)[0] or _own(span, "request_data")) if _SCHEMA in span.raw else None


def _reply(span: SpanView) -> Reply | None:
    if _SCHEMA not in span.raw:
        return None
    response = _own(span, "response_data") or _own(span, "response")
    if (streamed := pick(response, "combined_chunk_content")) is not None:
        return Reply(read_message(streamed, "assistant"), is_bare=True)
    return read_reply(response) or read_reply(_sides(span)[1])


def _of_a_tool(span: SpanView, key: str) -> Value:
    return span.attribute(key) if key in span.raw and span.message.name == _TOOL_SPAN else None


LOGFIRE = Convention(
    input_keys=("request_data", "raw_input"),
    output_keys=("response_data",),
    names={
        r"(?:Responses API|Chat [Cc]ompletion|Completion|Message) with \{.*": "LLM",
        r"streaming response from \{.*": "LLM",
        r"Agent run: \{.*": "AGENT",
        r"Function: \{name\}": "TOOL",
        r"Guardrail \{.*": "GUARDRAIL",
    },
    tool_name=("name",),
    prompt=_prompt,
    reply=_reply,
    request=lambda span: _own(span, "request_data"),
    own_input=lambda span: _of_a_tool(span, "input"),
    own_output=lambda span: _of_a_tool(span, "output"),
)
