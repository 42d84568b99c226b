"""Takes selected calls through their evaluators to the sinks. Every command scores through here."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from typing import Protocol, TypeAlias

from spanscore.tasks.evaluator import Evaluated, Evaluator
from spanscore.tasks.funnel import Funnels, Skip
from spanscore.tasks.scores import Scores, has_failed
from spanscore.tasks.selection import Calls
from spanscore_sandbox.results import Outcome

Deliver: TypeAlias = Callable[[Scores], Awaitable[None]]


class Watcher(Protocol):
    def evaluated(self, evaluator: str, evaluated: Evaluated, /) -> None: ...

    def delivered(self, calls: Calls, outcomes: list[Outcome], /) -> None:
        """The outcomes stand side by side with the calls. An empty one did not apply."""


@dataclass
class Scorer:
    deliver: Deliver
    funnels: Funnels
    watchers: Sequence[Watcher] = ()

    async def score(self, work: Iterable[Calls]) -> None:
        """Returns once every score is acknowledged. No evaluator's scores wait for another's."""
        by_evaluator: dict[Evaluator, list[Calls]] = defaultdict(list)
        for calls in work:
            by_evaluator[calls.entry.evaluator].append(calls)
        unsettled = {id(calls): calls for shares in by_evaluator.values() for calls in shares}
        try:
            async with asyncio.TaskGroup() as group:
                for evaluator, shares in by_evaluator.items():
                    group.create_task(self._evaluate(evaluator, shares, group, unsettled))
            if unsettled:  # A task group passes over a cancelled child, and the offset would be committed.
                raise RuntimeError("an evaluation or a delivery was cancelled from within")
        finally:
            for calls in unsettled.values():
                funnel = self.funnels.of(calls.entry.origin)
                funnel.pending -= len(calls.targets)
                funnel.handed_on += len(calls.targets)

    async def _evaluate(
        self, evaluator: Evaluator, shares: list[Calls], group: asyncio.TaskGroup, unsettled: dict[int, Calls]
    ) -> None:
        evaluated = await evaluator.evaluate(list(chain.from_iterable(calls.arguments for calls in shares)))
        for watcher in self.watchers:
            watcher.evaluated(shares[0].entry.origin.evaluator, evaluated)
        start = 0
        for calls in shares:
            end = start + len(calls.targets)
            group.create_task(self._settle(calls, evaluated.outcomes[start:end], unsettled))
            start = end

    async def _settle(self, calls: Calls, outcomes: list[Outcome], unsettled: dict[int, Calls]) -> None:
        origin = calls.entry.origin
        scores = Scores(origin, list(compress(calls.targets, outcomes)), list(filter(None, outcomes)))
        if scores:
            await self.deliver(scores)
        del unsettled[id(calls)]
        funnel, failed = self.funnels.of(origin), sum(map(has_failed, scores.outcomes))
        funnel.pending -= len(outcomes)
        funnel.scored += len(scores) - failed
        funnel.failed += failed
        funnel.skipped[Skip.NOT_APPLICABLE] += len(outcomes) - len(scores)
        for watcher in self.watchers:
            watcher.delivered(calls, outcomes)
