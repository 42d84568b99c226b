"""Sums up scores for Prometheus. Every label here is bounded, and none is text from a span."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import compress, product
from typing import NamedTuple

from spanscore.spans.subject import Target
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.plan import Binding, Plan
from spanscore.tasks.selection import Calls
from spanscore.util.prometheus import Histogram
from spanscore_sandbox.results import Outcome, Result

OTHER = "other"
ERROR_TYPES = ("timeout", "memory", "refused", "exception", "bad_result", "crash", "judge")

_CALL_SECONDS = (0.00001, 0.0001, 0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0)
_DELAY_SECONDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 14400.0)
_MOST_WORDS = 100
"""Of labels, and of score names, for one binding: an evaluator's source may hold a whole word list."""


class Series(NamedTuple):
    task: str
    evaluator: str
    name: str
    sample: str
    """`sampled`, or `always` for what would skew a mean."""
    group: str


@dataclass
class Distribution:
    histogram: Histogram
    below_zero: float = 0.0
    """The size of all negative scores. rate() cannot use a sum that falls, so the two signs stand apart."""
    above_zero: float = 0.0


@dataclass
class _Vocabulary:
    names: set[str] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)


class Tallies:
    def __init__(self) -> None:
        self.scores: dict[Series, Distribution] = {}
        self.labels: Counter[tuple[Series, str]] = Counter()
        self.errors: Counter[tuple[str, str, str]] = Counter()
        self.call_seconds: dict[str, Histogram] = defaultdict(lambda: Histogram(_CALL_SECONDS))
        self.delay_seconds: dict[str, Histogram] = defaultdict(lambda: Histogram(_DELAY_SECONDS))
        self._vocabularies: dict[tuple[str, str], _Vocabulary] = defaultdict(_Vocabulary)

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        self.call_seconds[evaluator].add_all(evaluated.seconds)

    def delivered(self, calls: Calls, outcomes: list[Outcome]) -> None:
        now = time.time_ns()
        delays = [(now - t.end_ns) / 1e9 for t in compress(calls.targets, outcomes) if 0 < t.end_ns <= now]
        self.delay_seconds[calls.binding.origin.task].add_all(delays)
        # Most evaluators return a few distinct results, so like ones are counted before any look-up.
        alike = Counter(
            [
                (r.name, r.score, r.label, r.error and r.error.type, t.forced, t.group and _group_text(t))
                for t, outcome in zip(calls.targets, outcomes, strict=True)
                for r in outcome
            ]
        )
        for (name, score, label, error, forced, group), times in alike.items():
            if error:
                origin = calls.binding.origin
                self.errors[origin.task, origin.entry, error if error in ERROR_TYPES else OTHER] += times
            else:
                self._count(
                    calls.binding, self._series(calls.binding, name, forced, group or ""), score, label, times
                )

    def from_zero(self, plan: Plan) -> "Tallies":
        """A view that adds the series which the plan foretells, since rate() misses a series' first value."""
        view = Tallies()
        for task in plan.tasks:
            view.delay_seconds[task.name] = Histogram(_DELAY_SECONDS)
            for binding in task.bindings:
                view.call_seconds[binding.origin.evaluator] = Histogram(_CALL_SECONDS)
                samples = () if task.group_by else (False, True) if task.always else (False,)
                for result, forced in product(binding.foreseen, samples):
                    series = view._series(binding, result.name, forced, "")
                    view._count(binding, series, result.score, result.label, times=0)
        view.scores |= self.scores
        view.labels.update(self.labels)
        view.errors = self.errors
        view.call_seconds |= self.call_seconds
        view.delay_seconds |= self.delay_seconds
        return view

    def _series(self, binding: Binding, name: str | None, forced: bool, group: str) -> Series:
        origin = binding.origin
        words = self._vocabularies[origin.task, origin.entry]
        name = name and _known(name, binding, words.names)
        group = group and _capped(group, words.groups, binding.max_groups)
        sample = "always" if forced else "sampled"
        return Series(origin.task, origin.entry, origin.score_name(Result(name=name)), sample, group)

    def _count(
        self, binding: Binding, series: Series, score: float | None, label: str | None, times: int
    ) -> None:
        if label is not None:
            words = self._vocabularies[series.task, series.evaluator]
            self.labels[series, _known(label, binding, words.labels)] += times
        if score is None:
            return
        tally = self.scores.get(series)
        if tally is None or tally.histogram.bounds != binding.buckets:
            tally = self.scores[series] = Distribution(Histogram(binding.buckets))
        tally.histogram.add(score, times)
        if score < 0:
            tally.below_zero -= score * times
        else:
            tally.above_zero += score * times


def _group_text(target: Target) -> str:
    return ", ".join(["none" if value is None else value for value in (target.group or {}).values()])


def _known(word: str, binding: Binding, in_use: set[str]) -> str:
    return _capped(word, in_use, _MOST_WORDS) if word in binding.known_words else OTHER


def _capped(word: str, in_use: set[str], most: int) -> str:
    if len(in_use) < most:
        in_use.add(word)
    return word if word in in_use else OTHER
