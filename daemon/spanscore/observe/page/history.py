"""Samples the running means now and then, so that trends cost the scoring nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from spanscore.observe.page.figures import BindingFigures, TaskFigures
from spanscore.observe.page.scores import ScoreFigures
from spanscore.observe.stats import Measure

SCORES_SHOWN = 12
"""The most score names that the page shows for one binding."""

_GROUPS_DRAWN = 4
_SAMPLES = 120
_LONGEST_STEP_SECONDS = 120
_SMOOTHING_SHARE = 5
"""A point's mean covers a fifth of the chart, so that a few scores of 0 and 1 still make a line."""


class TrendLine(NamedTuple):
    task: str
    binding: str
    changed_at: float | None
    name: str
    measure: Measure
    group: str | None


def line_of(
    binding: BindingFigures, score: ScoreFigures, measure: Measure, group: str | None = None
) -> TrendLine:
    task = binding.binding.origin.task
    return TrendLine(task, binding.name, binding.revision.changed_at, score.name, measure, group)


def drawn_groups(score: ScoreFigures) -> list[str]:
    """The groups that get a trend line: the newest, as those are usually the latest releases."""
    return list(score.groups)[-_GROUPS_DRAWN:]


@dataclass(frozen=True)
class Sample:
    time: float
    spans: int
    totals: dict[TrendLine, tuple[float, float]]
    """The weight and the weighted sum so far."""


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
        """The line's points: a time from 0 to 1, and the mean then, or None where nothing was scored."""
        totals = [sample.totals.get(line, (0.0, 0.0)) for sample in self.samples]
        window = max(4, len(totals) // _SMOOTHING_SHARE)
        points, start = [], 0
        for index in range(1, len(totals)):
            if totals[index][0] < totals[index - 1][0]:  # The group was retired, so its totals start again.
                start = index
            (weight, total), (earlier, earlier_total) = totals[index], totals[max(start, index - window)]
            at = (self.samples[index].time - self.samples[0].time) / (self.seconds or 1)
            points.append((at, (total - earlier_total) / (weight - earlier) if weight > earlier else None))
        return points


def _totals(tasks: Iterable[TaskFigures]) -> dict[TrendLine, tuple[float, float]]:
    totals = {}
    for binding in (binding for task in tasks for binding in task.bindings):
        for score in binding.scores[:SCORES_SHOWN]:
            for group in (None, *drawn_groups(score)):
                parts = (score.groups[group] if group else score.sampled).parts
                measure: Measure = "score" if any(p.means["score"].whole.count for p in parts) else "bad"
                sums = [part.means[measure].whole for part in parts]
                weight, total = sum(sum(s.weights) for s in sums), sum(sum(s.totals) for s in sums)
                totals[line_of(binding, score, measure, group)] = weight, total
    return totals
