import gzip
import json

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from spanscore.spans.otlp import BadPayload, shallow_decode
from spanscore.spans.span import BadSpan, Span, trace_id_of
from tests.support.otlp import START_NS, as_json, make_request, make_span, make_view, views_of

REQUEST = make_request([make_span({"text": "SECRET"})])
LOG = {"time_unix_nano": 1, "trace_id": b"t" * 16, "span_id": b"s" * 8, "body": {"string_value": "SECRET"}}
LOGS = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [LOG]}]}])
METRIC = {"name": "sixteen.letters.", "sum": {"data_points": [{"as_int": 1}]}}
METRICS = ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [METRIC]}]}])
IDS = {"traceId": "AB" * 16, "spanId": "cd" * 8}


def json_request(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def names_in(payload):
    """Each span's name, or None for a bad span."""
    [group] = shallow_decode(payload)
    names = []
    for encoded in group.spans:
        try:
            names.append(Span(encoded, group.resource).field("name"))
        except BadSpan:
            names.append(None)
    return names


BAD_PAYLOADS = {
    "nothing": (b"", "empty"),
    "white space": (b" \r\n", "empty"),
    "no spans": (make_request([]), "empty"),
    "no spans in JSON": (b'{"resourceSpans": []}', "empty"),
    "cut protobuf": (REQUEST[:-5], "cut_short"),
    "cut JSON": (as_json(REQUEST)[:-9], "cut_short"),
    "deep JSON": (b'{"x":' + b"[" * 2_000_000, "too_deep"),
    "text": (b"SECRET words", "not_otlp"),
    "unknown fields": (b"\x10\x01\x1a\x06SECRET", "not_otlp"),
    "gzip": (gzip.compress(REQUEST), "not_otlp"),
    "logs": (LOGS.SerializeToString(), "not_otlp"),
    "metrics": (METRICS.SerializeToString(), "not_otlp"),
    "logs in JSON": (b'{"resourceLogs": []}', "not_otlp"),
    "other JSON": (b'{"SECRET": 1}', "not_otlp"),
    "mistyped JSON": (b'{"resourceSpans": "SECRET"}', "not_otlp"),
    "broken JSON": (b'{"resourceSpans": SECRET}', "not_otlp"),
    "Zipkin JSON": (b'[{"traceId": "ab", "id": "cd", "name": "SECRET"}]', "not_otlp"),
    "Jaeger protobuf": (b"\x0a\x10" + b"\x10\x01" * 8 + b"\x12\x08spanspan\x1a\x06SECRET", "not_otlp"),
}


@pytest.mark.parametrize(("payload", "reason"), BAD_PAYLOADS.values(), ids=BAD_PAYLOADS)
def test_a_bad_payload_has_a_reason_and_is_not_quoted(payload, reason):
    with pytest.raises(BadPayload) as raised:
        shallow_decode(payload)
    assert raised.value.reason == reason
    assert "SECRET" not in str(raised.value)


def test_protobuf_that_starts_like_json():
    requests = (make_request([make_span(name="x" * size)], {"k": "v" * 25}) for size in range(60))
    assert len(views_of(next(request for request in requests if request.startswith(b'\n{\n"')))) == 1


@pytest.mark.parametrize("start", [b"\n", b"\xef\xbb\xbf", b"\r\n  "])
def test_json_may_start_with_white_space_or_a_byte_order_mark(start):
    assert views_of(start + as_json(REQUEST, indent=1))[0].attribute("text") == "SECRET"


def test_json_in_the_spellings_that_exporters_use():
    [span] = views_of(
        json_request(
            {
                **IDS,
                "parentSpanId": "cGFyZW50Nzg=",
                "kind": "SPAN_KIND_SERVER",
                "endTimeUnixNano": START_NS,
                "status": {"code": "STATUS_CODE_ERROR"},
                "events": None,
                "flags": "1",
                "attributes": [
                    {"key": "count", "value": {"intValue": 3}},
                    {"key": "limit", "value": {"doubleValue": "Infinity"}},
                    {"key": "cut", "value": {"stringValue": "😀\ud83d"}},
                ],
            }
        )
    )
    assert (span.field("trace_id"), span.parent_id, span.end_ns) == ("ab" * 16, b"parent78", START_NS)
    assert (span.field("status_code"), span.has_remote_parent) == ("ERROR", True)
    assert span.attributes_under("") == {"count": 3, "limit": float("inf"), "cut": "😀\ufffd"}


def test_json_with_an_enums_number_as_text():
    assert views_of(json_request({**IDS, "status": {"code": "2"}}))[0].field("status_code") == "ERROR"


@pytest.mark.parametrize(
    "bad",
    [
        7,
        {"name": "no ids"},
        {**IDS, "traceId": "not hex"},
        {**IDS, "spanId": "00" * 8},
        {**IDS, "endTimeUnixNano": "-1"},
        {**IDS, "endTimeUnixNano": 10**30},
        {**IDS, "kind": "odd"},
        {**IDS, "attributes": {"a": 1}},
        {**IDS, "name": "BAD_UTF8"},
    ],
)
def test_a_bad_json_span_spares_its_neighbours(bad):
    payload = json_request(bad, {**IDS, "name": "good"}).replace(b"BAD_UTF8", b"\xff")
    assert names_in(payload) == [None, "good"]


@pytest.mark.parametrize(
    "fields", [{"trace_id": b"short"}, {"trace_id": bytes(16)}, {"span_id": b""}, {"name": "BAD!"}]
)
def test_a_bad_protobuf_span_spares_its_neighbours(fields):
    payload = make_request([make_span(**fields), make_span(name="good")]).replace(b"BAD!", b"\xff" * 4)
    assert names_in(payload) == [None, "good"]


def test_an_undecodable_value_is_missing_and_spares_its_span():
    [span] = views_of(make_request([make_span({"bad": "BAD!", "good": 1})]).replace(b"BAD!", b"\xff" * 4))
    assert span.attributes_under("") == {"good": 1}


def test_a_value_nested_too_deeply_is_missing_and_spares_its_span():
    value = {"stringValue": "x"}
    for _ in range(120):
        value = {"arrayValue": {"values": [value]}}
    attributes = [{"key": "deep", "value": value}, {"key": "good", "value": {"intValue": "1"}}]
    [span] = views_of(json_request({**IDS, "attributes": attributes}))
    assert span.attributes_under("") == {"good": 1}


@pytest.mark.parametrize("encoded", [b"", b"\xff", b"\x0a\x10short", b"\x0a\x02ab"])
def test_a_span_without_a_trace_id_cannot_be_sampled(encoded):
    with pytest.raises(BadSpan):
        trace_id_of(encoded)


@pytest.mark.parametrize("encode", [bytes, as_json])
@pytest.mark.parametrize(
    ("service", "scope", "own"),
    [("spanscore", "other", True), ("app", "spanscore", True), ("spanscore-demo", "spanscore.demo", False)],
)
def test_own_spans_are_told_by_service_or_scope(encode, service, scope, own):
    [group] = shallow_decode(encode(make_request([make_span()], {"service.name": service}, scope)))
    assert group.own is own


@pytest.mark.parametrize(("size", "shared"), [(100, True), (100_000, False)])
def test_only_small_resources_are_kept_across_records(size, shared):
    first, second = (
        shallow_decode(make_request([make_span()], {"a": "x" * size}))[0].resource for _ in range(2)
    )
    assert first == second == {"a": "x" * size}
    assert (first is second) is shared


@pytest.mark.parametrize(
    ("fields", "remote"),
    [
        ({"flags": 0x301}, True),
        ({"flags": 0x101, "kind": "SPAN_KIND_SERVER"}, False),
        ({"flags": 0x001, "kind": "SPAN_KIND_CONSUMER"}, True),
        ({"kind": "SPAN_KIND_CLIENT"}, False),
        ({"kind": "SPAN_KIND_SERVER", "parent_id": b""}, False),
    ],
)
def test_remote_parent(fields, remote):
    assert make_view(**{"parent_id": b"parent78", **fields}).has_remote_parent is remote


def test_own_fields():
    span = make_view(parent_id=bytes(8), end_ns=START_NS + 1_500_000)
    assert (span.field("parent_id"), span.field("latency_ms"), span.field("no such")) == (None, 1.5, None)
    assert make_view(start_ns=0, end_ns=0).field("latency_ms") is None


def test_target():
    project = "openinference.project.name"
    span = make_view({"session.id": 42, project: "of the span"})
    target = span.target()
    assert (target.identity, target.end_ns) == (span.trace_id + span.span_id, span.end_ns)
    assert (target.session_id, target.project) == ("42", "of the span")
    assert make_view(resource={project: "of the resource"}).target().project == "of the resource"


@pytest.mark.parametrize("value", [{"intValue": 1e21}, {"stringValue": 5}, {"bytesValue": {"0": 1}}])
def test_a_json_attribute_that_cannot_be_decoded_is_missing_and_its_span_is_not(value):
    attributes = [{"key": "bad", "value": value}, {"key": "good", "value": {"stringValue": "kept"}}]
    [span] = views_of(json_request(IDS | {"attributes": attributes}))
    assert span.attributes_under("") == {"good": "kept"}


@pytest.mark.parametrize(("length", "kept"), [(4096, True), (4097, False)])
def test_scores_do_not_repeat_a_huge_project_or_session_id(length, kept):
    name = "x" * length
    target = make_view({"session.id": name}, resource={"openinference.project.name": name}).target()
    assert target.project == target.session_id == (name if kept else None)
