"""Decides which subjects of one batch each task scores, and with what arguments."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Protocol, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from spanscore.spans.span import FieldRules, Span
from spanscore.spans.subject import OWN_TRACE_PREFIX, Subject, Target, Value
from spanscore.spans.values import parse_json
from spanscore.tasks.evaluator import Arguments, Evaluated
from spanscore.tasks.filters import Test
from spanscore.tasks.funnel import Funnels, Skip
from spanscore.tasks.groups import group_value
from spanscore.tasks.plan import Binding, Task
from spanscore.tasks.scores import Scores
from spanscore.tasks.variables import Variable, fill
from spanscore_sandbox.results import Outcome

Observer: TypeAlias = Callable[[Binding, Subject, Arguments | Variable], None]
"""Is shown each match, with its arguments or with the variable that it lacks."""

_MAX_ITEMS = 1000
_ITEM_BYTES = 2
_ENVIRONMENT_KEYS = ("langfuse.environment", "deployment.environment.name", "deployment.environment")


@dataclass(slots=True)
class Calls:
    """What one binding is to evaluate, side by side with what each call is about."""

    binding: Binding
    arguments: list[Arguments] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    missing: int = 0
    why_missing: str | None = None
    further_items: int = 0
    """With `each`, every item after a subject's first counts as one more that was seen."""
    skipped_lists: list[Skip] = field(default_factory=list)

    def scores(self, outcomes: Sequence[Outcome]) -> Scores:
        """The outcomes stand side by side with the calls. The empty ones are left out."""
        binding, targets = self.binding, list(compress(self.targets, outcomes))
        return Scores(
            binding.origin, targets, list(filter(None, outcomes)), binding.quality, binding.known_words
        )

    def only(self, kept: Sequence[object]) -> "Calls":
        """Those whose place in `kept` is true."""
        return Calls(self.binding, list(compress(self.arguments, kept)), list(compress(self.targets, kept)))

    def add_each(self, arguments: Arguments, target: Target, name: str) -> None:
        items = arguments.get(name)
        if isinstance(items, str) and isinstance(parsed := parse_json(items), list):
            items = parsed
        items = items if isinstance(items, list) else [items]
        if not items or len(items) > _MAX_ITEMS:
            self.skipped_lists.append(Skip.TOO_LARGE if items else Skip.NOT_APPLICABLE)
            return
        self.further_items += len(items) - 1
        for index, item in enumerate(items):
            if item is None:
                self.missing += 1
                continue
            self.arguments.append(arguments | {name: item})
            self.targets.append(replace(target, identity=item_identity(target.identity, index), item=index))


class Scoring(Protocol):
    """What a stage needs of the scorer."""

    funnels: Funnels

    async def score(self, work: Iterable[Calls], /) -> None:
        """Evaluates pending calls, and returns once their scores are acknowledged."""

    async def settle(self, calls: Calls, outcomes: list[Outcome], /) -> None:
        """The same, for calls whose outcomes are known."""

    def evaluated(self, evaluator: str, evaluated: Evaluated, /) -> None:
        """Reports calls that the stage made itself."""


def environment_of(subject: Subject) -> str | None:
    """As Langfuse reads it."""
    found = (subject.attribute(key) or subject.resource.get(key) for key in _ENVIRONMENT_KEYS)
    return next((name[:100] for name in found if name and isinstance(name, str)), None)


def item_identity(subject: bytes, item: int) -> bytes:
    return subject + item.to_bytes(_ITEM_BYTES)


def subject_identity(target: Target) -> bytes:
    """The same for all the items of one subject."""
    return target.identity if target.item is None else target.identity[:-_ITEM_BYTES]


class _EncodedSpan(Struct, gc=False):
    """A span that is decoded again if it is asked for."""

    encoded: bytes
    resource: Mapping[str, Value]
    rules: FieldRules

    def __call__(self) -> Span:
        return Span(self.encoded, self.resource, self.rules)


