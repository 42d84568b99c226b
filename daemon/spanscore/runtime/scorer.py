"""Evaluates calls and delivers their scores, with a bound on each. Every command scores through here."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress
from typing import Protocol, TypeAlias

import msgspec

from spanscore.runtime.execution import BatchExecution, Job
from spanscore.tasks.evaluator import NOT_STARTED, Arguments, Evaluated
from spanscore.tasks.funnel import Funnels, Skip, Skipped
from spanscore.tasks.plan import Binding, CallBudget
from spanscore.tasks.scores import Scores, Shortfall
from spanscore.tasks.selection import Calls
from spanscore.util.waiting import Load
from spanscore_sandbox.results import Outcome

Deliver: TypeAlias = Callable[[Scores], Awaitable[Shortfall | None]]

_CALLS_AT_ONCE = 2048
"""For each evaluator."""
_UNDELIVERED_BYTES = 16 * 2**20
"""Results can be far larger than the spans that they came from, so the stages' buffers do not bound them."""
_SCORE_BYTES = 600
"""What a score takes in memory beyond its own text, once it is encoded."""
_PATIENCE_SECONDS = 1.0
"""An evaluator with more work than this is behind."""
_CHEAP_SECONDS = 0.0005
"""A quicker call is not worth the writing and reading of a queue."""
_LONG_WAIT_SECONDS = 86_400.0


class Watcher(Protocol):
    def evaluated(self, evaluator: str, evaluated: Evaluated, /) -> None: ...

    def delivered(self, calls: Calls, outcomes: list[Outcome], /) -> None:
        """The outcomes stand side by side with the calls. An empty one has no score."""


class CallQueues(Protocol):
    """Where the daemon puts the calls that should not wait in memory."""

    def takes_calls(self, binding: Binding, /) -> bool: ...

    async def put_calls(self, job: Job, /) -> list[Job]:
        """Returns the parts that it cannot take."""

    async def put_judgements(self, calls: Calls, /) -> list[Outcome] | None:
        """A judge always overflows, if it has a queue. Those that are queued have the outcome HANDED_ON."""


@dataclass
class Scorer:
    deliver: Deliver
    funnels: Funnels
    watchers: Sequence[Watcher] = ()
    queues: CallQueues | None = None
    _evaluating: dict[str, Load] = field(default_factory=lambda: defaultdict(lambda: Load(_CALLS_AT_ONCE)))
    _waiting: Counter[str] = field(default_factory=Counter)
    """For each evaluator, the calls that are running or about to."""
    _behind_until: dict[str, float] = field(default_factory=dict)
    _undelivered: Load = field(default_factory=lambda: Load(_UNDELIVERED_BYTES))

    async def score(self, work: Iterable[Calls]) -> None:
        """Returns once every score is acknowledged or queued. No evaluator's scores wait for another's."""
        await BatchExecution(self).run(list(work), {})

    async def evaluate(self, shares: Sequence[Calls], *, may_overflow: bool) -> list[Outcome]:
        """The outcomes of one evaluator's calls, end to end. Those to be queued are NOT_STARTED."""
        binding, name = shares[0].binding, shares[0].binding.origin.evaluator
        if binding.origin.judged and self.queues and (queued := await self.queues.put_judgements(shares[0])):
            return queued
        may_overflow = may_overflow and self.queues is not None and self.queues.takes_calls(binding)
        arguments = list(chain.from_iterable(calls.arguments for calls in shares))
        if may_overflow and (
            binding.budget or self._is_behind(binding)
        ):  # What is paid for is never withdrawn.
            return [NOT_STARTED] * len(arguments)
        if binding.budget:
            return await self._call_within(binding.budget, shares, arguments)
        self._waiting[name] += len(arguments)
        try:
            await self._evaluating[name].room()
            if may_overflow and time.monotonic() < self._behind_until.get(name, 0):
                return [NOT_STARTED] * len(arguments)
            return await self._call(binding, arguments, may_overflow)
        finally:
            self._waiting[name] -= len(arguments)

    async def enqueue(self, job: Job) -> list[Job]:
        if self.queues and self.queues.takes_calls(job.calls.binding):
            return await self.queues.put_calls(job)
        return [job]

    async def settle(self, calls: Calls, outcomes: list[Outcome]) -> None:
        """Delivers the outcomes of pending calls, and then counts them."""
        shortfall = None
        if scores := calls.scores(outcomes):
            with self._undelivered.holding(
                len(msgspec.json.encode(scores.outcomes)) + _SCORE_BYTES * len(scores)
            ):
                shortfall = await self.deliver(scores)
        self.funnels.of(calls.binding.origin).settle(outcomes, shortfall)
        for watcher in self.watchers:
            watcher.delivered(calls, outcomes)

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        for watcher in self.watchers:
            watcher.evaluated(evaluator, evaluated)

    def _is_behind(self, binding: Binding) -> bool:
        seconds = binding.evaluator.seconds_per_call
        return (
            seconds > _CHEAP_SECONDS
            and (self._waiting[binding.origin.evaluator] + 1) * seconds > _PATIENCE_SECONDS
        )

    async def _call_within(
        self, budget: CallBudget, shares: Sequence[Calls], arguments: list[Arguments]
    ) -> list[Outcome]:
        admitted = []
        for calls in shares:
            admitted += (kept := await budget.admit(calls.targets))
            calls.targets[:] = [
                thinned or target for thinned, target in zip(kept, calls.targets, strict=True)
            ]
        outcomes = iter(await self._call(shares[0].binding, list(compress(arguments, admitted)), False))
        return [next(outcomes) if target else Skipped(Skip.BUDGET) for target in admitted]

    async def _call(self, binding: Binding, arguments: list[Arguments], may_overflow: bool) -> list[Outcome]:
        name = binding.origin.evaluator
        # A daemon bears with an evaluator for as long as it takes. A command may give up on one.
        wait = _PATIENCE_SECONDS if may_overflow else _LONG_WAIT_SECONDS if self.queues else None
        with self._evaluating[name].holding(len(arguments)):
            await asyncio.sleep(0)  # Results that have just come count only once their delivery starts.
            await self._undelivered.room()
            evaluated = await binding.evaluator.evaluate(arguments, wait)
        if len(evaluated.seconds) < len(arguments) and any(o is NOT_STARTED for o in evaluated.outcomes):
            self._behind_until[name] = time.monotonic() + _PATIENCE_SECONDS
        self.evaluated(name, evaluated)
        return evaluated.outcomes
