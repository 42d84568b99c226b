"""What one call of an evaluator yields."""

from typing import Any, TypeAlias

from msgspec import Struct


class Failure(Struct, frozen=True, gc=False):
    type: str
    message: str


class Result(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """One score, or with `error` set, the reason why there is none."""

    score: float | None = None
    label: str | None = None
    explanation: str | None = None
    name: str | None = None
    metadata: dict[str, Any] | None = None
    error: Failure | None = None


Outcome: TypeAlias = tuple[Result, ...]
"""All that one call returned. Empty means that the evaluator does not apply."""


def failed(error_type: str, message: str) -> Outcome:
    return (Result(error=Failure(error_type, message)),)
