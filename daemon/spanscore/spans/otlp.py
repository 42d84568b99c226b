"""Opens an ExportTraceServiceRequest just far enough to reach its spans, which stay encoded."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from google.protobuf.message import DecodeError
from msgspec import Struct

from spanscore.spans import otlp_json, wire
from spanscore.spans.errors import BAD_PAYLOAD_REASONS, BadPayload
from spanscore.spans.otlp_json import Wanted
from spanscore.spans.subject import OWN_NAME, Value
from spanscore.spans.values import decode_attributes
from spanscore.spans.wire import decode_request

__all__ = ["BAD_PAYLOAD_REASONS", "BadPayload", "SpanGroup", "decode_resource", "shallow_decode"]

GZIP_START, ZSTD_START = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?[ \t\r\n]*(?:\{[ \t\r\n]*["}]|\[[ \t\r\n]*[{\[\]])')

_OWN_NAME = OWN_NAME.encode()
_MAX_CACHED_RESOURCE_BYTES = 8192


class SpanGroup(Struct, gc=False):
    """The spans of one scope of one resource."""

    spans: Sequence[bytes]
    encoded_resource: bytes
    own: bool = False
    """spanscore itself emitted them."""
    _resource: Mapping[str, Value] | None = None

    @property
    def resource(self) -> Mapping[str, Value]:
        if self._resource is None:
            self._resource = decode_resource(self.encoded_resource)
        return self._resource


def shallow_decode(
    payload: bytes, max_size: float = math.inf, wanted: Wanted | None = None
) -> list[SpanGroup]:
    """The spans of a request in protobuf or OTLP/JSON. Raises BadPayload unless there is at least one.

    A span whose trace is not `wanted` may come back as its trace id alone, which is enough to count it.
    """
    if len(payload) > max_size:
        raise too_large(payload, max_size)
    # Protobuf starts with a newline, and may go on with a brace: only parsing tells it from JSON.
    if payload[:1] == b"\n" or not JSON_START.match(payload):
        try:
            return _shallow_decode_protobuf(payload)
        except BadPayload:
            if not JSON_START.match(payload):
                raise
    converted = otlp_json.convert(payload, wanted)
    return [_group(spans, resource, scope) for resource, scope, spans in converted]


def is_json(head: bytes) -> bool:
    # Protobuf can start like JSON, but soon has the tag 0x12, which JSON cannot hold.
    return bool(JSON_START.match(head)) and b"\x12" not in head[:256]


def too_large(payload: bytes, max_size: float) -> BadPayload:
    return BadPayload("too_large", f"its {len(payload)} bytes pass kafka.max_record_size, {max_size}")


def encoded_log_records(payload: bytes) -> list[list[bytes]]:
    """Each scope's records in a protobuf request of logs, which has the same envelope. Raises BadPayload."""
    try:
        resources = decode_request(payload).resource_spans[:]
    except DecodeError:
        raise _why_unreadable(payload, "logs") from None
    scopes = [records for each in resources for scope in each.scope_spans[:] if (records := scope.spans[:])]
    # A span starts with its trace id and a metric with its name, both in field 1, where a log has its time.
    if scopes[0][0].startswith(b"\n") if scopes else not _is_spanless(payload):
        raise BadPayload("not_otlp", "it is not OTLP logs")
    return scopes


def decode_resource(encoded: bytes) -> Mapping[str, Value]:
    """A resource's attributes. Equal resources share the result, so it must not be changed."""
    if len(encoded) > _MAX_CACHED_RESOURCE_BYTES:
        return _cached_resource.__wrapped__(encoded)
    return _cached_resource(encoded)


@lru_cache(maxsize=512)
def _cached_resource(encoded: bytes) -> Mapping[str, Value]:
    try:
        return decode_attributes(wire.Resource.FromString(encoded).attributes)
    except DecodeError:
        return {}


def _shallow_decode_protobuf(payload: bytes) -> list[SpanGroup]:
    try:
        request = decode_request(payload)
    except DecodeError:
        raise _why_unreadable(payload) from None
    groups = []
    # A slice of a repeated field is made in C, whereas a loop over one ends with a costly IndexError.
    for resource_spans in request.resource_spans[:]:
        resource = resource_spans.resource
        for scope_spans in resource_spans.scope_spans[:]:
            if spans := scope_spans.spans[:]:
                groups.append(_group(spans, resource, scope_spans.scope))
    if not groups:
        raise BadPayload("empty", "it holds no spans") if _is_spanless(payload) else _why_unreadable(payload)
    first = groups[0].spans[0]
    if first[:2] != b"\x0a\x10" or first[18:20] != b"\x12\x08":
        _require_spans(groups)
    return groups


def _group(spans: list[bytes], resource: bytes, scope: bytes) -> SpanGroup:
    group = SpanGroup(spans, resource)
    if scope.rfind(_OWN_NAME) >= 0 or resource.rfind(_OWN_NAME) >= 0:
        group.own = group.resource.get("service.name") == OWN_NAME or _scope_name(scope) == _OWN_NAME
    return group


def _scope_name(scope: bytes) -> bytes:
    try:
        return bytes(wire.Scope.FromString(scope).name)
    except DecodeError:
        return b""


def _require_spans(groups: list[SpanGroup]) -> None:
    """Logs and metrics come in the same envelope as spans."""
    if not any(_resembles_span(item) for group in groups for item in group.spans):
        raise BadPayload("not_otlp", "it holds no spans; OTLP logs and metrics cannot be scored")


def _resembles_span(item: bytes) -> bool:
    try:
        head = wire.SpanHead.FromString(item)
    except DecodeError:
        return item.startswith(b"\x0a\x10")
    has_ids = len(head.trace_id) == 16 and len(head.span_id) == 8
    return bool(has_ids or head.start_time_unix_nano or head.end_time_unix_nano)


def _is_spanless(payload: bytes) -> bool:
    """Whether it is a true request with nothing in it, rather than foreign fields that happen to parse."""
    request = decode_request(payload)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    return bool(request.ByteSize() == size)


def _why_unreadable(payload: bytes, signal: str = "traces") -> BadPayload:
    if payload.isspace():
        return BadPayload("empty", "it holds only white space")
    if payload.startswith((GZIP_START, ZSTD_START)):
        return BadPayload("not_otlp", "it is compressed; send plain OTLP and let the transport compress it")
    if payload.startswith(b"\n") and _declared_size(payload) > len(payload):
        return BadPayload("cut_short", f"the protobuf ends early, after {len(payload)} bytes")
    return BadPayload(
        "not_otlp", f"it is not OTLP {signal} in protobuf or UTF-8 JSON (otlp_proto, otlp_json)"
    )


def _declared_size(payload: bytes) -> int:
    """Where the request would end if its last ResourceSpans were whole."""
    end = 0
    while payload[end : end + 1] == b"\n":
        length = 0
        for count, byte in enumerate(payload[end + 1 : end + 6] + b"\0"):
            length |= (byte & 0x7F) << (7 * count)
            if byte < 0x80:
                break
        end += count + 2 + length
    return end
