"""Braintrust: `handler(input, output, expected, metadata)`."""

from dataclasses import dataclass, field
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import SHARED
from spanscore_sandbox.conventions.binding import bind_vendor
from spanscore_sandbox.conventions.convention import Arguments, BoundEvaluator, CallingConvention
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.returns import native, one_or_several

_ENTRY = "handler"


@dataclass
class Score:
    name: str
    score: float | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    error: Exception | None = None

    def __post_init__(self) -> None:
        if self.score is not None and not 0 <= self.score <= 1:
            raise ValueError(f"a Score lies between 0 and 1, and this one is {self.score}")


def _one(result: Any) -> object:
    if not isinstance(result, Score):
        return result
    return native(result.score, name=result.name, metadata=result.metadata, error=result.error)


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    return bind_vendor(*callable_of(entry, params, "__call__"), SHARED, one_or_several(_one))


def _fits(function: Any) -> bool:
    in_scope = code.module_names(function)
    return code.name_of(function) == _ENTRY or in_scope.get("Score") is Score or "braintrust" in in_scope


BRAINTRUST = CallingConvention(
    "braintrust",
    _bind,
    fits=_fits,
    entry_name=_ENTRY,
    modules={path: {"Score": Score} for path in ("braintrust", "braintrust.score", "braintrust_core.score")},
    sdks=("braintrust", "braintrust-core"),
)
