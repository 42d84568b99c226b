"""`shallow_decode` and the span view against the stock decoder, on whole requests."""

import json
from contextlib import suppress

from google.protobuf.message import DecodeError
from hypothesis import given, note
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spanscore.sinks.otlp.attributes import varint
from spanscore.spans.otlp import BadPayload, shallow_decode
from spanscore.spans.span import BadSpan, Span, trace_id_of
from tests.fuzz.mutations import damaged, mutated, span_parts
from tests.fuzz.runs import fuzzed, randoms
from tests.spans.test_against_stock_decoder import present, read_everything
from tests.support.otlp import as_json, make_request, make_span

UNKNOWN_FIELDS = [
    b"\xf8\x07\x01",
    b"\xfa\x07\x03abc",
    b"\xfd\x07four",
    b"\xf9\x07eight678",
    b"\xfb\x07\x08\x01\xfc\x07",  # A group.
    b"\x15four",  # Known numbers with a wire type that they never have.
    b"\x4dfour",
]


def request_of(random):
    """Two resources, each with a span."""
    requests = []
    for parts in (span_parts(random), span_parts(random)):
        resource = parts.pop("resource")
        parts["attributes"] = dict(list(parts["attributes"].items())[-8:])
        requests.append(make_request([make_span(**parts)], resource))
    return b"".join(requests)


def rewritten(message, random):
    """In ways that protobuf allows: any order, unknown fields, and lengths padded with zeros."""
    fields = []
    for field, value in message.ListFields():
        if field.message_type is None:
            fields.append(type(message)(**{field.name: value}).SerializeToString())
            continue
        for item in value if field.is_repeated else [value]:
            body = rewritten(item, random)
            length = varint(len(body))
            if random.random() < 0.05:
                length = length[:-1] + bytes([length[-1] | 0x80, 0])
            fields += [varint(field.number << 3 | 2) + length + body] * random.choice([1] * 30 + [0])
    if random.random() < 0.1:
        fields.append(random.choice(UNKNOWN_FIELDS))
    random.shuffle(fields)
    return b"".join(fields)


def by_stock(payload):
    return [
        (
            (span.trace_id, span.trace_id, span.span_id, span.name),
            (span.start_time_unix_nano, span.end_time_unix_nano, span.dropped_attributes_count),
            ({1: "OK", 2: "ERROR"}.get(span.status.code, "UNSET"), span.status.message or None),
            sorted(present(span.attributes).items()),
            [(event.name, event.time_unix_nano, present(event.attributes)) for event in span.events],
            present(group.resource.attributes),
        )
        for group in ExportTraceServiceRequest.FromString(payload).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
        if (len(span.trace_id), len(span.span_id)) == (16, 8) and any(span.trace_id) and any(span.span_id)
        if span.end_time_unix_nano or not span.start_time_unix_nano
    ]


def spans_of(payload):
    spans = []
    with suppress(BadPayload):
        for group in shallow_decode(payload):
            for encoded in group.spans:
                with suppress(BadSpan):
                    spans.append(Span(encoded, group.resource))
    return spans


def by_view(payload):
    return [
        (
            (trace_id_of(span.encoded), span.trace_id, span.span_id, span.field("name")),
            (span.start_ns, span.end_ns, span.dropped_attributes),
            (span.field("status_code"), span.field("status_message")),
            list(span.attributes_under("").items()),
            [tuple(event.values()) for event in span.field("events")],
            span.resource,
        )
        for span in spans_of(payload)
    ]


def assert_agree(ours, stock):
    assert repr(by_view(ours)) == repr(by_stock(stock))  # As text, NaN equals itself and 1 is not True.


@fuzzed(100)
@given(randoms)
def test_a_request_reads_the_same_however_it_is_written(random):
    payload = rewritten(ExportTraceServiceRequest.FromString(request_of(random)), random)
    note(payload)
    assert_agree(payload, payload)


@fuzzed(200)
@given(randoms)
def test_damaged_protobuf_is_refused_or_reads_as_the_stock_decoder_reads_it(random):
    payload = damaged(request_of(random), random)
    note(payload)
    for span in spans_of(payload):
        read_everything(span)
    try:
        stock = ExportTraceServiceRequest.FromString(payload)
    except DecodeError:
        return
    if stock.ByteSize() == len(payload):  # Else a single field may stand twice, which no encoder writes.
        assert_agree(payload, payload)


@fuzzed(60)
@given(randoms)
def test_json_reads_as_its_protobuf_does(random):
    request = request_of(random)
    document = json.loads(as_json(request))
    payload = json.dumps(document, sort_keys=random.random() < 0.5, indent=random.choice([None, 1])).encode()
    note(payload)
    assert_agree(random.choice([b"", b"\n", b"\xef\xbb\xbf"]) + payload, request)


@fuzzed(100)
@given(randoms)
def test_damaged_json_is_refused_or_read_and_spares_other_resources(random):
    request = request_of(random)
    document = json.loads(as_json(request))
    spans = document["resourceSpans"][0]["scopeSpans"][0]["spans"]
    for _ in range(random.randint(1, 4)):
        spans[0] = mutated(spans[0], random)
    payload = json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: 1e300)).encode()  # No NaN.
    note(payload)
    assert spans_of(payload)[-1].span_id == by_stock(request)[-1][0][2]
    for variant in (payload, damaged(payload, random), json.dumps(mutated(document, random)).encode()):
        note(variant)
        for span in spans_of(variant):
            read_everything(span)
