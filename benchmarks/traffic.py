"""Seeded spans of a chosen size, as an instrumented agent would send them."""

import random
import re
from collections.abc import Iterator

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.policy import CODENAMES, DISCLAIMER
from tests.support.otlp import as_json, make_request, make_span, recorded_requests, views_of

_PROSE = """the order was shipped on monday and should arrive within three days please check your account for
tracking details refund policy allows returns our team can help with billing questions thanks"""
_WORDS = _PROSE.split()
_DISTINCT = 500
_JSON_ID = re.compile(rb'(?:(?<=Id":")|(?<=Id": "))[0-9a-f]{16,32}(?=")')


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
    rng, templates = random.Random(1), [as_json(request) for request in requests(1000)]
    for number in range(spans // 50):
        yield _with_new_ids(templates[number % len(templates)], rng)


def recorded(libraries: list[str], at_least: int) -> tuple[int, Iterator[bytes]]:
    """The libraries' own requests over and over, each time under new ids, and how many spans that makes."""
    rng = random.Random(1)
    payloads = [payload for library in sorted(libraries) for payload in recorded_requests(library)]
    in_a_round = sum(len(views_of(payload)) for payload in payloads)
    rounds = -(-at_least // in_a_round)
    return rounds * in_a_round, (_with_new_ids(payload, rng) for _ in range(rounds) for payload in payloads)


def _with_new_ids(payload: bytes, rng: random.Random) -> bytes:
    if payload.startswith(b"{"):
        return _JSON_ID.sub(lambda found: rng.randbytes(len(found[0]) // 2).hex().encode(), payload)
    request = ExportTraceServiceRequest.FromString(payload)
    for span in (s for group in request.resource_spans for scope in group.scope_spans for s in scope.spans):
        span.trace_id, span.span_id = rng.randbytes(16), rng.randbytes(8)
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
