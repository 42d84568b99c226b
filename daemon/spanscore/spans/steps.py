"""The common fields of the spans around model calls: agents, chains, tools and retrievers."""

from spanscore.spans.conventions import CONVENTIONS, first_found
from spanscore.spans.envelopes import Prompt, read_reply
from spanscore.spans.listings import read_documents
from spanscore.spans.messages import is_redacted, listed, pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, parse_if_json
from spanscore.spans.view import SpanView

_INPUTS = [convention.own_input for convention in CONVENTIONS]
_OUTPUTS = [convention.own_output for convention in CONVENTIONS]
_DOCUMENTS = [convention.documents for convention in CONVENTIONS]
_TALKERS = ("AGENT", "CHAIN", "UNKNOWN", None)
"""The kinds whose input and output, if they are a chat, stand for its last words."""


def own_input(span: SpanView, kind: str | None) -> Value:
    value = first_found(span, _INPUTS)
    if (parsed := _parsed_if_wrapped(value)) is not None:
        if type(parsed) is dict and parsed.keys() == {"args", "kwargs"}:
            value = parsed = _arguments(parsed, kind)
        if kind in _TALKERS and (message := Prompt(_chat_in(parsed)).last_user_message()):
            return None if message.withheld else message.text
    return None if is_redacted(value) else as_text(value)


def own_output(span: SpanView, kind: str | None) -> Value:
    value = first_found(span, _OUTPUTS)
    if (parsed := _parsed_if_wrapped(value)) is not None:
        if kind == "TOOL" and pick(parsed, "type") in ("tool", "constructor"):  # LangChain's ToolMessage.
            value = next((result.text for result in read_message(parsed).results), value)
        elif kind in _TALKERS and (reply := read_reply(_chat_in(parsed)[-1:] or parsed)):
            value = None if reply.message.withheld else reply.message.text or value
    return None if is_redacted(value) else as_text(value)


def documents(span: SpanView) -> list[dict[str, Value]] | None:
    return read_documents(first_found(span, _DOCUMENTS))


def _parsed_if_wrapped(value: Value) -> Value:
    if type(value) is str:
        return parse_if_json(value) if value.startswith(("{", "[")) else None
    return value


def _arguments(call: dict[str, Value], kind: str | None) -> Value:
    """What a decorated function was called with. A tool's one argument keeps its name, as in a tool call."""
    positional, named = call["args"], call["kwargs"]
    if type(positional) is not list or type(named) is not dict or (positional and named):
        return call
    values = positional or list(named.values())
    if len(values) == 1 and (positional or (kind != "TOOL" and type(values[0]) is str)):
        return values[0]
    return positional or named


def _chat_in(value: Value) -> list[Value]:
    chat = listed(pick(value, "messages")) if type(value) is dict else value
    return chat if type(chat) is list and all(map(_is_message, chat[-1:])) else []


def _is_message(raw: Value) -> bool:
    if type(raw) is dict and "role" in raw and raw.keys().isdisjoint(("content", "parts", "tool_calls")):
        return False  # A record about someone whose role is "user".
    return read_message(raw).role in ("system", "user", "assistant", "tool")
