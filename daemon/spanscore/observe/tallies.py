"""Counts results by series. Every label here is bounded, and none is a span's content."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, product
from typing import Any, TypeAlias

from spanscore.analysis.score_lines import group_text
from spanscore.observe.means import SLOTS
from spanscore.observe.stats import Counters, ResultBatch, Revision, Series, meaning_of
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.funnel import Funnel, Funnels
from spanscore.tasks.groups import OTHER
from spanscore.tasks.plan import Binding, Plan, Task
from spanscore.tasks.selection import Calls
from spanscore.util.prometheus import Histogram
from spanscore_sandbox.results import Outcome, Result

Clock: TypeAlias = Callable[[], float]

ERROR_TYPES = ("timeout", "memory", "refused", "exception", "bad_result", "crash", "judge")

_CALL_SECONDS = (0.00001, 0.0001, 0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0)
_DELAY_SECONDS = (0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0, 14400.0)
_MOST_WORDS = 100
"""The most labels, and the most score names, of one binding. An evaluator's source may hold a word list."""
_MOST_UNFOLDED = 6000
_MINUTE, _HOUR = 60, 3600


class Tallies:
    def __init__(self, clock: Clock = time.time) -> None:
        self.call_seconds: dict[str, Histogram] = defaultdict(lambda: Histogram(_CALL_SECONDS))
        self.delay_seconds: dict[str, Histogram] = defaultdict(lambda: Histogram(_DELAY_SECONDS))
        self._bindings: dict[tuple[str, str], BindingTally] = {}
        self._clock = clock

    def follow(self, plan: Plan, funnels: Funnels) -> None:
        """Call it as each plan takes over. It starts series at 0, as rate() misses a first value."""
        changed_at = self._clock() if self._bindings else None
        for task in plan.tasks:
            self.delay_seconds[task.name].add_all(())
            for binding in task.bindings:
                self.call_seconds[binding.origin.evaluator].add_all(())
                self._of(binding).revise(task, binding, funnels.of(binding.origin), changed_at)

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        self.call_seconds[evaluator].add_all(evaluated.seconds)

    def delivered(self, calls: Calls, outcomes: list[Outcome]) -> None:
        if any(outcomes):
            now = time.time_ns()
            delays = [now - t.end_ns for t in compress(calls.targets, outcomes) if 0 < t.end_ns <= now]
            self.delay_seconds[calls.binding.origin.task].add_all(delays, unit=10**9)
            self._of(calls.binding).add(calls, outcomes)

    def __iter__(self) -> Iterator["BindingTally"]:
        """Every binding's tally, even if a reload has removed the binding, since counters outlive it."""
        return (tally.folded() for tally in self._bindings.values())

    def revision(self, binding: Binding) -> Revision:
        """The up-to-date figures of a binding of the current plan."""
        revision = self._of(binding).folded().revision
        assert revision
        return revision

    def has_scored(self, binding: Binding) -> bool:
        """Whether the binding has a score in its current revision. Once it has, this folds nothing."""
        revision = self._of(binding).revision
        return bool((revision and revision.series) or self.revision(binding).series)

    def _of(self, binding: Binding) -> "BindingTally":
        key = binding.origin.key
        return self._bindings.get(key) or self._bindings.setdefault(key, BindingTally(binding, self._clock))


