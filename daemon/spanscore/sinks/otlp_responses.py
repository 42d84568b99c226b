"""How much of an accepted OTLP request was left out. An answer that does not say left out nothing."""

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse


class _PartialSuccess(msgspec.Struct, rename="camel"):
    rejected_spans: int = 0
    rejected_log_records: int = 0


class _Response(msgspec.Struct, rename="camel"):
    partial_success: _PartialSuccess = msgspec.field(default_factory=_PartialSuccess)


def dropped_by_protobuf(response: bytes) -> int:
    try:  # The response for logs is the same on the wire.
        return ExportTraceServiceResponse.FromString(response).partial_success.rejected_spans
    except DecodeError:
        return 0


def dropped_by_json(response: bytes) -> int:
    try:
        partial = msgspec.json.decode(response, type=_Response, strict=False).partial_success
    except msgspec.DecodeError:
        return 0
    return partial.rejected_spans + partial.rejected_log_records
