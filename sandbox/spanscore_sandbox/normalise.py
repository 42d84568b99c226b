"""Turns whatever an evaluator returns into one line of JSON that holds its Outcome."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from spanscore_sandbox.conventions import in_native_shape
from spanscore_sandbox.plain_data import (
    MAX_METADATA_DEPTH,
    fields_of,
    metadata_of,
    scalar,
    shortened,
    well_formed,
)
from spanscore_sandbox.protocol import MAX_OUTCOME_BYTES, MAX_SCORES, dropped_metadata
from spanscore_sandbox.results import Failure, Outcome, Result, failed

MAX_NAME = 200
MAX_LABEL = 1000
MAX_EXPLANATION = 8000

_FIELDS = frozenset({"score", "label", "explanation", "metadata", "name"})
_REASONS = ("reason", "reasoning", "rationale")
_SHAPES = "return a number, a bool, a label, a dict with `score` or `label`, a list of named dicts, or None"

_encode = msgspec.json.Encoder().encode
_TRUE, _FALSE = (_encode((Result(float(truth), str(truth).lower()),)) for truth in (True, False))


class _Bad(Exception):
    pass


def encode_value(value: Any) -> bytes:
    """The commonest shapes take a fast path, where a short encoding shows that no limit is passed."""
    kind = type(value)
    try:
        if kind is dict:
            score, label = value.get("score"), value.get("label")
            explanation, metadata = value.get("explanation"), value.get("metadata")
            if (
                (type(score) is float or type(score) is int)
                and -1e300 < score < 1e300
                and (label is None or type(label) is str)
                and (explanation is None or type(explanation) is str)
                and (metadata is None or type(metadata) is dict)
                and len(value) == 1 + (label is not None) + (explanation is not None) + (metadata is not None)
                and len(line := _encode(((score, label, explanation, None, metadata or None),))) <= MAX_LABEL
                and (not metadata or line.count(b"[") + line.count(b"{") <= MAX_METADATA_DEPTH)
            ):
                return line
        elif kind is bool:
            return _TRUE if value else _FALSE
        elif (kind is float or kind is int) and -1e300 < value < 1e300:
            return _encode(((value,),))
        elif kind is str and len(value) <= MAX_LABEL:
            return _encode(((None, value),))
    except (TypeError, ValueError, RecursionError):
        pass
    return encode_outcome(outcome_of(in_native_shape(value)))


def encode_outcome(outcome: Outcome) -> bytes:
    if len(line := _encode(outcome)) < MAX_OUTCOME_BYTES:
        return line
    share = MAX_OUTCOME_BYTES // len(outcome)
    if len(line := _encode([_trimmed(result, share) for result in outcome])) < MAX_OUTCOME_BYTES:
        return line
    return _encode(failed("bad_result", f"the result is over {MAX_OUTCOME_BYTES // 1024} KB; return less"))


def _trimmed(result: Result, share: int) -> Result:
    explanation = result.explanation and shortened(result.explanation, share // 12)  # JSON: 6 bytes at worst.
    fits = len(_encode(result.metadata)) <= share // 4
    metadata = result.metadata if fits else dropped_metadata("the call's results are too large")
    return msgspec.structs.replace(result, explanation=explanation, metadata=metadata)


def outcome_of(value: Any) -> Outcome:
    if isinstance(value, list | tuple) and fields_of(value) is None:
        if (fields := _from_tuple(value)) is None:
            return _several(value)
        value = fields
    result = _one(value)
    return () if result is None else (result,)


def _from_tuple(value: Sequence[Any]) -> dict[str, Any] | None:
    """The forms that Arize defines."""
    match list(map(scalar, value)) if isinstance(value, tuple) else None:
        case [numbers.Number() as score, str(explanation)]:
            return {"score": score, "explanation": explanation}
        case [numbers.Number() | None as score, str() | None as label, str() | None as explanation]:
            return {"score": score, "label": label, "explanation": explanation}
    return None


def _several(values: Sequence[Any]) -> Outcome:
    if len(values) > MAX_SCORES:
        return failed("bad_result", f"{len(values)} scores came from one call; return at most {MAX_SCORES}")
    items = [(place, fields_of(value)) for place, value in enumerate(values) if value is not None]
    if items and all(fields is None for _, fields in items):
        return failed("bad_result", f"the result is a {type(values).__name__} of bare values; {_SHAPES}")
    results: dict[str | None, Result] = {}
    for place, fields in items:
        result = _bad("each item of a list must be a dict with a `name`") if fields is None else _one(fields)
        if result is None:
            continue
        if result.name in results:
            taken = f"is named {result.name!r} too" if result.name else "has no `name` either"
            result = _bad(f"an earlier score {taken}; give each its own")
        if result.error and result.name is None and len(items) > 1:
            result = Result(name=f"[{place}]", error=result.error)
        results.setdefault(result.name, result)
    return tuple(results.values())


def _one(value: Any) -> Result | None:
    name = None
    try:
        if (fields := fields_of(value)) is None:
            value = scalar(value)
            if not isinstance(value, str | numbers.Number | None):
                raise _Bad(f"the result is of type {_type_name(value)}; {_SHAPES}")
            fields = {"label" if isinstance(value, str) else "score": value}
        name = _short_text(fields.get("name"), "name", MAX_NAME) or None
        return _from_fields(fields, name)
    except _Bad as problem:
        return _bad(str(problem), name)


def _from_fields(fields: Mapping[Any, Any], name: str | None) -> Result | None:
    score, label = scalar(fields.get("score")), fields.get("label")
    if score is None and label is None:
        if error := fields.get("error"):
            return Result(name=name, error=Failure("exception", shortened(str(error), MAX_LABEL)))
        if "score" in fields or "label" in fields:
            return None
        keys = shortened(", ".join(map(repr, fields)), MAX_NAME) or "none"
        raise _Bad(f"the result has neither `score` nor `label`; its keys are {keys}")
    extras = {key: field for key, field in fields.items() if key not in _FIELDS}
    explanation = fields.get("explanation")
    if explanation is None:
        explanation = next((extras.pop(key) for key in _REASONS if key in extras), None)
    return Result(
        None if score is None else _number(score),
        _short_text(score if label is None and isinstance(score, bool) else label, "label", MAX_LABEL),
        None if explanation is None else shortened(str(explanation), MAX_EXPLANATION),
        name,
        metadata_of(fields.get("metadata"), extras),
    )


def _number(score: Any) -> float:
    if isinstance(score, complex) or not isinstance(score, numbers.Number):
        raise _Bad(f"`score` is of type {_type_name(score)}; make it a number")
    try:
        number = float(score)  # type: ignore[arg-type]
    except (OverflowError, ValueError):
        number = math.inf
    if not math.isfinite(number):
        raise _Bad(f"the score is {number}; return a finite number, or None if the evaluator does not apply")
    return number


def _short_text(value: Any, field: str, limit: int) -> str | None:
    value = scalar(value)
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() <= 64):
        return str(value).lower()
    if not isinstance(value, str | None):
        raise _Bad(f"`{field}` is of type {_type_name(value)}; make it text")
    if value and len(value) > limit:
        raise _Bad(f"the {field} is over {limit} characters; put long text in `explanation`")
    return None if value is None else well_formed(value)


def _type_name(value: Any) -> str:
    return shortened(type(value).__name__, MAX_NAME)


def _bad(message: str, name: str | None = None) -> Result:
    return Result(name=name, error=Failure("bad_result", message))
