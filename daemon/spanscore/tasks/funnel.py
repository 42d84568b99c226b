"""Accounts for every subject: seen = scored + failed + skipped + pending + handed_on."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import filterfalse
from typing import Self

from spanscore.tasks.scores import Origin, Shortfall, has_failed
from spanscore_sandbox.results import Outcome, Result


class Skip(StrEnum):
    NOT_SAMPLED = "not_sampled"
    FILTERED = "filtered"
    BAD_SPAN = "bad_span"
    UNFINISHED = "unfinished"
    INCOMPLETE = "incomplete"
    TOO_LARGE = "too_large"
    MISSING_VARIABLE = "missing_variable"
    NOT_APPLICABLE = "not_applicable"
    CONDITION = "condition"
    BUDGET = "budget"
    MAX_CALLS = "max_calls"
    OWN_CALL = "own_call"
    DUPLICATE = "duplicate"
    REJECTED = "rejected"
    REMOVED = "removed"


class Skipped(tuple[Result, ...]):
    """An empty outcome that says why it is empty."""

    reason: Skip

    def __new__(cls, reason: Skip) -> Self:
        skipped = super().__new__(cls)
        skipped.reason = reason
        return skipped


class _HandedOn(tuple[Result, ...]):
    pass


HANDED_ON = _HandedOn()
"""The empty outcome of a call that another stage will make."""


@dataclass(slots=True)
class Funnel:
    seen: int = 0
    arrived: int = field(default=0, compare=False)
    """Like `seen`, but counts work that goes through a queue only once."""
    scored: int = 0
    failed: int = 0
    pending: int = 0
    handed_on: int = 0
    """Queued in an internal topic, or left to the partition's next owner. Each is seen again there."""
    skipped: Counter[Skip] = field(default_factory=Counter)
    last_missing: str | None = None
    """Why a variable last had no value."""

    def settle(self, outcomes: Sequence[Outcome], shortfall: Shortfall | None = None) -> None:
        """Counts pending calls whose scores, if any, have been delivered."""
        empty = list(filterfalse(None, outcomes))
        failed = sum(map(has_failed, outcomes))
        self.pending -= len(outcomes)
        self.failed += failed
        self.scored += len(outcomes) - len(empty) - failed
        for outcome in empty:
            if outcome is HANDED_ON:
                self.handed_on += 1
            else:
                self.skipped[outcome.reason if isinstance(outcome, Skipped) else Skip.NOT_APPLICABLE] += 1
        if shortfall:
            # A sink does not always say which it rejected, so they are taken to be scores and not errors.
            short_of_scores = min(sum(shortfall), len(outcomes) - len(empty) - failed)
            self.scored -= short_of_scores
            self.failed -= sum(shortfall) - short_of_scores
            self.skipped[Skip.REJECTED] += shortfall.rejected
            self.handed_on += shortfall.queued

    def abandon(self, calls: int) -> None:
        """Leaves pending calls to whoever reads their records next."""
        self.pending -= calls
        self.handed_on += calls


class Funnels(defaultdict[tuple[str, str], Funnel]):
    """A funnel for each task and binding name. They outlive reloads, as counters should."""

    def __init__(self) -> None:
        super().__init__(Funnel)

    def of(self, origin: Origin) -> Funnel:
        return self[origin.key]
