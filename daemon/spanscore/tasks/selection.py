"""Decides which subjects of one batch each task scores, and with what arguments."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from spanscore.subject import Subject, Target, Value
from spanscore.tasks.evaluator import Arguments
from spanscore.tasks.filters import Test
from spanscore.tasks.funnel import Funnels, Skip
from spanscore.tasks.plan import Entry, Task
from spanscore.tasks.variables import Variable, fill

Witness: TypeAlias = Callable[[Entry, Subject, Arguments | Variable], None]
"""Is shown each match, with its arguments or with the variable that it lacks."""

_MAX_GROUP_LENGTH = 100


@dataclass(slots=True)
class Calls:
    """What one entry is to evaluate, side by side with what each call is about."""

    entry: Entry
    arguments: list[Arguments] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    missing: int = 0
    why_missing: str | None = None


class TaskSelection:
    """One task's share of a batch."""

    def __init__(self, task: Task, witness: Witness | None) -> None:
        self.task = task
        self.calls = [Calls(entry) for entry in task.entries]
        self.not_sampled = 0
        self.filtered = 0
        self.skipped: Counter[Skip] = Counter()
        """For the rarer reasons."""
        self._witness = witness

    def offer(self, subject: Subject) -> None:
        task = self.task
        self.consider(
            subject, task.sampler.keeps(subject.sampling_key), task.filter.matches if task.filter else None
        )

    def consider(self, subject: Subject, sampled: bool, matches: Test | None) -> None:
        """Goes on from a sampling decision, given whatever of the task's filter is still undecided."""
        if not sampled and not (self.task.always and self.task.always.matches(subject)):
            self.not_sampled += 1
        elif matches and not matches(subject):
            self.filtered += 1
        else:
            self._admit(subject, sampled)

    def _admit(self, subject: Subject, sampled: bool) -> None:
        target = None
        for calls in self.calls:
            filled = fill(calls.entry.variables, subject)
            if self._witness:
                self._witness(calls.entry, subject, filled)
            if isinstance(filled, dict):
                target = target or self._target(subject, sampled)
                calls.arguments.append(filled)
                calls.targets.append(target)
            else:
                calls.missing += 1
                calls.why_missing = calls.why_missing or filled.why_missing(subject)

    def _target(self, subject: Subject, sampled: bool) -> Target:
        target = subject.target()
        if sampled:
            target.sample_rate = self.task.sampler.rate
        else:
            target.forced = True
        if self.task.group_by:
            target.group = {path.text: _group_value(path.read(subject)) for path in self.task.group_by}
        return target


class Selection:
    """All tasks' shares of a batch."""

    def __init__(self, tasks: Iterable[Task], witness: Witness | None = None) -> None:
        self.shares: Sequence[TaskSelection] = [TaskSelection(task, witness) for task in tasks]
        self.seen = 0

    def offer(self, subject: Subject) -> None:
        self.seen += 1
        for share in self.shares:
            share.offer(subject)

    def finish(self, funnels: Funnels) -> list[Calls]:
        """Counts the batch, and returns the work that is now pending."""
        work = []
        for share in self.shares:
            for calls in share.calls:
                funnel = funnels.of(calls.entry.origin)
                funnel.seen += self.seen
                funnel.pending += len(calls.targets)
                funnel.skipped[Skip.NOT_SAMPLED] += share.not_sampled
                funnel.skipped[Skip.FILTERED] += share.filtered
                for reason, count in share.skipped.items():
                    funnel.skipped[reason] += count
                if calls.missing:
                    funnel.skipped[Skip.MISSING_VARIABLE] += calls.missing
                    funnel.last_missing = calls.why_missing
                if calls.targets:
                    work.append(calls)
        return work


def _group_value(value: Value) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)[:_MAX_GROUP_LENGTH] if isinstance(value, str | int | float) else None
