"""Weighted means whose intervals count a session's scores as one, in fixed memory.

Each session, or else each trace, is hashed to one of a few slots. Sessions are independent, so the slots'
squared residuals add up, on average, to the sessions' own.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from operator import add, mul, sub
from typing import Any, NamedTuple, Self

from spanscore.analysis.estimates import Sums

SLOTS = 128

_UNBIASED = SLOTS / (SLOTS - 1)
_RECENT_SECONDS = 3600
_RECENT_COUNT = 100


class WeightedValues(NamedTuple):
    """Values that share one weight. `slots` and `times` give each value's slot and how often it came."""

    weight: float
    values: Sequence[float]
    slots: Sequence[int]
    times: Sequence[int]


@dataclass(slots=True)
class SlotSums:
    weights: list[float] = field(default_factory=lambda: [0.0] * SLOTS)
    totals: list[float] = field(default_factory=lambda: [0.0] * SLOTS)
    moments: list[float] = field(default_factory=lambda: [0.0] * 3)
    """The sums of w², w²x and w²x², for values x with weights w."""
    count: int = 0
    lowest: float = math.inf
    highest: float = -math.inf

    @classmethod
    def of_all(cls, parts: Iterable["SlotSums"]) -> "SlotSums":
        whole = cls()
        for part in parts:
            whole = whole._with(part, add) if whole.count else part
        return whole

    def without(self, part: "SlotSums") -> "SlotSums":
        return self._with(part, sub)

    def add(self, new: WeightedValues) -> None:
        weight, values, slots, times = new
        weights, totals, repeated = self.weights, self.totals, list(map(mul, values, times))
        for slot, count, total in zip(slots, times, repeated, strict=True):
            weights[slot] += weight * count
            totals[slot] += weight * total
        for power, moment in enumerate((times, repeated, map(mul, repeated, values))):
            self.moments[power] += weight * weight * sum(moment)
        self.count += sum(times)
        self.lowest, self.highest = min(self.lowest, *values), max(self.highest, *values)

    def sums(self) -> Sums:
        if not self.count:
            return Sums()
        weights, weight, total = self.weights, sum(self.weights), sum(self.totals)
        mean = total / weight
        residuals = [in_slot - mean * each for each, in_slot in zip(weights, self.totals, strict=True)]
        squared_weights = max(_UNBIASED * (_dot(weights, weights) - weight * weight / SLOTS), self.moments[0])
        units = max(1, round(weight * weight / squared_weights))
        spread = _dot(weights, residuals), _UNBIASED * _dot(residuals, residuals)
        return Sums(self.count, units, weight, total, squared_weights, *spread, self.lowest, self.highest)

    def variances(self) -> tuple[float, float]:
        """The variance of one value, and the covariance that values of the same session add to it."""
        sums, (squared_weights, first, second) = self.sums(), self.moments
        mean = sums.total / sums.weight
        own = max(0.0, (second - 2 * mean * first) / squared_weights + mean * mean)
        return own, sums.squared_residuals / squared_weights - own

    def _with(self, other: "SlotSums", operation: Any) -> Self:
        return type(self)(
            list(map(operation, self.weights, other.weights)),
            list(map(operation, self.totals, other.totals)),
            list(map(operation, self.moments, other.moments)),
            operation(self.count, other.count),
            min(self.lowest, other.lowest),
            max(self.highest, other.highest),
        )


_NOTHING = SlotSums()


@dataclass(slots=True)
class RunningMean:
    whole: SlotSums = field(default_factory=SlotSums)
    _earlier: tuple[SlotSums, SlotSums] = (_NOTHING, _NOTHING)
    """Copies of `whole`, at least an hour apart."""
    _copied_at: float | None = None

    @property
    def recent(self) -> SlotSums:
        """The sums over the last hour or two, or over longer if the values are few."""
        return self.whole.without(self._earlier[0])

    def add(self, values: WeightedValues, now: float) -> None:
        latest = self._earlier[1]
        if self._copied_at is None:
            self._copied_at = now
        elif now - self._copied_at >= _RECENT_SECONDS and self.whole.count - latest.count >= _RECENT_COUNT:
            self._earlier, self._copied_at = (latest, self.whole.without(_NOTHING)), now
        self.whole.add(values)

    def absorb(self, other: "RunningMean") -> None:
        """Adds another mean's values to the whole, but not to `recent`."""
        self.whole, older, newer = (own._with(other.whole, add) for own in (self.whole, *self._earlier))
        self._earlier = older, newer


def _dot(left: Sequence[float], right: Sequence[float]) -> float:
    return sum(map(mul, left, right))  # type: ignore[no-any-return]
