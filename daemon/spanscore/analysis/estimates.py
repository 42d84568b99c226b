"""Weighted means and their intervals, from running sums.

Scores are not independent: a session's turns are alike, and so are a trace's spans. So the sums are over
*units*, each of which is a session, a trace or a row, with the total weight and the mean of its scores.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeAlias

Interval: TypeAlias = tuple[float, float]
Verdict: TypeAlias = Literal["better", "worse", "undecided"]

Z_95 = 1.959964

_ALPHA = 0.025
"""A comparison's error rate. The bound is asymptotic, so half of the promised 5% is kept in reserve."""
_CONTINUITY = 0.25
"""The continuity correction, in units. Without it, coverage falls to 84% where failures are rare."""
_T_OF_FEW = (12.706, 4.303, 3.182, 2.776, 2.571)
"""Student's t for 95%, with 1 to 5 degrees of freedom."""
_TIGHTEST_AT = 1000
"""The number of units, in both groups together, for which the confidence sequence is tuned."""
_TINY = 0.05
"""Scores within this share of the scale, at its bottom, count as tiny."""


class WeightedValue(NamedTuple):
    unit: Hashable
    weight: float
    value: float


@dataclass(slots=True)
class Sums:
    """The running sums behind a weighted mean and its interval. Those of disjoint units can be merged."""

    count: int = 0
    """The number of scores."""
    units: int = 0
    weight: float = 0.0
    total: float = 0.0
    """The sum of each score times its weight."""
    squared_weights: float = 0.0
    weighted_residuals: float = 0.0
    """A unit's residual is its weight times the distance of its mean from the mean of all."""
    squared_residuals: float = 0.0
    lowest: float = math.inf
    highest: float = -math.inf

    @classmethod
    def of_unit(cls, mean: float, weight: float = 1.0, count: int = 1) -> Self:
        """`weight` is the sum of 1/sample_rate over the unit's scores."""
        return cls(count, 1, weight, weight * mean, weight * weight, 0.0, 0.0, mean, mean)

    @classmethod
    def of(cls, values: Iterable[WeightedValue]) -> Self:
        by_unit, sums = defaultdict(list), cls()
        for each in values:
            by_unit[each.unit].append(each)
        for alike in by_unit.values():
            weight = math.fsum(each.weight for each in alike)
            total = math.fsum(each.weight * each.value for each in alike)
            sums.merge(cls.of_unit(total / weight, weight, len(alike)))
        return sums

    def merge(self, other: "Sums") -> None:
        if not other.units:
            return
        mean = (self.total + other.total) / (self.weight + other.weight)
        weighted = squared = 0.0
        for part in (self, other) if self.units else (other,):
            shift = part.total / part.weight - mean
            weighted += part.weighted_residuals + shift * part.squared_weights
            squared += part.squared_residuals + shift * (
                2 * part.weighted_residuals + shift * part.squared_weights
            )
        self.count += other.count
        self.units += other.units
        self.weight += other.weight
        self.total += other.total
        self.squared_weights += other.squared_weights
        self.weighted_residuals, self.squared_residuals = weighted, max(squared, 0.0)
        self.lowest, self.highest = min(self.lowest, other.lowest), max(self.highest, other.highest)

    @property
    def mean(self) -> float | None:
        if not self.units or not math.isfinite(self.total):
            return None
        # Rounding could otherwise put the mean of equal scores beside them.
        return min(max(self.total / self.weight, self.lowest), self.highest)

    @property
    def effective_units(self) -> float:
        """How many units of equal weight would tell as much (Kish)."""
        return self.weight * self.weight / self.squared_weights if self.units else 0.0

    def interval(self, scale: Interval = (0.0, 1.0)) -> Interval | None:
        """The mean's 95% confidence interval. It does not allow for repeated looks."""
        ends, is_on_scale = _ends(self.lowest, self.highest, scale)
        margins = _margins(self, ends, Z_95, is_on_scale)
        if margins is None or (mean := self.mean) is None:
            return None
        floor = scale[0] if is_on_scale else 0.0 if self.lowest >= 0 else -math.inf
        return max(floor, mean - margins[0]), min(scale[1] if is_on_scale else math.inf, mean + margins[1])


