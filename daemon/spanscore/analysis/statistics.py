"""The mean, its interval and a histogram of any number of scores, in flat memory."""

import math
from collections import Counter
from collections.abc import Sequence

from spanscore.analysis.results import Bin

_Z = 1.959964
_T_OF_FEW = (12.706, 4.303, 3.182, 2.776, 2.571)
_BINS = 5
_MAX_DISTINCT = 4096
_COARSE_STEPS = 2000
_NUDGE = 1e-9
"""0.6 / 0.2 is just under 3."""


class Statistics:
    def __init__(self) -> None:
        self.count = 0
        self.minimum, self.maximum = math.inf, -math.inf
        self._total = 0.0
        self._squares = 0.0
        """The sum of squared distances from the mean."""
        self._values: Counter[float] = Counter()

    def add(self, values: Sequence[float]) -> None:
        if not values:
            return
        total = sum(values)
        own_mean = total / len(values)
        self._squares += sum([(value - own_mean) * (value - own_mean) for value in values])
        if self.count:
            gap = own_mean - self._total / self.count
            self._squares += gap * gap * self.count * len(values) / (self.count + len(values))
        self.count += len(values)
        self._total += total
        self.minimum, self.maximum = min(self.minimum, *values), max(self.maximum, *values)
        self._values.update(values)
        if len(self._values) > _MAX_DISTINCT:
            self._coarsen()

    @property
    def mean(self) -> float | None:
        # Rounding could otherwise put the mean of equal scores beside them.
        return min(max(self._total / self.count, self.minimum), self.maximum) if self.count else None

    def interval(self) -> tuple[float, float] | None:
        """Wilson's for scores of 0 and 1, which holds up near the ends. Otherwise Student's."""
        mean, count = self.mean, self.count
        if mean is None or not self._values.keys() <= {0, 1}:
            return self.student_interval()
        pull = _Z * _Z / count
        centre = (mean + pull / 2) / (1 + pull)
        margin = math.sqrt(pull * mean * (1 - mean) + pull * pull / 4) / (1 + pull)
        return max(0.0, min(mean, centre - margin)), min(1.0, max(mean, centre + margin))

    def student_interval(self) -> tuple[float, float] | None:
        mean, freedom = self.mean, self.count - 1
        if mean is None or not freedom:
            return None
        t = _T_OF_FEW[freedom - 1] if freedom <= len(_T_OF_FEW) else _Z + 2.37 / freedom + 3.2 / freedom**2
        margin = t * math.sqrt(self._squares / freedom / self.count)
        return mean - margin, mean + margin

    def histogram(self) -> list[Bin]:
        """A bin for each value if they are few. Otherwise equal bins with round edges."""
        if len(self._values) <= _BINS:
            return [Bin(value, value, count) for value, count in sorted(self._values.items())]
        width = self._round_step(_BINS + 1)
        first, last = math.floor(self.minimum / width), math.ceil(self.maximum / width) - 1
        counts: Counter[int] = Counter()
        for value, count in self._values.items():
            counts[max(first, min(last, math.floor(value / width + _NUDGE)))] += count
        return [Bin(width * index, width * (index + 1), counts[index]) for index in range(first, last + 1)]

    def _coarsen(self) -> None:
        """A round step keeps each score on its side of a bin's edge."""
        step = self._round_step(_COARSE_STEPS)
        coarse: Counter[float] = Counter()
        for value, count in self._values.items():
            coarse[math.floor(value / step + _NUDGE) * step] += count
        self._values = coarse

    def _round_step(self, steps: int) -> float:
        """The least of 1, 2 or 5 times a power of ten that covers the scores in so many steps."""
        least = max(self.maximum / steps - self.minimum / steps, abs(self.maximum) / 1e12, 1e-300)
        power = 10.0 ** math.floor(math.log10(least))
        return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
