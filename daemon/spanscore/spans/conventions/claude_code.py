"""Claude Code and the Claude Agent SDK. A model call holds only the messages that are new since the last."""

import re

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.envelopes import Prompt, Reply
from spanscore.spans.messages import pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

_OUTPUT, _CONTEXT = "response.model_output", "new_context"
_HEADING = re.compile(r"(?:\A|\n\n---\n\n)\[(USER|TOOL)[A-Z ]*(?:: [^\]\n]*)?\]\n")
_MAIN_SOURCES = ("repl_main_thread", "sdk", "main", "agent")


def is_housekeeping(call: SpanView) -> bool:
    """Whether the call is for a title, a summary or the like, and so no part of the conversation."""
    source = call.attribute("query_source") if "llm_request.context" in call.raw else None
    return type(source) is str and not source.startswith(_MAIN_SOURCES)


def _whole(span: SpanView, key: str) -> Value:
    return span.attribute(key) if key in span.raw and not span.attribute(f"{key}_truncated") else None


def _sections(span: SpanView, key: str) -> list[Value]:
    pieces = _HEADING.split(text)[1:] if type(text := _whole(span, key)) is str else []
    return [{"role": role, "content": text} for role, text in zip(pieces[::2], pieces[1::2], strict=True)]


def _prompt(span: SpanView) -> Prompt | None:
    return Prompt(messages, lost_start=True) if (messages := _sections(span, _CONTEXT)) else None


def _reply(span: SpanView) -> Reply | None:
    if _OUTPUT not in span.raw and "response.has_tool_call" not in span.raw:
        return None
    message = read_message([_whole(span, _OUTPUT)] if _OUTPUT in span.raw else [], "assistant")
    has_calls = span.attribute("response.has_tool_call")
    message.finish_reason = "tool_calls" if has_calls else span.attribute("stop_reason")
    return Reply(message, is_bare=has_calls is None)


def _usage(span: SpanView) -> Value:
    is_call = "input_tokens" in span.raw and (_OUTPUT in span.raw or span.mentions("llm_request"))
    return {key: span.attribute(key) for key in ("input_tokens", "output_tokens")} if is_call else None


def _own_input(span: SpanView) -> Value:
    if "tool_input" in span.raw:
        return pick(next(iter(_sections(span, "tool_input")), None), "content")
    return span.attribute("user_prompt")


def _own_output(span: SpanView) -> Value:
    if "tool_name" not in span.raw:
        return None
    events = [pick(event["attributes"], "output", "content") for event in span.events("tool.output")]
    return next(filter(None, events + [section["content"] for section in _sections(span, _CONTEXT)]), None)


CLAUDE_CODE = Convention(
    capture_advice={
        "claude_code.": "set OTEL_LOG_USER_PROMPTS=1 in Claude Code, and turn on its detailed tracing"
    },
    names={
        r"claude_code\.interaction": "AGENT",
        r"claude_code\.llm_request": "LLM",
        r"claude_code\.tool": "TOOL",
    },
    llm_keys=(_OUTPUT,),
    tool_name=("tool_name",),
    prompt=_prompt,
    reply=_reply,
    usage=_usage,
    own_input=_own_input,
    own_output=_own_output,
)
