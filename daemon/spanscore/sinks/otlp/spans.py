"""Scores as an ExportTraceServiceRequest: each outcome rides on a new span in its target's trace."""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache

import msgspec
from xxhash import xxh3_128_digest

from spanscore.sinks.annotations import annotation
from spanscore.sinks.otlp.attributes import (
    EVENT_NAME,
    Attributes,
    TextAttribute,
    double_attribute,
    export_request,
    text_attribute,
)
from spanscore.spans.encoding import Field, pack_fixed64
from spanscore.spans.subject import Target
from spanscore.tasks.scores import Origin, Scores
from spanscore_sandbox.results import Outcome

SPAN_ATTRIBUTES = 9

_SPAN, _EVENT, _LINK = Field(2), Field(11), Field(13)
_TRACE_ID, _SPAN_ID, _PARENT_ID, _NAME = Field(1), Field(2), Field(4), Field(5)
_KIND_INTERNAL, _START_TIME, _END_TIME = b"\x30\x01", b"\x39", b"\x41"
_EVENT_NAME_AND_TIME = Field(2)(EVENT_NAME) + b"\x09"

_on_span, _on_event = Attributes(SPAN_ATTRIBUTES), Attributes(3)


def encode_evaluation_spans(
    scores: Scores, extra: Callable[[Origin, Target, Outcome], bytes] | None = None
) -> bytes:
    """`extra` gives further fields for each span."""
    origin, by_project = scores.origin, defaultdict(list)
    shared = _shared_fields(origin) + _START_TIME
    for target, outcome in zip(scores.targets, scores.outcomes, strict=True):
        time, parent, own_id = (
            pack_fixed64(target.end_ns),
            target.span_id,
            origin.evaluation_span_id(target, outcome),
        )
        trace = target.trace_id or xxh3_128_digest(target.identity)  # A dataset's row has no trace.
        ids = _TRACE_ID[len(trace)] + trace + _SPAN_ID[8]
        parts = [ids, own_id, shared, time, _END_TIME, time, _on_span.of_target(target)]
        if parent:
            parts += _PARENT_ID[8], parent, _LINK[len(ids) + 8], ids, parent
        for result in outcome:
            attributes = _on_event.of_result(origin, target, result)
            length = len(_EVENT_NAME_AND_TIME) + 8 + len(attributes)
            parts += _EVENT[length], _EVENT_NAME_AND_TIME, time, attributes
        if extra:
            parts.append(extra(origin, target, outcome))
        span = b"".join(parts)
        by_project[target.project].append(_SPAN[len(span)] + span)
    return export_request(by_project)


@lru_cache(maxsize=1024)
def _shared_fields(origin: Origin) -> bytes:
    return (
        _NAME(f"evaluate {origin.entry}".encode())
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
