"""Properties: the view reads what the stock decoder reads, and no input makes it raise anything else."""

import base64
import json
from contextlib import suppress

import msgspec
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1 import trace_pb2

from spanscore.spans.fields import FIELD_NAMES
from spanscore.spans.otlp import BAD_PAYLOAD_REASONS, BadPayload, shallow_decode
from spanscore.spans.span import BadSpan, Span, trace_id_of
from tests.support.otlp import (
    TRACES,
    any_value,
    as_json,
    key_values,
    make_request,
    make_span,
    make_view,
    recorded_requests,
    views_of,
)

checked = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))

texts = st.text(max_size=8) | st.builds(
    str.__mul__, st.sampled_from("aé"), st.sampled_from([127, 128, 16384])
)
scalars = (
    texts
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False)
    | st.binary(max_size=4)
)
keys = st.sampled_from(["a", "a.b", "a.0", "é", ""])
values = st.recursive(
    scalars | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner),
    max_leaves=5,
)
pairs = st.lists(st.tuples(keys, values), max_size=6)
unknown_fields = st.sampled_from([b"", b"", b"\xf8\x07\x01", b"\xfa\x07\x03abc"])
RECORDED = [
    request
    for folder in sorted(TRACES.iterdir())
    if folder.is_dir()
    for request in recorded_requests(folder.name)
]


@st.composite
def encoded_spans(draw):
    """Fields in any order, keys that repeat, and unknown fields in the span and in its attributes."""
    fields = {
        "trace_id": draw(st.binary(min_size=16, max_size=16).filter(any)),
        "span_id": draw(st.binary(min_size=8, max_size=8).filter(any)),
        "parent_span_id": draw(st.sampled_from([b"", b"parent78"])),
        "name": draw(texts),
        "start_time_unix_nano": draw(st.integers(0, 2**64 - 1)),
        "end_time_unix_nano": draw(st.integers(1, 2**64 - 1)),
        "dropped_attributes_count": draw(st.integers(0, 2**32 - 1)),
        "status": {"code": draw(st.integers(0, 2)), "message": draw(texts)},
        "events": [{"name": draw(texts), "time_unix_nano": 7, "attributes": key_values(dict(draw(pairs)))}],
    }
    pieces = [trace_pb2.Span(**{name: value}) for name, value in fields.items()]
    for key, value in draw(pairs):
        pieces.append(piece := trace_pb2.Span())
        piece.attributes.add(key=key, value=any_value(value)).MergeFromString(draw(unknown_fields))
    return b"".join(draw(st.permutations([draw(unknown_fields), *(p.SerializeToString() for p in pieces)])))


def plain(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [plain(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return {pair.key: plain(pair.value) for pair in value.kvlist_value.values}
    if kind == "bytes_value":
        return base64.b64encode(value.bytes_value).decode()
    return kind and getattr(value, kind)


def present(attributes):
    last = {pair.key: plain(pair.value) for pair in attributes}
    return {key: value for key, value in last.items() if value is not None}


def assert_same(span, stock):
    attributes = present(stock.attributes)
    assert span.attribute("absent") is None
    assert span.attributes_under("") == attributes
    assert span.attributes_under("a.") == {key: value for key, value in attributes.items() if key[:2] == "a."}
    for key, value in attributes.items():
        assert (span.attribute(key), type(span.attribute(key))) == (value, type(value))
    assert trace_id_of(span.encoded) == span.trace_id == stock.trace_id
    assert (span.span_id, span.parent_id) == (stock.span_id, stock.parent_span_id)
    assert (span.start_ns, span.end_ns) == (stock.start_time_unix_nano, stock.end_time_unix_nano)
    assert span.field("name") == stock.name
    assert span.field("dropped_attributes_count") == stock.dropped_attributes_count
    assert f"STATUS_CODE_{span.field('status_code')}" == stock.status.StatusCode.Name(stock.status.code)
    assert span.field("status_message") == (stock.status.message or None)
    assert span.field("events") == [
        {"name": event.name, "time": event.time_unix_nano, "attributes": present(event.attributes)}
        for event in stock.events
    ]


def read_everything(span):
    found = [span.field(name) for name in FIELD_NAMES]
    found += [span.why_missing(name) for name in FIELD_NAMES]
    found += [span.attributes_under(""), span.resource, span.target()]
    msgspec.json.encode(found)
    msgspec.msgpack.encode(found)
    for name in ("input", "output", "model", "session_id", "span_kind", "finish_reason", "tool_name"):
        assert isinstance(span.field(name), str | None)
    for message in span.field("messages") or ():
        assert isinstance(message["role"], str)
        assert isinstance(message["content"], str)


@checked
@given(encoded_spans())
def test_protobuf(encoded):
    assert_same(Span(encoded, {}), trace_pb2.Span.FromString(encoded))


@checked
@given(encoded_spans(), pairs, st.sampled_from([None, 2]))
def test_json(encoded, resource, indent):
    stock = trace_pb2.Span.FromString(encoded)
    [span] = views_of(as_json(make_request([stock], dict(resource)), indent))
    assert_same(span, stock)
    assert span.resource == present(key_values(dict(resource)))


@st.composite
def damaged_requests(draw):
    payload = bytearray(RECORDED[draw(st.integers(0, len(RECORDED) - 1))])
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(payload)))
        patch = draw(st.binary(min_size=1, max_size=3))
        payload[start : start + draw(st.sampled_from([len(patch)] * 5 + [0, 10**6]))] = patch
    return bytes(payload)


@settings(checked, max_examples=300)
@given(st.binary() | damaged_requests())
def test_garbage_raises_only_bad_payload_or_bad_span(payload):
    try:
        groups = shallow_decode(payload)
    except BadPayload as error:
        reason = error.reason
    else:
        reason = None
        assert groups
        for group in groups:
            for encoded in group.spans:
                with suppress(BadSpan):
                    trace_id_of(encoded)
                    read_everything(Span(encoded, group.resource))
    assert reason in (None, *BAD_PAYLOAD_REASONS)


CONTENT_SPANS = [span.attributes_under("") for request in RECORDED for span in views_of(request)]
WORDS = st.sampled_from(
    ["user", "assistant", "tool", "text", "tool_call", "refusal", "constructor", "", "[{"]
)
ODD = st.sampled_from([None, 0, 1.5, True, [], {}, [[]], [None], [{}], {"type": []}, {"role": {}}]) | WORDS


def with_one_odd_value(value, draw):
    if isinstance(value, str) and value[:1] in ("{", "["):
        with suppress(ValueError):
            return json.dumps(with_one_odd_value(json.loads(value), draw))
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 5)) == 5:
        return draw(ODD)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    changed[key] = with_one_odd_value(value[key], draw)
    return changed


@settings(checked, max_examples=500)
@given(st.integers(0, len(CONTENT_SPANS) - 1), st.integers(0, 1), st.data())
def test_no_shape_of_content_makes_a_field_raise(index, dropped, data):
    attributes = CONTENT_SPANS[index].copy()
    telling = [
        key for key in attributes if any(word in key.lower() for word in ("put", "prompt", "tool", "doc"))
    ]
    for key in data.draw(st.lists(st.sampled_from(telling or ["input.value"]), min_size=1, max_size=4)):
        attributes[key] = with_one_odd_value(attributes.get(key), data.draw)
    read_everything(make_view(attributes, dropped_attributes_count=dropped))


def test_a_lookup_adds_no_attribute():
    span = Span(make_span({"a": 1}).SerializeToString(), {})
    read_everything(span)
    assert list(span.raw) == ["a"]