def difference_interval(
    group: Sums, baseline: Sums, scale: Interval = (0.0, 1.0), comparisons: int = 1
) -> Interval | None:
    """An interval for the group's mean minus the baseline's, which may be checked again as scores come in.

    With 95% confidence, it never misses the truth in any of that many `comparisons`. The two means' margins
    are joined as Newcombe does, at the width of a Gaussian-mixture confidence sequence (Waudby-Smith et al.).
    """
    if group.mean is None or baseline.mean is None:
        return None
    seen = min(group.lowest, baseline.lowest), max(group.highest, baseline.highest)
    # Groups that are the same miss the same rare scores, so a scale that dwarfs them both need not count.
    ends, is_on_scale = (seen, False) if are_tiny(*seen, scale) else _ends(*seen, scale)
    z = _sequence_z(4 / (1 / group.effective_units + 1 / baseline.effective_units), _ALPHA / comparisons)
    own, base = (_margins(sums, ends, z, is_on_scale) for sums in (group, baseline))
    if own is None or base is None:
        return None
    difference = group.mean - baseline.mean
    return difference - math.hypot(own[0], base[1]), difference + math.hypot(own[1], base[0])


def paired_interval(differences: Sums, scale: Interval) -> Interval | None:
    """An interval for the mean change over pairs. It allows for the largest change seen going either way."""
    largest = max(-differences.lowest, differences.highest) or scale[1] - scale[0]
    return differences.interval((-largest, largest))


def verdict_of(interval: Interval | None, sign: int) -> Verdict:
    """`sign` is 1 where higher is better, and -1 where lower is."""
    if interval is None or interval[0] <= 0 <= interval[1]:
        return "undecided"
    return "better" if interval[0] * sign > 0 else "worse"


def are_tiny(lowest: float, highest: float, scale: Interval) -> bool:
    """Whether scores vary only at the very bottom of their scale, as costs do on the default one."""
    return scale[0] <= lowest < highest <= scale[0] + _TINY * (scale[1] - scale[0])


def _ends(lowest: float, highest: float, scale: Interval) -> tuple[Interval, bool]:
    """Where the scores that a sample has missed may lie, and whether those are the scale's own ends."""
    if scale[0] <= lowest and highest <= scale[1]:
        return scale, True
    if lowest == highest:  # Equal scores do not prove that there are no others.
        return (min(scale[0], lowest), max(scale[1], highest)), False
    return (lowest, highest), False


def _sequence_z(units: float, alpha: float) -> float:
    """How many standard errors a running mean stays within at all times."""
    odds = -2 * math.log(alpha)
    information = units * (odds + math.log(odds + 1)) / _TIGHTEST_AT
    return math.sqrt((1 + 1 / information) * (math.log1p(information) + odds))


def _margins(sums: Sums, ends: Interval, z: float, are_true_ends: bool) -> Interval | None:
    """How far below and above the mean the truth may lie.

    This is Wilson's interval, extended to scores of any value: the truth may differ from the sample by units
    at an end of the scale which the sample happened to miss. Where the ends are only the most extreme scores
    seen, it is at least Student's.
    """
    mean, units = sums.mean, sums.effective_units
    if mean is None or (sums.units < 2 and not are_true_ends):
        return None
    variance, pull = sums.squared_residuals / sums.squared_weights, z * z / units
    least, step = 0.0, _CONTINUITY * (ends[1] - ends[0]) / units
    if not are_true_ends:
        freedom = max(1, round(units) - 1)
        t = _T_OF_FEW[freedom - 1] if freedom <= len(_T_OF_FEW) else Z_95 + 2.37 / freedom + 3.2 / freedom**2
        least = z * t / Z_95 * math.sqrt(variance / freedom)

    def towards(room: float) -> float:
        if room <= 0:
            return least
        slope = pull * (room - variance / room)
        margin = (slope + math.sqrt(slope * slope + 4 * (1 + pull) * pull * variance)) / (2 + 2 * pull)
        return max(least, min(room, margin + step))

    margins = towards(mean - ends[0]), towards(ends[1] - mean)
    return margins if math.isfinite(variance + sum(margins)) else None
