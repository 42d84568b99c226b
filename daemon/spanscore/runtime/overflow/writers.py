"""Puts the calls of a slow evaluator, and the scores of a failing sink, into their topics."""

import asyncio
import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec import EncodeError, Struct

from spanscore.judges.jobs import JobQueue
from spanscore.kafka.internal_topics import InternalTopic, InternalTopics
from spanscore.kafka.producer import TooLarge
from spanscore.runtime.execution import Job
from spanscore.runtime.overflow.records import FORMAT, CallsRecord, ScoresRecord
from spanscore.tasks.plan import Binding, LivePlan
from spanscore.tasks.scores import Scores
from spanscore.tasks.selection import Calls
from spanscore_sandbox.results import Outcome

_T = TypeVar("_T")
_RECORD_BYTES = 256 * 2**10
_RECORD_SECONDS = 0.25
"""Of an evaluator's work, so that its queue is committed often."""
_FIRST_CALLS, _MOST_CALLS, _MOST_SCORES = 4, 256, 512
_WRITES_AT_ONCE = 128
"""To each topic. A write takes far more memory than the one small call that it may hold."""
_UNENCODABLE = (EncodeError, OverflowError, RecursionError, TypeError, UnicodeError)


class QueueWriters:
    def __init__(
        self, topics: InternalTopics, plans: LivePlan, sinks: Collection[str], judges: JobQueue | None
    ) -> None:
        """Without `judges`, as under `dev`, nothing is queued: the embedded broker keeps only 5 MB."""
        self._topics = topics
        self._plans = plans
        self._judges = judges
        self._turns = itertools.count(random.randrange(2**16))
        self.of_sinks = {
            name: topics.need(f"overflow.sink.{name}", is_optional=True) for name in sinks if judges
        }
        self._of_evaluators: dict[str, InternalTopic] = {}
        self._room: dict[InternalTopic, asyncio.Semaphore] = defaultdict(
            partial(asyncio.Semaphore, _WRITES_AT_ONCE)
        )

    def of_evaluators(self) -> dict[str, InternalTopic]:
        """Of the code evaluators that the plan uses, or that an earlier plan used."""
        for binding in self._plans.current.bindings() if self._judges else ():
            if not binding.origin.judged:
                self._of_evaluator(binding)
        return self._of_evaluators

    def takes_calls(self, binding: Binding) -> bool:
        """A lone evaluator holds up no other, so its backlog may as well stay in the source."""
        is_needed = self._judges is not None and len(self._plans.current.evaluators) > 1
        return is_needed and not self._of_evaluator(binding).is_refused

    def takes_scores(self, sink: str) -> bool:
        return sink in self.of_sinks and not self.of_sinks[sink].is_refused

    async def put_judgements(self, calls: Calls) -> list[Outcome] | None:
        return await self._judges.enqueue(calls) if self._judges else None

    async def put_calls(self, job: Job) -> list[Job]:
        seconds = job.calls.binding.evaluator.seconds_per_call
        size = max(1, min(int(_RECORD_SECONDS / seconds), _MOST_CALLS)) if seconds else _FIRST_CALLS
        topic = self._of_evaluator(job.calls.binding)
        return await self._put(
            topic, job.slices(size), CallsRecord.of, lambda j: j.slices(_half(len(j.calls.targets)))
        )

    async def put_scores(self, sink: str, scores: Scores, issued_at: float, is_counted: bool) -> list[Scores]:
        if not (scores and self.takes_scores(sink)):
            return [scores] if scores else []
        store = partial(ScoresRecord.of, issued_at=issued_at, is_counted=is_counted)
        return await self._put(
            self.of_sinks[sink], scores.slices(_MOST_SCORES), store, lambda s: s.slices(_half(len(s)))
        )

    def _of_evaluator(self, binding: Binding) -> InternalTopic:
        if (name := binding.origin.evaluator) not in self._of_evaluators:
            self._of_evaluators[name] = self._topics.need(f"overflow.evaluator.{name}", is_optional=True)
        return self._of_evaluators[name]

    async def _put(
        self,
        topic: InternalTopic,
        parts: Iterable[_T],
        store: Callable[[_T], Struct],
        halve: Callable[[_T], Iterable[_T]],
    ) -> list[_T]:
        """Returns the parts that have to wait in memory after all."""
        if not await self._topics.make(topic):
            return list(parts)
        refused: list[_T] = []
        room = self._room[topic]

        async def write(part: _T) -> None:
            with suppress(TooLarge, *_UNENCODABLE):
                value = FORMAT.encode(store(part))
                if len(value) <= _RECORD_BYTES or len(list(halve(part))) == 1:
                    await topic.write(next(self._turns), value)
                    return
            if len(halves := list(halve(part))) == 1:
                refused.append(part)
            else:
                for half in halves:
                    await write(half)

        async with asyncio.TaskGroup() as group:
            for part in parts:
                await room.acquire()
                group.create_task(write(part)).add_done_callback(lambda _: room.release())
        return refused


def _half(count: int) -> int:
    return (count + 1) // 2
