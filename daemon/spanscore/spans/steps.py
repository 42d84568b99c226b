"""The common fields of the spans around model calls: agents, chains, tools and retrievers."""

from spanscore.spans.conventions import CONVENTIONS, first_found
from spanscore.spans.conventions.openinference import OPENINFERENCE
from spanscore.spans.conventions.openllmetry import OPENLLMETRY
from spanscore.spans.dumps import read_dump
from spanscore.spans.evidence import words_in
from spanscore.spans.leaves import Side
from spanscore.spans.listings import read_documents
from spanscore.spans.messages import pick, read_message, result_text
from spanscore.spans.placeholders import is_masked
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, parse_if_json
from spanscore.spans.view import SpanView

TALKERS = ("AGENT", "CHAIN", "UNKNOWN", None)
"""The kinds whose input and output stand for what the user said and saw."""

# OpenLLMetry copies its wrappers into GenAI's attributes, and only its own readers take them off.
_ORDER = sorted(CONVENTIONS, key=lambda each: each not in (OPENINFERENCE, OPENLLMETRY))
_READERS = {
    "input": [each.own_input for each in _ORDER if each.own_input],
    "output": [each.own_output for each in _ORDER if each.own_output],
}
_DOCUMENTS = [each.documents for each in CONVENTIONS if each.documents]


def own_text(span: SpanView, side: Side, kind: str | None) -> str | None:
    if (value := recorded(span, side, kind)) is None:
        return None
    if kind in TALKERS:
        return words if type(words := words_in(value, side, None)) is str else None
    if kind == "TOOL" and side == "output":
        value = _tool_result(value)
    return None if is_masked(value) else as_text(value)


def recorded(span: SpanView, side: Side, kind: str | None) -> Value:
    """The input or the output as the application gave it to its instrumentation."""
    value = first_found(span, _READERS[side])
    if side == "input" and (type(value) is dict or (type(value) is str and '"kwargs"' in value)):
        call = parse_if_json(value)
        keys = call.keys() if type(call) is dict else ()
        if "kwargs" in keys and (len(keys) == 1 or ("args" in keys and (len(keys) == 2 or kind == "TOOL"))):
            return _arguments(call, kind)
    return as_text(value) if type(value) in (bool, int, float) else value


def documents(span: SpanView) -> list[dict[str, Value]] | None:
    return read_documents(first_found(span, _DOCUMENTS))


def _arguments(call: dict[str, Value], kind: str | None) -> Value:
    """What a decorated function was called with. A tool's one argument keeps its name, as in a tool call."""
    positional, named = call.get("args", []), call["kwargs"]
    if type(positional) is not list or type(named) is not dict or (positional and named):
        return call
    values = positional or list(named.values())
    if len(values) == 1 and (positional or (kind != "TOOL" and type(values[0]) is str)):
        return values[0]
    return positional or named


def _tool_result(value: Value) -> Value:
    """Takes off the message that a framework puts around what the tool returned."""
    dump = read_dump(value)
    if dump is None or dump.is_cut or type(wrapper := dump.value) is not dict:
        return value
    if wrapper.get("type") in ("tool", "constructor") or wrapper.keys() >= {"tool_call_id", "content"}:
        message = read_message(wrapper if "type" in wrapper else wrapper | {"role": "tool"})
        return next((result.text for result in message.results), value)
    if wrapper.keys() & {"isError", "is_error"} and (content := pick(wrapper, "content", "blocks")):
        return result_text(content)
    return value
