"""Converts OTLP/JSON to the protobuf that the span view reads.

Each span is decoded alone, so that a bad one cannot cost its neighbours. Protobuf's own JSON parser is of no
use here: it is slow, and silently reads hex ids as base64.
"""

import re
from base64 import b64decode
from binascii import unhexlify
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeAlias, TypeVar

import msgspec
from msgspec import Raw, Struct
from opentelemetry.proto.trace.v1 import trace_pb2

from spanscore.spans import wire
from spanscore.spans.encoding import Field, pack_double, varint
from spanscore.spans.errors import BadPayload
from spanscore.spans.values import mend_surrogates

Wanted: TypeAlias = Callable[[bytes], bool]
"""Whether any task may want the spans of this trace id."""

_LEADING_TRACE_ID = re.compile(rb'\{\s*"traceId"\s*:\s*"([0-9a-fA-F]{32})"')
_FIRST, _SECOND, _ON_EVENT, _ARRAY, _PAIRS, _BYTES, _ON_SPAN = map(Field, (1, 2, 3, 5, 6, 7, 9))
_ON_LOG_RECORD = Field(6)
_UNREADABLE_SPAN = b"\xff"
"""No protobuf at all, so whoever opens it gets BadSpan."""

_Item = TypeVar("_Item")


class _JsonObject(Struct, rename="camel", gc=False):
    """Any field may be null, which means the same as leaving it out."""


class _ListValue(_JsonObject, Generic[_Item]):
    values: list[_Item] | None = None


class _AnyValue(_JsonObject):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: "_ListValue[_AnyValue | None] | None" = None
    kvlist_value: "_ListValue[_KeyValue] | None" = None
    bytes_value: str | None = None


class _KeyValue(_JsonObject):
    key: str = ""
    value: _AnyValue | None = None


class _Event(_JsonObject, Generic[_Item]):
    time_unix_nano: int | None = None
    name: str | None = None
    attributes: list[_Item] | None = None


class _Status(_JsonObject):
    message: str | None = None
    code: int | str | None = None


class _JsonSpan(_JsonObject, Generic[_Item]):
    trace_id: str
    span_id: str
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    attributes: list[_Item] | None = None
    dropped_attributes_count: int | None = None
    events: list[_Event[_Item]] | None = None
    dropped_events_count: int | None = None
    status: _Status | None = None
    flags: int | None = None


class _Scope(_JsonObject):
    name: str | None = None


class _ScopeSpans(_JsonObject):
    scope: _Scope | None = None
    spans: list[Raw] | None = None


class _Resource(_JsonObject):
    attributes: list[Raw] | None = None


class _ResourceSpans(_JsonObject):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _TracesRequest(_JsonObject):
    resource_spans: list[_ResourceSpans] | None


class _LogRecord(_JsonObject):
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    event_name: str | None = None
    body: _AnyValue | None = None
    attributes: list[Raw] | None = None
    trace_id: str | None = None
    span_id: str | None = None


class _ScopeLogs(_JsonObject):
    log_records: list[Raw] | None = None


class _ResourceLogs(_JsonObject):
    scope_logs: list[_ScopeLogs] | None = None


class _LogsRequest(_JsonObject):
    resource_logs: list[_ResourceLogs] | None


_decode_logs_request = msgspec.json.Decoder(_LogsRequest).decode
_decode_log_record = msgspec.json.Decoder(_LogRecord, strict=False).decode
_decode_request = msgspec.json.Decoder(_TracesRequest).decode
# Not strict, because 64-bit integers come as text.
_decode_span = msgspec.json.Decoder(_JsonSpan[_KeyValue], strict=False).decode
_decode_span_around_attributes = msgspec.json.Decoder(_JsonSpan[Raw], strict=False).decode
_decode_attribute = msgspec.json.Decoder(_KeyValue, strict=False).decode
_UNCONVERTIBLE = (ValueError, RecursionError)


def convert(payload: bytes, wanted: Wanted | None) -> list[tuple[bytes, bytes, list[bytes]]]:
    """Each scope's encoded resource, scope and spans."""
    groups = []
    for resource_spans in _read_request(payload):
        resource = _readable_attributes(_FIRST, (resource_spans.resource or _Resource()).attributes)
        for scope_spans in resource_spans.scope_spans or ():
            if scope_spans.spans:
                scope = _FIRST(((scope_spans.scope or _Scope()).name or "").encode())
                groups.append((resource, scope, [_span(raw, wanted) for raw in scope_spans.spans]))
    return groups


def _read_request(payload: bytes) -> list[_ResourceSpans]:
    """Decodes all but the spans themselves. Raises BadPayload unless there is at least one."""
    resources = _decode(payload, _decode_request, "traces").resource_spans or []
    if not any(scope.spans for resource in resources for scope in resource.scope_spans or ()):
        raise BadPayload("empty", "it holds no spans")
    return resources


def read_logs_request(payload: bytes) -> list[list[Raw]]:
    """Each scope's log records, still as JSON. Raises BadPayload."""
    resources = _decode(payload, _decode_logs_request, "logs").resource_logs or ()
    return [scope.log_records or [] for resource in resources for scope in resource.scope_logs or ()]


