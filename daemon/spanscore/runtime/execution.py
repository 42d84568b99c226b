"""The scoring of one batch: which calls go together, which wait for a `when`, and which overflow."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Protocol, TypeAlias

from spanscore.tasks.evaluator import NOT_STARTED
from spanscore.tasks.funnel import Funnels, Skip, Skipped
from spanscore.tasks.plan import Binding
from spanscore.tasks.selection import Calls, subject_identity
from spanscore_sandbox.results import Outcome

Key: TypeAlias = tuple[str, str]
"""A task's name and a binding's."""
Known: TypeAlias = Mapping[Key, Mapping[bytes, Outcome]]
"""The outcomes that some `when` reads, by the subject's identity."""

_SLICE = 1024


@dataclass(frozen=True, slots=True)
class Job:
    """Calls that are ready. Those that wait for them go along, so that a `when` works across a queue."""

    calls: Calls
    followers: Sequence[Calls] = ()
    known: Known = field(default_factory=dict)

    def slices(self, size: int) -> Iterator["Job"]:
        binding, arguments, targets = self.calls.binding, self.calls.arguments, self.calls.targets
        if (count := len(targets)) <= size:
            yield self
        elif self.followers:
            yield from self.divided([index // size for index in range(count)], -(-count // size))
        else:
            for at in range(0, count, size):
                yield Job(Calls(binding, arguments[at : at + size], targets[at : at + size]))

    def divided(self, part_of_call: Sequence[int], count: int) -> list["Job"]:
        """A follower's call goes with its subject, or with the first part if that has no call here."""
        part_of = dict(zip(map(subject_identity, self.calls.targets), part_of_call, strict=True))
        parts = [[Calls(calls.binding) for calls in (self.calls, *self.followers)] for _ in range(count)]
        for index, calls in enumerate((self.calls, *self.followers)):
            places = (part_of.get(subject_identity(t), 0) for t in calls.targets) if index else part_of_call
            for place, arguments, target in zip(places, calls.arguments, calls.targets, strict=True):
                parts[place][index].arguments.append(arguments)
                parts[place][index].targets.append(target)
        return [Job(first, [calls for calls in rest if calls.targets], self.known) for first, *rest in parts]


class Executor(Protocol):
    funnels: Funnels

    async def evaluate(self, shares: Sequence[Calls], /, *, may_overflow: bool) -> list[Outcome]: ...

    async def enqueue(self, job: Job, /) -> list[Job]: ...

    async def settle(self, calls: Calls, outcomes: list[Outcome], /) -> None: ...


class BatchExecution:
    def __init__(self, executor: Executor, queue: str | None = None) -> None:
        """If the calls come from an evaluator's `queue`, none goes back to it."""
        self._executor = executor
        self._queue = queue
        self._group = asyncio.TaskGroup()
        self._unsettled: Counter[Binding] = Counter()

    async def run(self, work: Sequence[Calls], known: Known) -> None:
        self._unsettled.update({calls.binding: len(calls.targets) for calls in work})
        try:
            async with self._group:
                self._advance(work, known)
            # A task group passes over a cancelled child, and the offset would move.
            if self._unsettled.total():
                raise RuntimeError("an evaluation or a delivery was cancelled from within")
        finally:
            for binding, count in (+self._unsettled).items():
                self._executor.funnels.of(binding.origin).abandon(count)

    def _advance(self, pending: Sequence[Calls], known: Known) -> None:
        """Starts all that waits for nothing."""
        together: dict[object, list[Job]] = defaultdict(list)
        for first, *followers in _chains(pending, self._queue):
            origin = first.binding.origin
            job = Job(self._passing(first, known), followers, known)
            together[first.binding if origin.judged else origin.evaluator].append(job)
        for jobs in together.values():
            self._group.create_task(self._score(jobs, jobs[0].calls.binding.origin.evaluator != self._queue))

    def _passing(self, calls: Calls, known: Known) -> Calls:
        if not (when := calls.binding.when):
            return calls
        found = {name: known.get((task, name), {}) for task, name in _needs(calls)}
        subjects = map(subject_identity, calls.targets)
        passes = [
            when.holds({name: of.get(subject, ()) for name, of in found.items()}) for subject in subjects
        ]
        self._executor.funnels.of(calls.binding.origin).settle(
            [Skipped(Skip.CONDITION)] * passes.count(False)
        )
        self._unsettled[calls.binding] -= passes.count(False)
        return calls.only(passes)

    async def _score(self, jobs: list[Job], may_overflow: bool) -> None:
        """The jobs all have one evaluator."""
        for part in _gathered(jobs):
            shares = [job.calls for job in part if job.calls.targets]
            outcomes = await self._executor.evaluate(shares, may_overflow=may_overflow) if shares else []
            start = 0
            for job in part:
                self._group.create_task(
                    self._finish(job, outcomes[start : (start := start + len(job.calls.targets))])
                )

    async def _finish(self, job: Job, outcomes: list[Outcome]) -> None:
        if not all(outcomes) and any(waiting := [outcome is NOT_STARTED for outcome in outcomes]):
            job, late = job.divided(waiting, 2)
            outcomes = list(compress(outcomes, [not is_late for is_late in waiting]))
            self._group.create_task(self._overflow(late))
        if job.followers:
            by_subject = dict(zip(map(subject_identity, job.calls.targets), outcomes, strict=True))
            self._advance(job.followers, {**job.known, _key(job.calls): by_subject})
        if outcomes:
            await self._executor.settle(job.calls, outcomes)
            self._unsettled[job.calls.binding] -= len(outcomes)

    async def _overflow(self, job: Job) -> None:
        refused = await self._executor.enqueue(job)
        queued = _sizes([job]) - _sizes(refused)
        self._unsettled -= queued
        for binding, count in queued.items():
            self._executor.funnels.of(binding.origin).abandon(count)
        await self._score(refused, may_overflow=False)


def _chains(pending: Sequence[Calls], queue: str | None) -> list[list[Calls]]:
    """Groups the calls that a `when` joins. The first of each is the quickest that waits for none."""
    if not any(calls.binding.when for calls in pending):
        return [[calls] for calls in pending]
    chains: list[list[Calls]] = []
    for calls in pending:
        joined = [chain for chain in chains if _needs(calls) & set(map(_key, chain))]
        chains = [chain for chain in chains if not any(chain is other for other in joined)]
        chains.append([*(earlier for chain in joined for earlier in chain), calls])
    for chain in chains:
        keys = set(map(_key, chain))
        ready = (at for at, calls in enumerate(chain) if not _needs(calls) & keys)
        chain.insert(0, chain.pop(min(ready, key=lambda at: _seconds(chain[at].binding, queue))))
    return chains


def _seconds(binding: Binding, queue: str | None) -> float:
    """One that has yet to finish a call may be slow, and one with a budget always goes through its queue."""
    if binding.origin.evaluator == queue:  # Its turn has come.
        return 0
    return (not binding.budget and binding.evaluator.seconds_per_call) or math.inf


def _gathered(jobs: list[Job]) -> Iterator[list[Job]]:
    """Large jobs are cut and small ones gathered, to about `_SLICE` calls."""
    part: list[Job] = []
    size = 0
    for piece in (piece for job in jobs for piece in job.slices(_SLICE)):
        part.append(piece)
        if (size := size + len(piece.calls.targets)) >= _SLICE:
            yield part
            part, size = [], 0
    if part:
        yield part


def _sizes(jobs: Sequence[Job]) -> Counter[Binding]:
    sizes: Counter[Binding] = Counter()
    for job in jobs:
        sizes.update({calls.binding: len(calls.targets) for calls in (job.calls, *job.followers)})
    return sizes


def _key(calls: Calls) -> Key:
    return calls.binding.origin.key


def _needs(calls: Calls) -> set[Key]:
    binding = calls.binding
    return {(binding.origin.task, name) for name in binding.when.needs} if binding.when else set()
