"""Takes selected calls through their evaluators to the sinks. Every command scores through here."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Protocol, TypeAlias

from spanscore.tasks.conditions import Condition
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.funnel import Funnels, Skip, Skipped
from spanscore.tasks.scores import Scores
from spanscore.tasks.selection import Calls, subject_identity
from spanscore_sandbox.results import Outcome

Deliver: TypeAlias = Callable[[Scores], Awaitable[None]]
HandOn: TypeAlias = Callable[[Calls], Awaitable[list[Outcome]]]
"""Queues calls for another stage. Those that it took have the outcome HANDED_ON."""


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

    async def score(self, work: Iterable[Calls]) -> None:
        """Returns once every score is acknowledged. No evaluator's scores wait for another's."""
        await _Round(self, list(work)).run()

    async def settle(self, calls: Calls, outcomes: list[Outcome]) -> None:
        """Delivers the outcomes of pending calls, and then counts them."""
        origin = calls.entry.origin
        scores = Scores(origin, list(compress(calls.targets, outcomes)), list(filter(None, outcomes)))
        if scores:
            await self.deliver(scores)
        self.funnels.of(origin).settle(outcomes)
        for watcher in self.watchers:
            watcher.delivered(calls, outcomes)


class _Round:
    """The scoring of one batch."""

    def __init__(self, scorer: Scorer, work: list[Calls]) -> None:
        self._scorer = scorer
        self._group = asyncio.TaskGroup()
        self._unsettled = {_key(calls): calls for calls in work}
        self._outcomes: dict[tuple[str, str], asyncio.Future[tuple[Calls, list[Outcome]]]] = {
            key: asyncio.Future() for key in self._unsettled
        }

    async def run(self) -> None:
        together: dict[object, list[Calls]] = defaultdict(list)
        for calls in self._unsettled.values():
            entry = calls.entry
            together[entry if entry.when or entry.origin.judged else entry.evaluator].append(calls)
        try:
            async with self._group:
                for shares in together.values():
                    self._group.create_task(self._evaluate(shares))
            if self._unsettled:  # A task group passes over a cancelled child, and the offset would move.
                raise RuntimeError("an evaluation or a delivery was cancelled from within")
        finally:
            for calls in self._unsettled.values():
                self._scorer.funnels.of(calls.entry.origin).abandon(len(calls.targets))

    async def _evaluate(self, shares: list[Calls]) -> None:
        entry = shares[0].entry
        if entry.when:
            shares = [await self._passing(shares[0], entry.when)]
        if entry.origin.judged and self._scorer.hand_on:
            outcomes = await self._scorer.hand_on(shares[0])
        else:
            evaluated = await entry.evaluator.evaluate(list(chain.from_iterable(c.arguments for c in shares)))
            for watcher in self._scorer.watchers:
                watcher.evaluated(entry.origin.evaluator, evaluated)
            outcomes = evaluated.outcomes
        start = 0
        for calls in shares:
            own = outcomes[start : (start := start + len(calls.targets))]
            self._outcomes[_key(calls)].set_result((calls, own))
            self._group.create_task(self._settle(calls, own))

    async def _passing(self, calls: Calls, when: Condition) -> Calls:
        origin = calls.entry.origin
        earlier: dict[str, dict[bytes, Outcome]] = {name: {} for name in when.needs}
        for name, by_subject in earlier.items():
            if future := self._outcomes.get((origin.task, name)):
                ran, outcomes = await asyncio.shield(future)
                by_subject.update(zip(map(subject_identity, ran.targets), outcomes, strict=True))
        subjects = map(subject_identity, calls.targets)
        passes = [when.holds({name: found.get(s, ()) for name, found in earlier.items()}) for s in subjects]
        self._scorer.funnels.of(origin).settle([Skipped(Skip.CONDITION)] * passes.count(False))
        passing = Calls(
            calls.entry, list(compress(calls.arguments, passes)), list(compress(calls.targets, passes))
        )
        self._unsettled[_key(calls)] = passing
        return passing

    async def _settle(self, calls: Calls, outcomes: list[Outcome]) -> None:
        await self._scorer.settle(calls, outcomes)
        del self._unsettled[_key(calls)]


def _key(calls: Calls) -> tuple[str, str]:
    return calls.entry.origin.task, calls.entry.origin.entry
