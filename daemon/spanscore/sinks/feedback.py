"""Carrier spans that also state their scores in OpenInference's feedback attributes."""

from functools import lru_cache

import msgspec

from spanscore.sinks.annotations import annotation
from spanscore.sinks.carriers import SPAN_ATTRIBUTES, encode_carriers
from spanscore.sinks.wire import TextAttribute, double_attribute
from spanscore.subject import Target
from spanscore.tasks.scores import Origin, Scores
from spanscore_sandbox.results import Outcome

_PREFIXES = {"span": "evaluations", "trace": "trace.evaluations", "session": "session.evaluations"}


def encode_carriers_with_feedback(scores: Scores) -> bytes:
    return encode_carriers(scores, _feedback)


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
