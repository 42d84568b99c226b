"""Scores as an ExportTraceServiceRequest: each outcome is a new span in its target's trace."""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import msgspec
from xxhash import xxh3_64_digest, xxh3_128_digest

from spanscore.sinks.annotations import annotation
from spanscore.sinks.otlp.attributes import (
    EVENT_NAME,
    SCORE_ID_BYTES,
    Attributes,
    TextAttribute,
    double_attribute,
    export_request,
    text_attribute,
)
from spanscore.spans.encoding import Field, pack_fixed64
from spanscore.spans.subject import Target
from spanscore.tasks.scores import Origin, Scores, salted_score_id
from spanscore_sandbox.results import Outcome

SPAN_ATTRIBUTES = 9

_SPAN, _NAME, _EVENT = Field(2), Field(5), Field(11)
_TRACE_ID, _SPAN_ID, _PARENT_ID = Field(1)[16], Field(2)[8], Field(4)[8]
_LINK = Field(13)[len(_TRACE_ID) + 16 + len(_SPAN_ID) + 8]
_KIND_INTERNAL, _START_TIME, _END_TIME = b"\x30\x01", b"\x39", b"\x41"
_EVENT_NAME, _EVENT_TIME = Field(2)(EVENT_NAME), b"\x09"
_EVENT_TAIL_BYTES = SCORE_ID_BYTES + len(_EVENT_TIME) + 8

_Template: TypeAlias = tuple[bytes, list[tuple[bytes, bytes]]]
"""What equal outcomes share: the span id's salt, and for each event its first bytes and its id's salt."""

_on_span, _on_event = Attributes(SPAN_ATTRIBUTES), Attributes(3)


def encode_evaluation_spans(
    scores: Scores, extra: Callable[[Origin, Target, Outcome], bytes] | None = None
) -> bytes:
    """`extra` gives further fields for each span."""
    origin, by_project = scores.origin, defaultdict(list)
    shared = _shared_fields(origin) + _START_TIME
    templates: dict[int, _Template] = {}  # Equal outcomes from a worker are one object, and most are equal.
    for target, outcome in zip(scores.targets, scores.outcomes, strict=True):
        if (template := templates.get(id(outcome))) is None:
            template = templates[id(outcome)] = _template(origin, outcome)
        span_salt, events = template
        time, parent = pack_fixed64(target.end_ns), target.span_id
        trace = target.trace_id or xxh3_128_digest(target.identity)  # A dataset's row has no trace.
        ids, own_id = _TRACE_ID + trace + _SPAN_ID, xxh3_64_digest(span_salt + target.identity)
        parts = [ids, own_id, shared, time, _END_TIME, time, _on_span.of_target(target)]
        if parent:
            parts += _PARENT_ID, parent, _LINK, ids, parent
        for head, salt in events:
            parts += head, salted_score_id(salt, target).encode(), _EVENT_TIME, time
        if extra:
            parts.append(extra(origin, target, outcome))
        span = b"".join(parts)
        by_project[target.project].append(_SPAN[len(span)] + span)
    return export_request(by_project)


def _template(origin: Origin, outcome: Outcome) -> _Template:
    events = []
    for result in outcome:
        head = _EVENT_NAME + _on_event.before_score_id(origin, result)
        events.append((_EVENT[len(head) + _EVENT_TAIL_BYTES] + head, origin.score_salt(result)))
    return origin.evaluation_span_salt(outcome), events


@lru_cache(maxsize=1024)
def _shared_fields(origin: Origin) -> bytes:
    return (
        _NAME(f"evaluate {origin.name}".encode())
        + _KIND_INTERNAL
        + text_attribute(SPAN_ATTRIBUTES, "openinference.span.kind", "EVALUATOR")
        + _on_span.of_origin(origin)
    )


_PREFIXES = {"span": "evaluations", "trace": "trace.evaluations", "session": "session.evaluations"}


def encode_evaluation_spans_with_feedback(scores: Scores) -> bytes:
    return encode_evaluation_spans(scores, _feedback)


def _feedback(origin: Origin, target: Target, outcome: Outcome) -> bytes:
    parts = []
    for index, result in enumerate(outcome):
        for field, value in msgspec.structs.asdict(annotation(origin, target, result)).items():
            key = f"{_PREFIXES[origin.scope]}.{index}.evaluation.{field}"
            if isinstance(value, str):
                parts.append(_text(key)(value.encode()))
            elif isinstance(value, dict):
                parts.append(_text(key)(msgspec.json.encode(value)))
            elif value is not None:
                parts.append(double_attribute(SPAN_ATTRIBUTES, key, value))
    return b"".join(parts)


@lru_cache(maxsize=64)
def _text(key: str) -> TextAttribute:
    return TextAttribute(SPAN_ATTRIBUTES, key)