class TaskSelection:
    """One task's share of a batch."""

    def __init__(self, task: Task, observer: Observer | None) -> None:
        self.task = task
        self.calls = [Calls(binding) for binding in task.bindings]
        self.seen = 0
        """Beyond those that every task of the batch has seen."""
        self.awaiting_logs = 0
        self.not_sampled = 0
        self.filtered = 0
        self.skipped: dict[Skip, int] = defaultdict(int)
        """For the rarer reasons."""
        self.span_bytes = 0
        """Of the spans that its calls keep in memory."""
        self._observer = observer

    def offer(self, subject: Subject) -> None:
        task = self.task
        self.consider(
            subject, task.sampler.keeps(subject.sampling_key), task.filter.matches if task.filter else None
        )

    def consider(self, subject: Subject, sampled: bool, matches: Test | None) -> None:
        """Goes on from a sampling decision, given whatever of the task's filter is still undecided."""
        task = self.task
        short = task.at_least.wanting(subject) if task.at_least and task.reads_unsampled else None
        if not (sampled or short or (task.always and task.always.matches(subject))):
            self.not_sampled += 1
        elif matches and not matches(subject):
            self.filtered += 1
        elif subject.sampling_key.startswith(OWN_TRACE_PREFIX):
            self.skipped[Skip.OWN_CALL] += 1
        elif not (short and task.at_least):
            self._admit(subject, task.sampler.rate if sampled else None)
        elif self._admit(subject, 1.0):
            task.at_least.take(*short)

    def _admit(self, subject: Subject, rate: float | None) -> bool:
        """With no `rate`, only `always` let it in. Returns whether any evaluator has its variables."""
        target = None
        for calls in self.calls:
            filled = fill(calls.binding.variables, subject)
            if self._observer:
                self._observer(calls.binding, subject, filled)
            if isinstance(filled, dict):
                target = target or self._target(subject, rate)
                if calls.binding.each:
                    calls.add_each(filled, target, calls.binding.each)
                else:
                    calls.arguments.append(filled)
                    calls.targets.append(target)
            else:
                calls.missing += 1
                calls.why_missing = calls.why_missing or filled.why_missing(subject)
        return target is not None

    def _target(self, subject: Subject, rate: float | None) -> Target:
        target, task = subject.target(), self.task
        if type(subject) is Span:  # Kept decoded, it would take three times the memory.
            target.recall = _EncodedSpan(subject.encoded, subject.resource, subject.rules)
            self.span_bytes += len(subject.encoded)
        else:
            target.recall = lambda: subject
        if rate is None:
            target.forced = True
        else:
            target.sample_rate = rate
        if task.is_thinned:
            target.draw = task.sampler.draw(subject.sampling_key)
        if task.notes_environment and target.environment is None:
            target.environment = environment_of(subject)
        if task.group_by:
            target.group = {path.text: group_value(path.read(subject)) for path in task.group_by}
        return target


class Selection:
    """All tasks' shares of a batch."""

    def __init__(self, tasks: Iterable[Task], observer: Observer | None = None) -> None:
        self.shares: Sequence[TaskSelection] = [TaskSelection(task, observer) for task in tasks]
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
                funnel = funnels.of(calls.binding.origin)
                funnel.seen += (seen := self.seen + share.seen + calls.further_items)
                funnel.arrived += seen - share.awaiting_logs
                funnel.handed_on += share.awaiting_logs
                funnel.pending += len(calls.targets)
                funnel.skipped[Skip.NOT_SAMPLED] += share.not_sampled
                funnel.skipped[Skip.FILTERED] += share.filtered
                for reason, count in share.skipped.items():
                    funnel.skipped[reason] += count
                for reason in calls.skipped_lists:
                    funnel.skipped[reason] += 1
                if calls.missing:
                    funnel.skipped[Skip.MISSING_VARIABLE] += calls.missing
                    funnel.last_missing = calls.why_missing
                if calls.targets:
                    work.append(calls)
        return work
