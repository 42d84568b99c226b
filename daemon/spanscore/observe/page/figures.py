"""Arranges the daemon's counts by task, binding and score, and draws the conclusions that the page shows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from spanscore.analysis.causes import why_no_score
from spanscore.analysis.estimates import Interval, Sums, difference_interval, verdict_of
from spanscore.judges.evaluator import Judge
from spanscore.observe.means import SlotSums
from spanscore.observe.stats import Measure, SeriesStats
from spanscore.observe.status import DaemonStatus
from spanscore.tasks.funnel import Skip
from spanscore.tasks.plan import Binding, Task
from spanscore.util.wording import number, percent, period, plural

_UNWANTED = (Skip.NOT_SAMPLED, Skip.FILTERED)


@dataclass(frozen=True)
class Part:
    name: str
    count: int
    tone: str
    """Its colour's class."""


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
        """Each with its weighted share, the commonest first."""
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
        """None where nothing tells good from bad."""
        is_known = self.scores.count or any(part.verdicts for part in self.parts)
        return self.bad.mean if is_known and not self.lacks_threshold else None


@dataclass
class ScoreFigures:
    name: str
    binding: Binding
    sampled: Pooled
    always: Pooled
    groups: dict[str, Pooled]
    """Of the sample, in the order in which they first came."""

    @cached_property
    def measure(self) -> Measure | None:
        """What it is summed up by. None where it has only labels, and none is `pass` or `fail`."""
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
        return number_within(mean, sums.lowest, sums.highest) if self.measure == "score" else percent(mean)

    def interval(self, pooled: Pooled) -> str:
        if not (ends := self.sums(pooled).interval(self.scale)):
            return ""
        shown = [number_within(end, *self.scale) if self.measure == "score" else percent(end) for end in ends]
        return " to ".join(shown)

    @cached_property
    def worse_groups(self) -> list[str]:
        """Those that are clearly worse than the rest, worst first. It is safe to keep looking."""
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


