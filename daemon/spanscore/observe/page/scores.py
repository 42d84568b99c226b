"""One score's mean, interval and groups, and whether a group is clearly worse."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from spanscore.analysis.estimates import Interval, Sums, difference_interval, verdict_of
from spanscore.observe.means import SlotSums
from spanscore.observe.stats import Measure, SeriesStats
from spanscore.tasks.plan import Binding
from spanscore.util.wording import number, percent


@dataclass
class Pooled:
    """The results of one or more series."""

    binding: Binding
    parts: Sequence[SeriesStats]

    @property
    def count(self) -> int:
        return sum(part.means["bad"].whole.count for part in self.parts)

    @property
    def too_large(self) -> int:
        return sum(part.too_large for part in self.parts)

    @cached_property
    def buckets(self) -> list[int]:
        return list(map(sum, zip(*(part.histogram.counts for part in self.parts), strict=True)))

    @cached_property
    def labels(self) -> list[tuple[str, float]]:
        """Each label with its weighted share, the commonest first."""
        weights: Counter[str] = Counter()
        for part in self.parts:
            weights.update(part.label_weights)
        return [(label, weight / weights.total()) for label, weight in weights.most_common()]

    def slots(self, measure: Measure) -> SlotSums:
        return SlotSums.of_all(part.means[measure].whole for part in self.parts)

    @cached_property
    def scores(self) -> Sums:
        return self.slots("score").sums()

    @cached_property
    def bad(self) -> Sums:
        return self.slots("bad").sums()

    @property
    def lacks_threshold(self) -> bool:
        has_verdicts = sum(part.verdicts for part in self.parts) == self.count
        return not has_verdicts and self.binding.quality.needs_threshold(
            self.scores.lowest, self.scores.highest
        )

    @property
    def bad_share(self) -> float | None:
        """The weighted share of bad results. None if no threshold or label says which are bad."""
        is_known = self.scores.count or any(part.verdicts for part in self.parts)
        return self.bad.mean if is_known and not self.lacks_threshold else None


@dataclass
class ScoreFigures:
    name: str
    binding: Binding
    sampled: Pooled
    always: Pooled
    groups: dict[str, Pooled]
    """The sampled results by group, in the order in which the groups first came."""

    @cached_property
    def measure(self) -> Measure | None:
        """What its mean is taken of. None if it has only labels, and none is `pass` or `fail`."""
        return "score" if self.sampled.scores.count else None if self.sampled.bad_share is None else "bad"

    @property
    def scale(self) -> Interval:
        return (self.binding.buckets[0], self.binding.buckets[-1]) if self.measure == "score" else (0.0, 1.0)

    @property
    def sign(self) -> int:
        return self.binding.quality.sign if self.measure == "score" else -1

    def sums(self, pooled: Pooled) -> Sums:
        return pooled.scores if self.measure == "score" else pooled.bad

    def mean(self, pooled: Pooled) -> str:
        mean = (sums := self.sums(pooled)).mean
        if mean is None:
            return ""
        return _number_within(mean, sums.lowest, sums.highest) if self.measure == "score" else percent(mean)

    def interval(self, pooled: Pooled) -> str:
        if not (ends := self.sums(pooled).interval(self.scale)):
            return ""
        shown = [
            _number_within(end, *self.scale) if self.measure == "score" else percent(end) for end in ends
        ]
        return " to ".join(shown)

    @cached_property
    def worse_groups(self) -> list[str]:
        """The groups that are clearly worse than the rest, worst first. The test allows repeated looks."""
        if not self.measure or len(self.groups) < 2:
            return []
        whole, gaps = self.sampled.slots(self.measure), {}
        for name, group in self.groups.items():
            rest = whole.without(group.slots(self.measure)).sums()
            interval = difference_interval(self.sums(group), rest, self.scale, len(self.groups) - 1)
            if interval and verdict_of(interval, self.sign) == "worse":
                gaps[name] = self.sign * sum(interval)
        return sorted(gaps, key=gaps.__getitem__)

    @property
    def badness(self) -> tuple[float, float]:
        """The share of bad results, and then how far the mean is from its scale's best end."""
        if (share := self.sampled.bad_share) is None:
            return -1, 0
        low, high = self.scale
        place = ((self.sums(self.sampled).mean or 0) - low) / (high - low or 1)
        return share, 1 - place if self.sign > 0 else place


def _number_within(value: float, lowest: float, highest: float) -> str:
    """Formats a mean with enough digits that it does not round to `lowest` or `highest`."""
    text = number(value)
    for digits in range(3, 10) if lowest < value < highest and abs(value) < 100 else ():
        if not lowest < float(text) < highest:
            text = f"{value:.{digits}f}"
    return text