def convert_log_record(raw: Raw) -> bytes:
    """Empty if it cannot be read."""
    try:
        record = _decode_log_record(raw)
        head: bytes = wire.LogRecord(
            time_unix_nano=record.time_unix_nano,
            observed_time_unix_nano=record.observed_time_unix_nano,
            event_name=(record.event_name or "").encode(),
            body=_any_value(record.body),
            trace_id=_id(record.trace_id or ""),
            span_id=_id(record.span_id or ""),
        ).SerializeToString()
    except _UNCONVERTIBLE:
        return b""
    return head + _readable_attributes(_ON_LOG_RECORD, record.attributes)


def _decode(payload: bytes, decode: Callable[[bytes | str], _Item], signal: str) -> _Item:
    payload = payload.removeprefix(BOM_UTF8)
    try:
        try:
            return decode(payload)
        except msgspec.DecodeError:
            # JavaScript escapes half of an emoji wherever it cuts text through one.
            return decode(mend_surrogates(payload.decode(errors="replace")))
    except RecursionError:
        raise BadPayload("too_deep", "the JSON is nested too deeply") from None
    except msgspec.ValidationError as error:
        raise BadPayload("not_otlp", f"it is JSON, but not OTLP {signal}: {error}") from None
    except ValueError as error:
        if "truncated" in str(error):
            raise BadPayload("cut_short", f"the JSON ends early, after {len(payload)} bytes") from None
        raise BadPayload("not_otlp", str(error)) from None


def _readable_attributes(field: Field, attributes: Sequence[Raw] | None) -> bytes:
    encoded = []
    for attribute in attributes or ():
        with suppress(*_UNCONVERTIBLE):
            encoded.append(_attributes(field, [_decode_attribute(attribute)]))
    return b"".join(encoded)


def _span(raw: Raw, wanted: Wanted | None) -> bytes:
    if wanted and (found := _LEADING_TRACE_ID.match(raw)) and not wanted(trace_id := unhexlify(found[1])):
        return _FIRST(trace_id)
    try:
        span = _decode_span(raw)
        return _encoded(span, _attributes)
    except ValueError:
        return _span_without_bad_attributes(raw)
    except RecursionError:
        return _UNREADABLE_SPAN


def _span_without_bad_attributes(raw: Raw) -> bytes:
    """JavaScript, for one, writes 1e21 as an intValue."""
    try:
        span = _decode_span_around_attributes(raw)
        return _encoded(span, _readable_attributes)
    except _UNCONVERTIBLE:
        return _UNREADABLE_SPAN


def _encoded(span: _JsonSpan[_Item], attributes: Callable[[Field, Sequence[_Item] | None], bytes]) -> bytes:
    head: bytes = wire.Span(
        trace_id=_id(span.trace_id),
        span_id=_id(span.span_id),
        parent_span_id=_id(span.parent_span_id or ""),
        name=span.name,
        kind=_enum(span.kind, trace_pb2.Span.SpanKind.Value),
        start_time_unix_nano=span.start_time_unix_nano,
        end_time_unix_nano=span.end_time_unix_nano,
        dropped_attributes_count=span.dropped_attributes_count,
        events=[_event_head(event) + attributes(_ON_EVENT, event.attributes) for event in span.events or ()],
        dropped_events_count=span.dropped_events_count,
        status=span.status and _status(span.status),
        flags=span.flags,
    ).SerializeToString()
    return head + attributes(_ON_SPAN, span.attributes)


def _id(text: str) -> bytes:
    # Protobuf's own JSON has ids in base64. At 8 and 16 bytes that always ends in padding, as hex never does.
    return b64decode(text) if text.endswith("=") else bytes.fromhex(text)


def _enum(value: int | str | None, by_name: Callable[[str], int]) -> int | None:
    if not isinstance(value, str):
        return value
    return int(value) if value.isdecimal() else by_name(value)


def _status(status: _Status) -> dict[str, object]:
    code = _enum(status.code, trace_pb2.Status.StatusCode.Value)
    return {"message": (status.message or "").encode(), "code": code}


def _event_head(event: _Event[_Item]) -> bytes:
    head = wire.Event(time_unix_nano=event.time_unix_nano, name=(event.name or "").encode())
    return bytes(head.SerializeToString())


def _attributes(field: Field, attributes: Sequence[_KeyValue] | None) -> bytes:
    pieces: list[bytes] = []
    for pair in attributes or ():
        key, value = pair.key.encode(), _any_value(pair.value)
        body = b"".join((_FIRST[len(key)], key, _SECOND[len(value)], value))
        pieces += field[len(body)], body
    return b"".join(pieces)


def _any_value(value: _AnyValue | None) -> bytes:
    if value is None:
        return b""
    if value.string_value is not None:
        text = value.string_value.encode()
        return _FIRST[len(text)] + text
    if value.int_value is not None:
        fits = -(2**63) <= value.int_value < 2**63
        return b"\x18" + varint(value.int_value % 2**64) if fits else b""
    if value.double_value is not None:
        return b"\x21" + pack_double(value.double_value)
    if value.bool_value is not None:
        return b"\x10\x01" if value.bool_value else b"\x10\x00"
    if value.array_value is not None:
        items = [_FIRST(_any_value(item)) for item in value.array_value.values or ()]
        return _ARRAY(b"".join(items))
    if value.kvlist_value is not None:
        return _PAIRS(_attributes(_FIRST, value.kvlist_value.values))
    if value.bytes_value is not None:
        return _BYTES(b64decode(value.bytes_value + "==", altchars=b"-_"))
    return b""
