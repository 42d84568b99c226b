"""Accounts for every subject: seen = scored + failed + skipped + pending + handed on."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from spanscore.tasks.scores import Origin


class Skip(StrEnum):
    NOT_SAMPLED = "not_sampled"
    FILTERED = "filtered"
    BAD_SPAN = "bad_span"
    INCOMPLETE = "incomplete"
    TOO_LARGE = "too_large"
    MISSING_VARIABLE = "missing_variable"
    NOT_APPLICABLE = "not_applicable"


@dataclass(slots=True)
class Funnel:
    seen: int = 0
    scored: int = 0
    failed: int = 0
    pending: int = 0
    handed_on: int = 0
    """Left to another stage, or to the partition's next owner."""
    skipped: Counter[Skip] = field(default_factory=Counter)
    last_missing: str | None = None
    """Why a variable last had no value."""


class Funnels(defaultdict[tuple[str, str], Funnel]):
    """A funnel for each task and entry name. They outlive reloads, as counters should."""

    def __init__(self) -> None:
        super().__init__(Funnel)

    def of(self, origin: Origin) -> Funnel:
        return self[origin.task, origin.entry]
