"""Scores as they travel to the sinks, and their stable ids."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_hexdigest

from spanscore.spans.subject import Scope, Target
from spanscore.tasks.quality import Quality
from spanscore_sandbox.results import Outcome, Result

BY_STUDENT = {"answered_by": "student"}
"""The metadata of a score that a judge's student gave in its model's place."""


def is_by_student(metadata: Mapping[str, object] | None) -> bool:
    return metadata is not None and metadata.get("answered_by") == "student"


@dataclass(frozen=True)
class Origin:
    """Which binding of which task made a score."""

    scope: Scope
    task: str
    name: str
    """The binding's, which is its evaluator's unless the task gives another."""
    evaluator: str
    version: str
    judged: bool = False
    """A model made it, not code."""

    @property
    def key(self) -> tuple[str, str]:
        """Stays the same across the binding's versions."""
        return self.task, self.name

    @property
    def title(self) -> str:
        return f"{self.task}/{self.name}"

    @cached_property
    def _salts(self) -> tuple[bytes, bytes]:
        parts = (self.scope, self.task, self.name, self.version)
        return msgspec.json.encode((*parts, False)), msgspec.json.encode((*parts, True))

    def score_name(self, result: Result) -> str:
        if not result.name:
            return self.name
        # A renamed binding keeps its scores apart from those of the same evaluator's other uses.
        return result.name if self.name == self.evaluator else f"{self.name}.{result.name}"

    def score_id(self, target: Target, result: Result) -> str:
        return salted_score_id(self.score_salt(result), target)

    def score_salt(self, result: Result) -> bytes:
        """A later success is not a repeat of a failure, so their ids differ."""
        return self._salts[result.error is not None] + msgspec.json.encode(self.score_name(result))

    def evaluation_span_salt(self, outcome: Outcome) -> bytes:
        return self._salts[has_failed(outcome)]


def salted_score_id(salt: bytes, target: Target) -> str:
    return xxh3_128_hexdigest(salt + target.identity)


class Usage(msgspec.Struct, frozen=True, gc=False, omit_defaults=True):
    """What the call behind a result used."""

    input_tokens: int
    output_tokens: int
    cost: float | None = None


class Judged(Result, frozen=True, gc=False):
    """A judge's result. It is a type of its own, so that a sandboxed evaluator cannot claim usage."""

    usage: Usage | None = None
    seconds: float = 0.0


@dataclass(frozen=True, slots=True)
class Scores:
    """One binding's outcomes for many targets, side by side. No outcome is empty."""

    origin: Origin
    targets: list[Target]
    outcomes: list[Outcome]
    quality: Quality = field(default_factory=Quality)
    known_words: frozenset[str] = frozenset()
    """The labels and score names that cannot be span text."""

    def __len__(self) -> int:
        return len(self.targets)

    def holding(self, targets: list[Target], outcomes: list[Outcome]) -> "Scores":
        return Scores(self.origin, targets, outcomes, self.quality, self.known_words)

    def only(self, wanted: Callable[[Target], bool]) -> "Scores":
        kept = list(map(wanted, self.targets))
        return self.holding(list(compress(self.targets, kept)), list(compress(self.outcomes, kept)))

    def slices(self, size: int) -> list["Scores"]:
        if len(self) <= size:
            return [self]
        cuts = (slice(start, start + size) for start in range(0, len(self), size))
        return [self.holding(self.targets[cut], self.outcomes[cut]) for cut in cuts]


class Shortfall(NamedTuple):
    """Of the calls that were handed to the sinks, those that not every sink has."""

    rejected: int = 0
    queued: int = 0


def has_failed(outcome: Outcome) -> bool:
    for result in outcome:  # noqa: SIM110  A generator costs four times as much, for every score.
        if result.error is not None:
            return True
    return False