class BindingTally:
    """`add` runs for every score, so it only counts equal results. `folded` adds them up for a reader."""

    def __init__(self, binding: Binding, clock: Clock) -> None:
        self.key = binding.origin.key
        self.binding = binding
        self.too_large = 0
        self.counters: dict[Series, Counters] = defaultdict(Counters)
        self.errors: Counter[str] = Counter()
        self.revision: Revision | None = None
        self._clock = clock
        self._group_by: tuple[str, ...] = ()
        self._unfolded: Counter[tuple[Any, ...]] = Counter()
        self._unfolded_calls = 0
        self._names: set[str] = set()
        self._labels: set[str] = set()
        self._groups = ActiveGroups(self._retire)

    def revise(self, task: Task, binding: Binding, funnel: Funnel, changed_at: float | None) -> None:
        self.folded().binding = binding
        if not (self.revision and self.revision.continues_as(task, binding)):
            self.revision = Revision(task, binding, funnel, changed_at)
        samples = () if task.group_by else (False, True) if task.always else (False,)
        for result, forced in product(binding.foreseen, samples):
            none = ResultBatch(binding, result.label, 1, [(result.score, 0, 0)])
            self.counters[self._series(result.name, forced, "")].add(none, self._label(result.label))

    def add(self, calls: Calls, outcomes: list[Outcome]) -> None:
        binding, group_by = calls.binding, tuple(calls.targets[0].group or ())
        if binding is not self.binding or group_by != self._group_by:
            if meaning_of(binding, group_by) != meaning_of(self.binding, self._group_by):
                self.folded()
            self.binding, self._group_by = binding, group_by
        self._unfolded.update(
            [
                (
                    r.score,
                    hash(t.session_id or t.trace_id) % SLOTS,
                    r.name,
                    r.label,
                    r.error and _failure(r, outcome),
                    not t.forced and t.sample_rate,  # False for what only `always` let in.
                    t.group and tuple(t.group.values()),
                )
                for t, outcome in zip(calls.targets, outcomes, strict=True)
                for r in outcome
            ]
        )
        self._unfolded_calls += len(outcomes) - outcomes.count(())
        if len(self._unfolded) > _MOST_UNFOLDED:
            self.folded()

    def folded(self) -> "BindingTally":
        is_current = self.revision and self.revision.takes(self.binding, self._group_by)
        revision, now = self.revision if is_current else None, self._clock()
        calls, alike = Counter(all=self._unfolded_calls), defaultdict(list)
        for (score, slot, name, label, failure, rate, group), times in self._unfolded.items():
            if failure:
                self.errors[failure[0] if failure[0] in ERROR_TYPES else OTHER] += times
                calls[failure[1]] += times
            else:
                alike[name, label, rate, group, score is None].append((score, slot, times))
        self._unfolded, self._unfolded_calls = Counter(), 0
        for (name, label, rate, values, _), rows in alike.items():
            group = group_text(values or ())
            group = group and self._groups.admit(group, self._group_by, self.binding.max_groups, now)
            series = self._series(name, not rate, group)
            results = ResultBatch(self.binding, label, rate or 1, rows)
            self.too_large += results.too_large
            self.counters[series].add(results, label := self._label(label))
            if revision:
                revision.add(series, results, label, now)
        if revision:
            revision.calls += calls
        return self

    def _series(self, name: str | None, forced: bool, group: str) -> Series:
        origin, name = self.binding.origin, name and self._known(name, self._names)
        sample = "always" if forced else "sampled"
        return Series(origin.task, origin.name, origin.score_name(Result(name=name)), sample, group)

    def _label(self, label: str | None) -> str | None:
        return None if label is None else self._known(label, self._labels)

    def _known(self, word: str, in_use: set[str]) -> str:
        if word not in self.binding.known_words:
            return OTHER
        if len(in_use) < _MOST_WORDS:
            in_use.add(word)
        return word if word in in_use else OTHER

    def _retire(self, group: str) -> None:
        for series in [series for series in self.counters if series.group == group]:
            del self.counters[series]
        if self.revision:
            self.revision.retire(group)


def _failure(result: Result, outcome: Outcome) -> tuple[str, str | None]:
    """The error's type and, for a call's first error only, whether the call failed wholly or partly."""
    assert result.error
    errors = [each for each in outcome if each.error]
    effect = "failed" if len(errors) == len(outcome) else "partly_failed"
    return result.error.type, effect if result is errors[0] else None


@dataclass(slots=True)
class _Activity:
    group_by: tuple[str, ...]
    first: float
    last: float


class ActiveGroups:
    """The groups that have series of their own. An idle one makes room for a new one."""

    def __init__(self, on_retiring: Callable[[str], None]) -> None:
        self._on_retiring = on_retiring
        self._active: dict[str, _Activity] = {}
        """The one seen longest ago comes first."""
        self._retired_at: deque[float] = deque()

    def admit(self, group: str, group_by: tuple[str, ...], most: int, now: float) -> str:
        """The group, or `other` if there is no room."""
        if group == OTHER:
            return OTHER
        if not (activity := self._active.pop(group, None)):
            if len(self._active) >= most and not self._make_room(group_by, most, now):
                return OTHER
            activity = _Activity(group_by, now, now)
        activity.group_by, activity.last = group_by, now
        self._active[group] = activity
        return group

    def _make_room(self, group_by: tuple[str, ...], most: int, now: float) -> bool:
        group, activity = next(iter(self._active.items()))
        if activity.group_by == group_by:
            while self._retired_at and now - self._retired_at[0] > _HOUR:
                self._retired_at.popleft()
            is_idle = now - activity.last >= min(max(activity.last - activity.first, _MINUTE), _HOUR)
            # Values that never come twice, such as ids, must not flood Prometheus with series.
            if not is_idle or len(self._retired_at) >= most:
                return False
            self._retired_at.append(now)
        del self._active[group]
        self._on_retiring(group)
        return True
