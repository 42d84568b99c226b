"""Evaluates calls and delivers their scores, with a bound on each."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Protocol, TypeAlias

import msgspec

from spanscore.scoring.round import Round
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.scores import Scores
from spanscore.tasks.selection import Calls
from spanscore.waiting import Load
from spanscore_sandbox.results import Outcome

Deliver: TypeAlias = Callable[[Scores], Awaitable[None]]
HandOn: TypeAlias = Callable[[Calls], Awaitable[list[Outcome]]]
"""Queues calls for another stage. Those that it took have the outcome HANDED_ON."""

_CALLS_AT_ONCE = 2048
"""For each evaluator."""
_UNDELIVERED_BYTES = 8 * 2**20
"""Results can be far larger than the spans that they came from, so the stages' buffers do not bound them."""


class Watcher(Protocol):
    def evaluated(self, evaluator: str, evaluated: Evaluated, /) -> None: ...

    def delivered(self, calls: Calls, outcomes: list[Outcome], /) -> None:
        """The outcomes stand side by side with the calls. An empty one has no score."""


@dataclass
class Scorer:
    deliver: Deliver
    funnels: Funnels
    watchers: Sequence[Watcher] = ()
    hand_on: HandOn | None = None
    """Where judges' calls go, if they are not to be made here."""
    _evaluating: dict[str, Load] = field(default_factory=lambda: defaultdict(lambda: Load(_CALLS_AT_ONCE)))
    _undelivered: Load = field(default_factory=lambda: Load(_UNDELIVERED_BYTES))

    async def score(self, work: Iterable[Calls]) -> None:
        """Returns once every score is acknowledged. No evaluator's scores wait for another's."""
        await Round(list(work), self._evaluate, self.settle, self.funnels).run()

    async def settle(self, calls: Calls, outcomes: list[Outcome]) -> None:
        """Delivers the outcomes of pending calls, and then counts them."""
        if scores := calls.scores(outcomes):
            with self._undelivered.holding(len(msgspec.json.encode(scores.outcomes))):
                await self.deliver(scores)
        self.funnels.of(calls.entry.origin).settle(outcomes)
        for watcher in self.watchers:
            watcher.delivered(calls, outcomes)

    async def _evaluate(self, shares: Sequence[Calls]) -> list[Outcome]:
        """The outcomes of calls that all have one evaluator, end to end."""
        entry = shares[0].entry
        if entry.origin.judged and self.hand_on:
            return await self.hand_on(shares[0])
        arguments = list(chain.from_iterable(calls.arguments for calls in shares))
        evaluating = self._evaluating[entry.origin.evaluator]
        await evaluating.room()
        with evaluating.holding(len(arguments)):
            await asyncio.sleep(0)  # Results that have just come count only once their delivery starts.
            await self._undelivered.room()
            evaluated = await entry.evaluator.evaluate(arguments)
        for watcher in self.watchers:
            watcher.evaluated(entry.origin.evaluator, evaluated)
        return evaluated.outcomes
