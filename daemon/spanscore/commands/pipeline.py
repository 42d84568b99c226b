"""Scores several batches at once, and reports their results in the order of the input."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Self, TypeAlias

from spanscore.config.settings import Settings
from spanscore.runtime.scorer import Deliver, Scorer
from spanscore.sinks.delivery import Delivery
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import Binding
from spanscore.tasks.scores import Scores
from spanscore.tasks.selection import Calls
from spanscore.util.errors import Failed
from spanscore_sandbox.results import Outcome

Results: TypeAlias = list[tuple[Calls, list[Outcome]]]
"""One batch's calls, with an outcome for each."""

_IN_FLIGHT = 4


class Listener:
    """Receives a run's progress, notes and evaluators' prints. This base class ignores them."""

    def progressed(self, share: float | None, count: int) -> None:
        """The share of the input that is done, where that is known, and its spans or rows."""

    def printed(self, evaluator: str, text: str) -> None:
        pass

    def noted(self, message: str) -> None:
        pass


class Pipeline:
    """Leaving it waits for every batch, or abandons them after an error."""

    def __init__(self, funnels: Funnels, listener: Listener, deliver: Deliver | None) -> None:
        self._funnels = funnels
        self._listener = listener
        self._deliver = deliver or _discard
        self._in_flight: deque[tuple[asyncio.Task[Results], Callable[[Results], None]]] = deque()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        try:
            while self._in_flight and error_type is None:
                await self._finish_oldest()
        finally:
            for task, _done in self._in_flight:
                task.cancel()
            await asyncio.gather(*(task for task, _done in self._in_flight), return_exceptions=True)

    async def add(self, work: list[Calls], done: Callable[[Results], None]) -> None:
        """`done` is called once this batch, and each before it, is delivered."""
        self._in_flight.append((asyncio.create_task(self._score(work)), done))
        await asyncio.sleep(0)  # Gives the workers this batch while the next is read.
        while self._in_flight and (len(self._in_flight) >= _IN_FLIGHT or self._in_flight[0][0].done()):
            await self._finish_oldest()

    async def _finish_oldest(self) -> None:
        task, done = self._in_flight.popleft()
        done(await task)

    async def _score(self, work: list[Calls]) -> Results:
        collector = _Collector(self._listener)
        await Scorer(self._deliver, self._funnels, [collector]).score(work)
        return [collector.settled[calls.binding] for calls in work if calls.binding in collector.settled]


@dataclass
class _Collector:
    listener: Listener
    settled: dict[Binding, tuple[Calls, list[Outcome]]] = field(default_factory=dict)

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        if evaluated.printed:
            self.listener.printed(evaluator, evaluated.printed)

    def delivered(self, calls: Calls, outcomes: list[Outcome]) -> None:
        all_calls, all_outcomes = self.settled.setdefault(calls.binding, (Calls(calls.binding), []))
        all_calls.arguments += calls.arguments
        all_calls.targets += calls.targets
        all_outcomes += outcomes


async def _discard(_scores: Scores) -> None:
    pass


@asynccontextmanager
async def open_sinks(settings: Settings, listener: Listener, patience: float = 60) -> AsyncIterator[Deliver]:
    async with Delivery(settings.sinks, settings.kafka, settings.page.trace_url) as delivery:
        try:
            yield partial(_deliver, delivery, patience)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    for name, stats in delivery.stats.items():
        if stats.rejected or stats.orphaned:
            listener.noted(
                f"the {name} sink rejected {stats.rejected:,} scores, and has no span for {stats.orphaned:,}"
            )


def has_sinks(settings: Settings) -> bool:
    return any(sink is not None for _, sink in settings.sinks)


async def _deliver(delivery: Delivery, patience: float, scores: Scores) -> None:
    sending = asyncio.create_task(delivery.deliver(scores))
    try:
        while not sending.done():
            before = {name: stats.delivered for name, stats in delivery.stats.items()}
            await asyncio.wait([sending], timeout=patience)
            for name, stats in delivery.stats.items():
                if not sending.done() and stats.failing and stats.delivered == before[name]:
                    raise Failed(f"the {name} sink has taken no score for {patience:g} s; the log says why")
        sending.result()
    finally:
        sending.cancel()
