"""Builders for OTLP test data, on the stock protobuf classes."""

import base64
import json
import os
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue, KeyValueList
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

from spanscore.sources.otlp_files import read_requests
from spanscore.spans.otlp import shallow_decode
from spanscore.spans.span import Span

TRACES = Path(__file__).parents[1] / "data" / "traces"
"""One folder of recorded requests for each instrumentation library."""
FRAMEWORKS = sorted(path.parent.name for path in TRACES.glob("*/expected-traces.json"))
LIBRARIES = sorted(path.name for path in TRACES.iterdir() if path.is_dir() and path.name not in FRAMEWORKS)
"""Those that were all put through the same calls."""

START_NS = 1_798_882_200_000_000_000
SCALARS = {
    str: "string_value",
    bool: "bool_value",
    int: "int_value",
    float: "double_value",
    bytes: "bytes_value",
}


def any_value(value):
    if value is None:
        return AnyValue()
    if isinstance(value, dict):
        return AnyValue(kvlist_value=KeyValueList(values=key_values(value)))
    if isinstance(value, list | tuple):
        return AnyValue(array_value=ArrayValue(values=map(any_value, value)))
    return AnyValue(**{SCALARS[type(value)]: value})


def key_values(attributes):
    return [KeyValue(key=key, value=any_value(value)) for key, value in (attributes or {}).items()]


def make_span(
    attributes=None,
    *,
    trace_id=None,
    span_id=None,
    parent_id=b"",
    name="span",
    start_ns=START_NS,
    end_ns=None,
    status="UNSET",
    status_message="",
    events=(),
    **stock_fields,
):
    """A stock span, one second long and with random ids unless told. An event is (name, attributes)."""
    return trace_pb2.Span(
        trace_id=os.urandom(16) if trace_id is None else trace_id,
        span_id=os.urandom(8) if span_id is None else span_id,
        parent_span_id=parent_id,
        name=name,
        start_time_unix_nano=start_ns,
        end_time_unix_nano=start_ns + 10**9 if end_ns is None else end_ns,
        attributes=key_values(attributes),
        status=trace_pb2.Status(code=f"STATUS_CODE_{status}", message=status_message),
        events=[
            trace_pb2.Span.Event(name=event, time_unix_nano=start_ns, attributes=key_values(values))
            for event, values in events
        ],
        **stock_fields,
    )


def make_request(spans, resource=None, scope="test") -> bytes:
    """An ExportTraceServiceRequest in protobuf."""
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.extend(key_values({"service.name": "test"} if resource is None else resource))
    group.scope_spans.add(scope={"name": scope}, spans=spans)
    return request.SerializeToString()


def as_json(request: bytes, indent=None) -> bytes:
    """The same request in OTLP/JSON, which unlike protobuf's JSON has its ids in hex."""
    document = MessageToDict(ExportTraceServiceRequest.FromString(request), use_integers_for_enums=True)
    for group in document.get("resourceSpans", ()):
        for scope in group.get("scopeSpans", ()):
            for span in scope.get("spans", ()):
                for owner in (span, *span.get("links", ())):
                    for key in owner.keys() & {"traceId", "spanId", "parentSpanId"}:
                        owner[key] = base64.b64decode(owner[key]).hex()
    return json.dumps(document, indent=indent, ensure_ascii=False).encode()


def make_view(attributes=None, *, resource=None, **span_fields) -> Span:
    """The product's view of `make_span(attributes, **span_fields)`."""
    return Span(make_span(attributes, **span_fields).SerializeToString(), resource or {})


def views_of(payload: bytes) -> list[Span]:
    return [Span(encoded, group.resource) for group in shallow_decode(payload) for encoded in group.spans]


def read_payloads(path):
    """A file's requests that hold spans."""
    return (payload for payload, groups in read_requests(path) if groups)


def recorded_requests(library: str) -> list[bytes]:
    return [
        path.read_bytes() for path in sorted((TRACES / library).glob("???.*")) if ".logs" not in path.name
    ]


def recorded_logs(library: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted((TRACES / library).glob("*.logs.pb"))]


def make_log(span, name, body=None, attributes=None, time_ns=START_NS):
    """A stock log record: an event of this name, on a stock span."""
    return logs_pb2.LogRecord(
        trace_id=span.trace_id,
        span_id=span.span_id,
        event_name=name,
        body=any_value(body),
        attributes=key_values(attributes),
        time_unix_nano=time_ns,
    )


def make_logs_request(records) -> bytes:
    """An ExportLogsServiceRequest in protobuf."""
    request = ExportLogsServiceRequest()
    request.resource_logs.add().scope_logs.add(scope={"name": "test"}, log_records=records)
    return request.SerializeToString()


def logs_as_json(request: bytes) -> bytes:
    document = MessageToDict(ExportLogsServiceRequest.FromString(request), use_integers_for_enums=True)
    for group in document.get("resourceLogs", ()):
        for record in (record for scope in group["scopeLogs"] for record in scope.get("logRecords", ())):
            record |= {
                key: base64.b64decode(record[key]).hex() for key in record.keys() & {"traceId", "spanId"}
            }
    return json.dumps(document).encode()
