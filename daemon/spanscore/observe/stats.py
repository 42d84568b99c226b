"""Adds up results in two ways: as counters for Prometheus, and since the last change for the status page."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import mul
from typing import Literal, NamedTuple, TypeAlias

from spanscore.observe.means import RunningMean, WeightedValues
from spanscore.tasks.funnel import Funnel, Skip
from spanscore.tasks.groups import OTHER
from spanscore.tasks.plan import Binding, Task
from spanscore.util.prometheus import Histogram

Measure: TypeAlias = Literal["score", "bad"]
"""What a mean is of: the scores, or 1 for each bad result and 0 for any other."""
MEASURES: tuple[Measure, ...] = ("score", "bad")

_Row: TypeAlias = tuple[float | None, int, int]
"""A score, the slot of its session, and how many times it came."""

_LARGEST = 1e12
"""Scores over this many times the evaluator's scale are left out, as they would swamp a sum's digits."""


class Series(NamedTuple):
    task: str
    evaluator: str
    name: str
    sample: str
    """`sampled`, or `always` for subjects that only the task's `always` let in, which would skew a mean."""
    group: str


class ResultBatch:
    """Results of one series that differ only in their scores and their sessions."""

    def __init__(self, binding: Binding, label: str | None, rate: float, rows: Sequence[_Row]) -> None:
        scores, slots, times = zip(*rows, strict=True)
        self.weight = weight = 1 / rate
        self.count = sum(times)
        self.has_verdict = label is not None and label.lower() in ("pass", "fail")
        is_bad = binding.quality.is_bad
        self.bad = WeightedValues(weight, [is_bad(score, label) for score in scores], slots, times)

        bounds = binding.buckets
        limit = _LARGEST * max(1, abs(bounds[0]), abs(bounds[-1]))
        kept = [(x, slot, n) for x, slot, n in rows if x is not None and -limit < x < limit]
        self.scores = WeightedValues(weight, *zip(*kept, strict=True)) if kept else None
        self.histogram = Histogram(bounds)
        for score, _, count in kept:
            self.histogram.counts[bisect_left(bounds, score)] += count
        self.too_large = 0 if scores[0] is None else self.count - sum(self.histogram.counts)


@dataclass(slots=True)
class SignedSums:
    """rate() cannot use a sum that falls, so the two signs are kept apart."""

    weight: float = 0.0
    squared_weight: float = 0.0
    positive: float = 0.0
    negative: float = 0.0

    def add(self, weight: float, count: int, positive: float, negative: float) -> None:
        self.weight += weight * count
        self.squared_weight += weight * weight * count
        self.positive += weight * positive
        self.negative += weight * negative


@dataclass
class Counters:
    """One series' Prometheus counters, since the process started."""

    histogram: Histogram | None = None
    unweighted: SignedSums = field(default_factory=SignedSums)
    weighted: dict[Measure, SignedSums] = field(default_factory=lambda: defaultdict(SignedSums))
    labels: Counter[str] = field(default_factory=Counter)
    label_weights: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, results: ResultBatch, label: str | None) -> None:
        if label is not None:
            self.labels[label] += results.count
            self.label_weights[label] += results.weight * results.count
        self.weighted["bad"].add(results.weight, *_signed(results.bad))
        if not results.scores:
            return
        if not self.histogram or self.histogram.bounds != results.histogram.bounds:
            self.histogram, self.unweighted = Histogram(results.histogram.bounds), SignedSums()
        count, positive, negative = _signed(results.scores)
        self.weighted["score"].add(results.weight, count, positive, negative)
        self.unweighted.add(1, count, positive, negative)
        self.histogram.merge(results.histogram)
        self.histogram.sum += positive - negative


