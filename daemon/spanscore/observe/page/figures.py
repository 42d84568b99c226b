"""Arranges the daemon's counters by task, binding and score."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from spanscore.observe.status import DaemonStatus
from spanscore.observe.tallies import Series, Tallies
from spanscore.tasks.funnel import Funnel, Skip
from spanscore.tasks.plan import Binding, Task
from spanscore.util.prometheus import Histogram

_UNWANTED = (Skip.NOT_SAMPLED, Skip.FILTERED)


@dataclass(frozen=True)
class Part:
    name: str
    count: int
    tone: str
    """Its colour's class."""


@dataclass
class Stats:
    count: int = 0
    total: float = 0.0
    bounds: Sequence[float] = ()
    buckets: Counter[int] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    @property
    def results(self) -> int:
        return max(self.count, self.labels.total())

    def add(self, histogram: Histogram) -> None:
        self.count += sum(histogram.counts)
        self.total += histogram.sum
        self.bounds = histogram.bounds
        self.buckets.update(dict(enumerate(histogram.counts)))


@dataclass
class ScoreFigures:
    name: str
    sampled: Stats = field(default_factory=Stats)
    always: Stats = field(default_factory=Stats)
    groups: dict[str, Stats] = field(default_factory=lambda: defaultdict(Stats))
    """Of the sample, in the order in which they first came."""

    def shares_of(self, series: Series) -> list[Stats]:
        if series.sample == "always":
            return [self.always]
        return [self.sampled, self.groups[series.group]] if series.group else [self.sampled]


@dataclass
class BindingFigures:
    binding: Binding
    funnel: Funnel
    scores: list[ScoreFigures]
    silent: bool

    @property
    def name(self) -> str:
        return self.binding.origin.entry

    @property
    def parts(self) -> list[Part]:
        """What became of those that the task selected."""
        funnel = self.funnel
        return [
            Part("scored", funnel.scored, "good"),
            Part("failed", funnel.failed, "bad"),
            *(_skipped(funnel, reason, "warn") for reason in Skip if reason not in _UNWANTED),
            Part("pending", funnel.pending, "accent"),
            # A judge's job is seen again where it is run, and shows as whatever becomes of it there.
            Part("handed on", 0 if self.binding.origin.judged else funnel.handed_on, "muted"),
        ]

    @property
    def share_over_budget(self) -> float:
        funnel, over = self.funnel, self.funnel.skipped[Skip.BUDGET]
        return over and over / (over + funnel.scored + funnel.failed)


@dataclass
class TaskFigures:
    task: Task
    bindings: list[BindingFigures]

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def parts(self) -> list[Part]:
        """What became of all that it saw. A binding that a reload added has seen only some."""
        funnel = max(
            self.bindings, key=lambda e: (not e.binding.origin.judged and not e.binding.each, e.funnel.seen)
        ).funnel
        unwanted = [
            _skipped(funnel, reason, tone) for reason, tone in zip(_UNWANTED, ("faint", "muted"), strict=True)
        ]
        selected = funnel.seen - funnel.handed_on - sum(part.count for part in unwanted)
        return [*unwanted, Part("selected", selected, "accent")]


def task_figures(status: DaemonStatus) -> Iterator[TaskFigures]:
    scores = _by_binding(status.tallies)

    def figures_of(binding: Binding) -> BindingFigures:
        named = scores[binding.origin.task, binding.origin.entry].values()
        return BindingFigures(
            binding, status.funnels.of(binding.origin), list(named), binding in status.silence.silent
        )

    for task in status.plans.current.tasks:
        yield TaskFigures(task, list(map(figures_of, task.bindings)))


def _skipped(funnel: Funnel, reason: Skip, tone: str) -> Part:
    return Part(reason.replace("_", " "), funnel.skipped[reason], tone)


def _by_binding(tallies: Tallies) -> dict[tuple[str, str], dict[str, ScoreFigures]]:
    found: dict[tuple[str, str], dict[str, ScoreFigures]] = defaultdict(dict)

    def shares_of(series: Series) -> list[Stats]:
        named = found[series.task, series.evaluator]
        return (named.get(series.name) or named.setdefault(series.name, ScoreFigures(series.name))).shares_of(
            series
        )

    for series, distribution in tallies.scores.items():
        for stats in shares_of(series):
            stats.add(distribution.histogram)
    for (series, label), count in tallies.labels.items():
        for stats in shares_of(series):
            stats.labels[label] += count
    return found
