"""Weighted means and their intervals, from running sums.

Scores are not independent: a session's turns are alike, and so are a trace's spans. So the sums are over
*units*, each of which is a session, a trace or a row, with the total weight and the mean of its scores.
"""

import math
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

Interval: TypeAlias = tuple[float, float]
Verdict: TypeAlias = Literal["better", "worse", "undecided"]

_ALPHA = 0.025
"""Of a comparison. The bound is asymptotic, so half of the 5% that is promised is kept in reserve."""
_CONTINUITY = 0.25
"""Of one unit. Without it, Wilson's interval covers as little as 84% where failures are rare."""
_Z = 1.959964
_T_OF_FEW = (12.706, 4.303, 3.182, 2.776, 2.571)
_TIGHTEST_AT = 1000
"""The number of units, in both groups together, for which the confidence sequence is tuned."""


@dataclass(slots=True)
class Sums:
    """Sums of disjoint sets of units can be merged."""

    count: int = 0
    """Of scores."""
    units: int = 0
    weight: float = 0.0
    total: float = 0.0
    """Of the weighted scores."""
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
        """Holds the true mean with 95% confidence, if it is asked for once."""
        is_on_scale = scale[0] <= self.lowest and self.highest <= scale[1]
        margins = _margins(self, scale if is_on_scale else (self.lowest, self.highest), _Z, is_on_scale)
        if margins is None or (mean := self.mean) is None:
            return None
        floor = scale[0] if is_on_scale else 0.0 if self.lowest >= 0 else -math.inf
        return max(floor, mean - margins[0]), min(scale[1] if is_on_scale else math.inf, mean + margins[1])


def difference_interval(
    group: Sums, baseline: Sums, scale: Interval = (0.0, 1.0), comparisons: int = 1
) -> Interval | None:
    """For the group's mean minus the baseline's. It may be asked for again and again as scores come in.

    With 95% confidence, it never misses the truth in any of that many `comparisons`. The two means' margins
    are joined as Newcombe does, at the width of a Gaussian-mixture confidence sequence (Waudby-Smith et al.).
    """
    if group.mean is None or baseline.mean is None:
        return None
    seen = min(group.lowest, baseline.lowest), max(group.highest, baseline.highest)
    is_on_scale = scale[0] <= seen[0] and seen[1] <= scale[1]
    z = _sequence_z(4 / (1 / group.effective_units + 1 / baseline.effective_units), _ALPHA / comparisons)
    own, base = (_margins(sums, scale if is_on_scale else seen, z, is_on_scale) for sums in (group, baseline))
    if own is None or base is None:
        return None
    difference = group.mean - baseline.mean
    return difference - math.hypot(own[0], base[1]), difference + math.hypot(own[1], base[0])


def paired_interval(differences: Sums, scale: Interval) -> Interval | None:
    """For the mean change over pairs. A change as large as any that was seen may go either way."""
    largest = max(-differences.lowest, differences.highest) or scale[1] - scale[0]
    return differences.interval((-largest, largest))


def verdict_of(interval: Interval | None, sign: int) -> Verdict:
    """`sign` is 1 where higher is better, and -1 where lower is."""
    if interval is None or interval[0] <= 0 <= interval[1]:
        return "undecided"
    return "better" if interval[0] * sign > 0 else "worse"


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
        t = _T_OF_FEW[freedom - 1] if freedom <= len(_T_OF_FEW) else _Z + 2.37 / freedom + 3.2 / freedom**2
        least = z * t / _Z * math.sqrt(variance / freedom)

    def towards(room: float) -> float:
        if room <= 0:
            return least
        slope = pull * (room - variance / room)
        margin = (slope + math.sqrt(slope * slope + 4 * (1 + pull) * pull * variance)) / (2 + 2 * pull)
        return max(least, min(room, margin + step))

    margins = towards(mean - ends[0]), towards(ends[1] - mean)
    return margins if math.isfinite(variance + sum(margins)) else None
