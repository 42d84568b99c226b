"""Seeded spans of a chosen size, as an instrumented agent would send them."""

import random
import re
from collections.abc import Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.policy import CODENAMES, DISCLAIMER
from spanscore.spans.fields import SESSION_KEYS
from spanscore.spans.otlp import shallow_decode
from tests.support.otlp import as_json, key_values, make_request, make_span, recorded_requests, views_of

_PROSE = """the order was shipped on monday and should arrive within three days please check your account for
tracking details refund policy allows returns our team can help with billing questions thanks"""
_WORDS = _PROSE.split()
_DISTINCT = 500
_SESSION = b"renamed-each-round"


def requests(spans: int, per_record: int = 50, size: int = 4096, services: int = 1) -> Iterator[bytes]:
    """Every span has its own ids. The texts repeat every few hundred spans."""
    rng = random.Random(1)
    templates = [_span(rng, size) for _ in range(min(_DISTINCT, spans))]
    for first in range(0, spans, per_record):
        batch = [type(templates[0])() for _ in range(min(per_record, spans - first))]
        for span in batch:
            span.CopyFrom(rng.choice(templates))
            span.trace_id, span.span_id = rng.randbytes(16), rng.randbytes(8)
        yield make_request(batch, {"service.name": f"service-{rng.randrange(services)}", "host.name": "a"})


def json_requests(spans: int) -> Iterator[bytes]:
    return repeated([as_json(request) for request in requests(1000)], spans // 1000)


def recorded(libraries: list[str], at_least: int, *, as_sent: bool = True) -> tuple[int, Iterator[bytes]]:
    """The libraries' own requests over and over, and how many spans that makes.

    Unless `as_sent`, OTLP/JSON becomes protobuf, and each library's traces of one round are a session.
    """
    payloads = [
        payload if as_sent else _in_session(payload, number)
        for number, library in enumerate(libraries)
        for payload in recorded_requests(library)
    ]
    in_a_round = sum(len(views_of(payload)) for payload in payloads)
    rounds = -(-at_least // in_a_round)
    return rounds * in_a_round, repeated(payloads, rounds)


def repeated(payloads: list[bytes], rounds: int, ids_from: list[bytes] | None = None) -> Iterator[bytes]:
    """Each round has ids of its own, by which spans still find their parents and log records their spans."""
    spans = [span for payload in ids_from or payloads for span in views_of(payload)]
    ids = sorted({each for span in spans for each in (span.trace_id, span.span_id)})
    forms = [*ids, *(each.hex().encode() for each in ids), _SESSION]
    pieces = [re.split(b"(%s)" % b"|".join(map(re.escape, forms)), payload) for payload in payloads]
    rng = random.Random(1)
    for _ in range(rounds):
        new = [rng.randbytes(len(each)) for each in ids]
        new += [each.hex().encode() for each in (*new, rng.randbytes(len(_SESSION) // 2))]
        renamed = dict(zip(forms, new, strict=True))
        for parts in pieces:
            yield b"".join([renamed.get(part, part) for part in parts])


def _in_session(payload: bytes, number: int) -> bytes:
    request = ExportTraceServiceRequest()
    for group in shallow_decode(payload):
        resource_spans = request.resource_spans.add()
        resource_spans.resource.ParseFromString(group.encoded_resource)
        spans = resource_spans.scope_spans.add().spans
        for encoded in group.spans:
            (span := spans.add()).ParseFromString(encoded)
            others = [pair for pair in span.attributes if pair.key not in SESSION_KEYS]
            if len(others) < len(span.attributes) or not span.parent_span_id:
                others += key_values({"session.id": f"{number}-{_SESSION.decode()}"})
                span.ClearField("attributes")
                span.attributes.extend(others)
    return request.SerializeToString()


def _text(rng: random.Random, length: int) -> str:
    return " ".join(rng.choices(_WORDS, k=length // 4 + 1))[:length]


def _span(rng: random.Random, size: int):
    """At 4 KB it has 30 attributes, and an answer of about 400 characters."""
    ending = rng.choice([DISCLAIMER, DISCLAIMER, "", CODENAMES[0].lower()])
    attributes = {"openinference.span.kind": "AGENT", "output.value": f"{_text(rng, size // 11)} {ending}"}
    if size >= 2048:
        attributes |= {"session.id": f"session-{rng.randrange(1000)}", "llm.model_name": "gpt-4o-mini"}
        attributes |= {f"llm.token_count.{part}": rng.randrange(900) for part in ("prompt", "completion")}
        attributes |= {f"app.context.field_{n}": _text(rng, 20) for n in range(13)}
        for turn in range(5):
            attributes[f"llm.input_messages.{turn}.message.role"] = ("user", "assistant")[turn % 2]
            attributes[f"llm.input_messages.{turn}.message.content"] = _text(rng, size // 16)
    if (room := size - make_span(attributes).ByteSize() - 20) > 0:
        attributes["input.value"] = _text(rng, room)
    return make_span(attributes, name="agent")
