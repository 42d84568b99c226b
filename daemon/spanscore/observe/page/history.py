"""Samples the counters now and then, so that trends cost the scoring nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from spanscore.observe.page.figures import TaskFigures

SCORES_SHOWN = 12
"""Of one binding's named scores."""
GROUPS_DRAWN = 4

_SAMPLES = 120
_LONGEST_STEP_SECONDS = 120
_SMOOTHING_SHARE = 5
"""A point's mean covers this fraction of the chart, so that a few scores of 0 and 1 still make a line."""


class TrendLine(NamedTuple):
    task: str
    binding: str
    name: str
    group: str | None = None


@dataclass(frozen=True)
class Sample:
    time: float
    spans: int
    totals: dict[TrendLine, tuple[int, float]]
    """The count and the sum so far."""


class TrendSampler:
    """Starts with a sample a second. Each time it fills, it halves its detail, until it covers some hours."""

    def __init__(self) -> None:
        self.samples: list[Sample] = []
        self.step = 1.0

    def add(self, now: float, spans: int, tasks: Iterable[TaskFigures]) -> None:
        self.samples.append(Sample(now, spans, _totals(tasks)))
        if len(self.samples) <= _SAMPLES:
            return
        if self.step < _LONGEST_STEP_SECONDS:
            self.samples, self.step = self.samples[::2], self.step * 2
        else:
            del self.samples[0]

    def until(self, now: float, spans: int, tasks: Iterable[TaskFigures]) -> "Trends":
        return Trends([*self.samples, Sample(now, spans, _totals(tasks))])


@dataclass(frozen=True)
class Trends:
    samples: list[Sample]

    @property
    def seconds(self) -> float:
        return self.samples[-1].time - self.samples[0].time

    @property
    def spans_per_second(self) -> float:
        first, last = self.samples[-6:][0], self.samples[-1]
        return (last.spans - first.spans) / max(last.time - first.time, 1)

    def moving_mean(self, line: TrendLine) -> list[tuple[float, float | None]]:
        """From 0 to 1 in time, with None where nothing was scored."""
        totals = [sample.totals.get(line, (0, 0.0)) for sample in self.samples]
        window = max(4, len(totals) // _SMOOTHING_SHARE)
        points = []
        start = 0
        for index in range(1, len(totals)):
            if totals[index][0] < totals[index - 1][0]:  # New buckets begin the count again.
                start = index
            (count, total), (earlier, earlier_total) = totals[index], totals[max(start, index - window)]
            at = (self.samples[index].time - self.samples[0].time) / (self.seconds or 1)
            points.append((at, (total - earlier_total) / (count - earlier) if count > earlier else None))
        return points


def _totals(tasks: Iterable[TaskFigures]) -> dict[TrendLine, tuple[int, float]]:
    return {
        TrendLine(task.name, binding.name, score.name, group): (stats.count, stats.total)
        for task in tasks
        for binding in task.bindings
        for score in binding.scores[:SCORES_SHOWN]
        for group, stats in [(None, score.sampled), *islice(score.groups.items(), GROUPS_DRAWN)]
    }
