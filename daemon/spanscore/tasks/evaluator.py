"""What a task needs from an evaluator, however that evaluator is run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

from spanscore.spans.subject import Value
from spanscore_sandbox.results import Outcome, Result

Arguments: TypeAlias = dict[str, Value]


class _NotStarted(tuple[Result, ...]):
    pass


NOT_STARTED = _NotStarted()
"""The empty outcome of a call that no worker took up in the time that its caller would wait."""


@dataclass(frozen=True)
class Parameter:
    name: str
    required: bool
    paths: tuple[str, ...] = ()
    """Where a convention looks when the task maps nothing. Empty means by the parameter's name."""


@dataclass(frozen=True)
class Signature:
    parameters: tuple[Parameter, ...]
    takes_any: bool
    """It accepts variables beyond its parameters."""
    digest: str
    """Changes with the code, params and requirements, and never with where the files lie."""
    literals: frozenset[str] = frozenset()
    """Text that stands in its source or params, and so cannot have come from a span."""
    files: tuple[Path, ...] = ()
    """Those that it was read from, for a reload to watch."""


@dataclass(frozen=True)
class Evaluated:
    outcomes: list[Outcome]
    """One for each call, in order."""
    seconds: Sequence[float]
    """How long each call that ran took."""
    printed: str = ""


class CannotLoad(Exception):
    """The evaluator is unusable until the user changes it. The message gives the place and the fix."""


class Evaluator(Protocol):
    @property
    def signature(self) -> Signature: ...

    @property
    def suspended(self) -> bool:
        """It keeps timing out, so for now it is tried only now and then."""

    @property
    def seconds_per_call(self) -> float:
        """A recent mean, or 0 before any call."""

    async def evaluate(self, calls: Sequence[Arguments], /, wait: float | None = None) -> Evaluated:
        """What a call does becomes its outcome. One that has not started after `wait` s is NOT_STARTED.

        Safe to run concurrently. With no `wait`, it raises Failed if every call times out.
        """

    async def aclose(self) -> None: ...
