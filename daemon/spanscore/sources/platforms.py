"""Finds the common fields in rows that have no column of that name: chats, and other platforms' exports."""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import TypeAlias

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2

from spanscore.spans.conventions.openinference import KIND_KEY
from spanscore.spans.envelopes import read_prompt, read_reply
from spanscore.spans.fields import COMMON_FIELDS, RECORDED
from spanscore.spans.messages import listed, pick, read_message
from spanscore.spans.span import Span
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, parse_if_json

CellReader: TypeAlias = Callable[[Mapping[str, Value]], Value]

_RENAMED = {
    "session_id": ("sessionId", "session.id"),
    "trace_id": ("traceId", "context.trace_id"),
    "span_id": ("context.span_id",),
}
_OBJECTS = {
    "inputs": ("inputs.", "input.", "input_"),
    "outputs": ("outputs.", "output_"),
    "reference_outputs": ("reference_outputs.", "reference."),
}
"""The objects that LangSmith and Phoenix keep for an example, and the prefixes of their flattened keys."""
_CHATS = ("messages", "conversations", "conversation", "contents")
_REFERENCES = ("reference", "expected", "expected_output", "ground_truth")
_OBJECT_OF = {"input": "inputs", "output": "outputs"} | dict.fromkeys(_REFERENCES, "reference_outputs")
_TEXT_KEYS: dict[str, tuple[str, ...]] = {
    "inputs": ("input", "question", "query", "prompt", "text", "messages"),
    "outputs": ("output", "answer", "response", "text", "content", "messages"),
}
_TEXT_KEYS["reference_outputs"] = _TEXT_KEYS["outputs"] + _REFERENCES
_PROTO_FIELDS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


def reader_for(name: str, columns: Collection[str]) -> CellReader | None:
    """How rows with these columns give a name that is not one of them."""
    if column := next((each for each in _RENAMED.get(name, ()) if each in columns), None):
        return lambda cells: cells[column]
    if name in COMMON_FIELDS and any(
        c.startswith("attributes.") or c in ("attributes", "output.value") for c in columns
    ):
        return lambda cells: _as_span(cells).field(name)
    if name in _REFERENCES and "expectedOutput" in columns:
        return lambda cells: _said(_parsed(cells["expectedOutput"]), "outputs")
    if name in _OBJECTS:
        return _object_reader(name, columns)
    if name in _OBJECT_OF and (read := _object_reader(_OBJECT_OF[name], columns)):
        return lambda cells: _main_text(read(cells), _OBJECT_OF[name])
    if name in RECORDED and (chat := next((each for each in _CHATS if each in columns), None)):
        return lambda cells: _last_words(_parsed(cells[chat]), _OBJECT_OF[name])
    whole = next((side for side, field in RECORDED.items() if field == name), "")
    return itemgetter(whole) if unwrapper_for(whole, columns) else None


def unwrapper_for(name: str, columns: Collection[str]) -> CellReader | None:
    """Langfuse has the columns `input` and `output`, but writes JSON into them, often of a chat."""
    is_langfuse = any(c in columns for c in ("traceId", "sessionId")) and any(
        c in columns for c in ("startTime", "timestamp")
    )
    if is_langfuse and name in RECORDED and name in columns:
        return partial(_unwrapped, name)
    return None


def _unwrapped(name: str, cells: Mapping[str, Value]) -> Value:
    value = parse_if_json(cells[name])
    if type(value) is dict and value.keys() == {"args", "kwargs"} and type(named := value["kwargs"]) is dict:
        arguments = [*listed(value["args"]), *named.values()]
        value = arguments[0] if len(arguments) == 1 else value
    if type(value) is str or value is None:
        return value
    return _last_words(pick(value, "messages") or value, _OBJECT_OF[name]) or cells[name]


def _object_reader(name: str, columns: Collection[str]) -> CellReader | None:
    if name in columns:
        return lambda cells: _parsed(cells[name])
    for prefix in _OBJECTS[name]:
        keys = {column.removeprefix(prefix): column for column in columns if column.startswith(prefix)}
        # A column such as `output_tokens` or `output_file` is no part of an export.
        if keys and (prefix.endswith(".") or "example_id" in columns or keys.keys() & _TEXT_KEYS[name]):
            return partial(_gathered, keys)
    return None


def _gathered(keys: Mapping[str, str], cells: Mapping[str, Value]) -> Value:
    return {key: cells[column] for key, column in keys.items()}


def _main_text(value: Value, side: str) -> Value:
    """An object's only value, or the one under the only usual key. Where that is not clear, it is missing."""
    if words := _last_words(value, side):
        return words
    if type(value) is dict and len(value) > 1 and "role" not in value:
        value = {key: value[key] for key in _TEXT_KEYS[side] if key in value}
        if len(value) != 1:
            return None
    return _said(value, side)


def _said(value: Value, side: str) -> Value:
    if type(value) is dict and len(value) == 1:
        ((key, value),) = value.items()
        if key == "messages":
            return _last_words(_parsed(value), side)
    return _last_words(value, side) or value


def _last_words(value: Value, side: str) -> str | None:
    """Of a chat, a message or a model's response: the user's last message for `inputs`, or else the reply."""
    if side != "inputs" and pick(value, "choices", "candidates", "generations"):
        return reply.message.text if (reply := read_reply(value)) else None
    prompt = read_prompt(value if type(value) is list else [value])
    messages = [read_message(_from_sharegpt(raw)) for raw in (prompt.messages if prompt else ())]
    if side == "inputs":
        return next((m.text for m in reversed(messages) if m.is_from_user), None)
    return messages[-1].text if messages and messages[-1].role == "assistant" else None


def _from_sharegpt(raw: Value) -> Value:
    if (role := pick(raw, "from")) is None or "value" not in raw:
        return raw
    return {"role": "assistant" if role == "gpt" else role, "content": raw["value"]}


def _parsed(cell: Value) -> Value:
    """A list or a dict in CSV is JSON, or as pandas prints it."""
    if type(cell) is str and cell.startswith(("{", "[")) and type(cell := parse_if_json(cell)) is str:
        with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return parse_if_json(as_text(ast.literal_eval(cell)))
    return cell


def _as_span(cells: Mapping[str, Value]) -> Span:
    """Phoenix exports spans as rows, so the conventions that read spans can read these."""
    attributes: dict[str, Value] = {KIND_KEY: as_text(cells.get("span_kind"))}
    for column, cell in cells.items():
        if column.startswith("attributes") or column in ("input.value", "output.value"):
            is_nested = column == "attributes" or column.endswith(("messages", "documents", "tools"))
            attributes.update(_flattened(column, _parsed(cell) if is_nested else cell))
    pairs = [
        KeyValue(key=key.removeprefix("attributes."), value=AnyValue(**{_PROTO_FIELDS[type(value)]: value}))
        for key, value in attributes.items()
        if value is not None and (type(value) is not int or abs(value) < 2**63)
    ]
    name = as_text(cells.get("name")) or ""
    span = trace_pb2.Span(trace_id=b"\1" * 16, span_id=b"\1" * 8, name=name, attributes=pairs)
    return Span(span.SerializeToString(), {})


def _flattened(key: str, value: Value) -> Iterator[tuple[str, Value]]:
    if isinstance(value, dict | list | tuple):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(f"{key}.{step}", inner)
    else:
        yield key, value