@dataclass
class SeriesStats:
    """One series' figures for the status page, since its revision began."""

    histogram: Histogram
    means: dict[Measure, RunningMean] = field(default_factory=lambda: {m: RunningMean() for m in MEASURES})
    label_weights: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    too_large: int = 0
    verdicts: int = 0
    """How many results were labelled `pass` or `fail`."""

    def add(self, results: ResultBatch, label: str | None, now: float) -> None:
        if label is not None:
            self.label_weights[label] += results.weight * results.count
        self.too_large += results.too_large
        self.verdicts += results.has_verdict * results.count
        self.means["bad"].add(results.bad, now)
        if results.scores:
            self.means["score"].add(results.scores, now)
            self.histogram.merge(results.histogram)

    def absorb(self, other: "SeriesStats") -> None:
        self.histogram.merge(other.histogram)
        for measure, mean in self.means.items():
            mean.absorb(other.means[measure])
        for label, weight in other.label_weights.items():
            self.label_weights[label] += weight
        self.too_large += other.too_large
        self.verdicts += other.verdicts


class Revision:
    """A binding's figures since a reload last changed it or its task, so that no mean mixes two meanings."""

    def __init__(self, task: Task, binding: Binding, funnel: Funnel, changed_at: float | None) -> None:
        self.changed_at = changed_at
        """In epoch seconds. None if it has run since the start."""
        self.series: dict[Series, SeriesStats] = {}
        self.calls: Counter[str] = Counter()
        """Counts of the calls that gave results (`all`), only errors (`failed`) or some (`partly_failed`)."""
        self._meaning, self._selection = _definition(task, binding)
        self._funnel, self._before = funnel, replace(funnel, skipped=funnel.skipped.copy())

    @property
    def funnel(self) -> Funnel:
        """The funnel since the change. A result counts once made, since a sink's queue may hold it long."""
        now, before, calls = self._funnel, self._before, self.calls
        skipped = now.skipped - before.skipped
        del skipped[Skip.REJECTED]
        return Funnel(
            seen=now.seen - before.seen,
            arrived=now.arrived - before.arrived,
            scored=calls["all"] - calls["failed"],
            failed=calls["failed"],
            pending=now.pending,
            handed_on=now.handed_on - before.handed_on,
            skipped=skipped,
            last_missing=now.last_missing if skipped[Skip.MISSING_VARIABLE] else None,
        )

    def add(self, series: Series, results: ResultBatch, label: str | None, now: float) -> None:
        if series not in self.series:
            self.series[series] = SeriesStats(Histogram(results.histogram.bounds))
        self.series[series].add(results, label, now)

    def continues_as(self, task: Task, binding: Binding) -> bool:
        return (self._meaning, self._selection) == _definition(task, binding)

    def takes(self, binding: Binding, group_by: Sequence[str]) -> bool:
        """Whether the binding's results belong here. Those of an earlier revision may still be arriving."""
        return meaning_of(binding, group_by) == self._meaning

    def retire(self, group: str) -> None:
        """Moves a group's results to `other`, so that they stay in the overall mean."""
        for series in [series for series in self.series if series.group == group]:
            stats = self.series.pop(series)
            if (other := self.series.setdefault(series._replace(group=OTHER), stats)) is not stats:
                other.absorb(stats)


def meaning_of(binding: Binding, group_by: Sequence[str]) -> object:
    """A key that is equal for two bindings if their results may be added up."""
    return binding.origin, binding.buckets, binding.quality, tuple(dict.fromkeys(group_by))


def _definition(task: Task, binding: Binding) -> tuple[object, object]:
    tests = (task.filter, task.always, binding.when and binding.when.filter)
    sample = task.sampler, task.scores_incomplete, task.at_least and task.at_least.path.text
    meaning = meaning_of(binding, [path.text for path in task.group_by])
    return meaning, (binding.known_words, sample, [test and test.text for test in tests])


def _signed(values: WeightedValues) -> tuple[int, float, float]:
    """The count, the sum of the positive values, and that of the negative ones without its sign."""
    repeated = list(map(mul, values.values, values.times))
    if min(repeated) >= 0:
        return sum(values.times), sum(repeated), 0
    return sum(values.times), sum(v for v in repeated if v > 0), -sum(v for v in repeated if v < 0)