class BindingFigures:
    """Since a reload last changed the binding or its task."""

    def __init__(self, status: DaemonStatus, binding: Binding) -> None:
        self.binding, self.name = binding, binding.origin.entry
        self.revision = status.tallies.revision(binding)
        self.funnel = self.revision.funnel
        self.is_silent = binding in status.silence.silent
        self._status = status

    @cached_property
    def scores(self) -> list[ScoreFigures]:
        by_name: dict[str, dict[str, dict[str, SeriesStats]]] = defaultdict(lambda: defaultdict(dict))
        for series, stats in self.revision.series.items():
            by_name[series.name][series.sample][series.group] = stats
        binding = self.binding
        return [
            ScoreFigures(
                name,
                binding,
                Pooled(binding, list(of["sampled"].values())),
                Pooled(binding, list(of["always"].values())),
                {group: Pooled(binding, [stats]) for group, stats in of["sampled"].items() if group},
            )
            for name, of in by_name.items()
        ]

    @property
    def queued(self) -> int:
        """Another replica may take up what this one queued, so it counts only while some queue holds work."""
        funnel = self.funnel
        waiting = funnel.arrived - funnel.scored - funnel.failed - funnel.skipped.total() - funnel.pending
        return max(0, waiting) if any(any(q.status.lag.values()) for q in self._status.queues) else 0

    @property
    def parts(self) -> list[Part]:
        """What became of those that the task selected."""
        funnel = self.funnel
        return [
            Part("scored", funnel.scored, "good"),
            Part("failed", funnel.failed, "bad"),
            *(
                Part(why.replace("_", " "), funnel.skipped[why], "warn")
                for why in Skip
                if why not in _UNWANTED
            ),
            Part("pending", funnel.pending, "accent"),
            Part("queued", self.queued, "muted"),
        ]

    @property
    def partly_failed(self) -> int:
        return self.revision.calls["partly_failed"]

    @property
    def is_broken(self) -> bool:
        """It has had its chance, and has given no score."""
        return not self.scores and bool(
            self.is_silent
            or self.funnel.failed
            or self.funnel.skipped[Skip.NOT_APPLICABLE]
            or self._lacks_sessions
        )

    def why_no_score(self, error: str | None = None) -> str | None:
        """None while it has a score, or may be about to get one."""
        funnel = self.funnel
        is_waiting = funnel.pending or self.queued or not funnel.skipped.total()
        if self.scores or (is_waiting and not self.is_broken):
            return None
        return why_no_score(funnel, self.binding.origin.scope, error)

    def notes(self) -> Iterator[tuple[str, str]]:
        """What holds it back or stands in for it, each with its tone."""
        evaluator, name = self.binding.evaluator, self.binding.origin.evaluator
        if evaluator.suspended:
            yield "bad", "keeps timing out, so its calls wait and are tried one at a time"
        if lag := self._status.lag_of({f"overflow.evaluator.{name}"}):
            yield "warn", f"has fallen {period(lag)} behind, so its calls wait in its overflow topic"
        if not (judges := self._status.judges):
            return
        if (self.binding.budget or self.binding.origin.judged) and (
            kept := judges.lease(name).kept_share
        ) < 1:
            yield (
                "accent",
                f"is thinned to {percent(kept)} of the sample by its budget; the mean makes up for that",
            )
        elif self.funnel.skipped[Skip.BUDGET]:
            yield (
                "accent",
                f"has left out {plural(self.funnel.skipped[Skip.BUDGET], 'case')} to keep to its budget",
            )
        if isinstance(evaluator, Judge) and evaluator.student:
            counts = judges.counts[name]
            share = counts.local_answers / (counts.local_answers + counts.calls["answered"] or 1)
            words = f"has a student, which gave {percent(share)} of its answers"
            if audits := counts.audits.total():
                agreed = percent(counts.audits[True] / audits)
                words += f" and agreed with the model in {agreed} of {plural(audits, 'audit')}"
            if evaluator.student_has_stopped:
                yield "warn", f"{words}. That is too seldom, so the student has stopped"
            else:
                yield "accent", words

    @property
    def _lacks_sessions(self) -> bool:
        if self.binding.origin.scope != "session" or not self._status.windows:
            return False
        session_ids = self._status.windows[0].session_ids
        return bool(session_ids["missing"] and not session_ids["found"])


@dataclass
class TaskFigures:
    task: Task
    bindings: list[BindingFigures]

    @property
    def name(self) -> str:
        return self.task.name

    @property
    def parts(self) -> list[Part]:
        """What became of all that it saw. A binding that a reload changed has seen only some."""
        funnel = max(self.bindings, key=lambda each: (not each.binding.each, each.funnel.arrived)).funnel
        not_sampled, filtered = (funnel.skipped[reason] for reason in _UNWANTED)
        return [
            Part("not sampled", not_sampled, "faint"),
            Part("filtered", filtered, "muted"),
            Part("selected", funnel.arrived - not_sampled - filtered, "accent"),
        ]


def task_figures(status: DaemonStatus) -> list[TaskFigures]:
    return [
        TaskFigures(task, [BindingFigures(status, binding) for binding in task.bindings])
        for task in status.plans.current.tasks
    ]


def worst_first(tasks: Sequence[TaskFigures], most: int) -> list[tuple[BindingFigures, ScoreFigures | None]]:
    """Up to `most` scores of each binding. One that is broken comes before all, and one that waits after."""
    bindings = [binding for task in tasks for binding in task.bindings]
    scored = [(binding, score) for binding in bindings for score in binding.scores[:most]]
    return [
        *((binding, None) for binding in bindings if binding.is_broken),
        *sorted(scored, key=lambda row: row[1].badness, reverse=True),
        *((binding, None) for binding in bindings if not binding.scores and not binding.is_broken),
    ]


def number_within(value: float, lowest: float, highest: float) -> str:
    """With enough digits that a mean short of the best score, or of the worst, does not read as that."""
    text = number(value)
    for digits in range(3, 10) if lowest < value < highest and abs(value) < 100 else ():
        if not lowest < float(text) < highest:
            text = f"{value:.{digits}f}"
    return text
