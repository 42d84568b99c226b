"""A histogram of any number of scores, in flat memory."""

import math
from collections import Counter
from collections.abc import Sequence

from spanscore.analysis.results import Bin

_BINS = 5
_MAX_DISTINCT = 4096
_COARSE_STEPS = 2000
_NUDGE = 1e-9
"""0.6 / 0.2 is just under 3."""


class ScoreHistogram:
    def __init__(self) -> None:
        self.minimum, self.maximum = math.inf, -math.inf
        self._values: Counter[float] = Counter()

    def add(self, values: Sequence[float]) -> None:
        self.minimum, self.maximum = min([self.minimum, *values]), max([self.maximum, *values])
        self._values.update(values)
        if len(self._values) > _MAX_DISTINCT:
            self._coarsen()

    def bins(self) -> list[Bin]:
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
        return round_step(max(self.maximum / steps - self.minimum / steps, abs(self.maximum) / 1e12))


def round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least that."""
    power = 10.0 ** math.floor(math.log10(max(least, 1e-300)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
