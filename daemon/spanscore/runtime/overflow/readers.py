"""Runs a reader for each queue for as long as it holds work. A queue that is not used costs nothing."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from aiokafka import TopicPartition

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import RETRIABLE
from spanscore.kafka.consumer import connect
from spanscore.kafka.internal_topics import InternalTopic, InternalTopics
from spanscore.kafka.stage import Stage
from spanscore.runtime.member import Source
from spanscore.runtime.runner import Runner
from spanscore.runtime.status import StreamStatus
from spanscore.tasks.plan import LivePlan
from spanscore.util.waiting import all_of, now_ms

_IDLE_SECONDS = 60
_SURVEY_SECONDS = 30
_ANSWER_SECONDS = 5
_TICK_SECONDS, _DRAIN_TICK_SECONDS = 0.5, 0.02


@dataclass(eq=False)
class Queue:
    name: str
    topic: InternalTopic
    stage: Stage
    kafka: Kafka
    """With the limits for its reader."""
    status: StreamStatus = field(init=False)
    runner: Runner | None = None
    found_at: float = -math.inf
    """When it was last found to hold work that this process may not have written."""
    ends: dict[TopicPartition, int] = field(default_factory=dict)
    """Its end offsets at the last survey."""
    drained_from: float = -math.inf
    """Its reader will see through all that was written before this time."""

    def __post_init__(self) -> None:
        self.status = StreamStatus(self.name, is_optional=self.topic.is_optional)
        if self.topic.is_optional:
            self.status.trouble = None
        else:
            self.found_at = 0

    @property
    def may_hold_work(self) -> bool:
        return max(self.topic.written_at, self.found_at) > self.drained_from

    async def look_for_work(self, *, is_routine: bool) -> None:
        """A routine look leaves alone what another replica is working off. If in doubt, a reader starts."""
        with suppress(*RETRIABLE):
            async with asyncio.timeout(_ANSWER_SECONDS), connect(self.kafka, self.topic.name) as consumer:
                earlier, self.ends = self.ends, await consumer.end_offsets(self.topic.all_partitions)
                done = {
                    partition: at.offset for partition, at in (await consumer.checkpoints(self.ends)).items()
                }
            if all(done.get(p, 0) >= end for p, end in (earlier if is_routine else self.ends).items()):
                return
        self.found_at = time.monotonic()


class QueueReaders:
    """To the daemon, it is one more runner."""

    def __init__(
        self,
        topics: InternalTopics,
        plans: LivePlan,
        upstream: Sequence[Runner],
        queues: Callable[[], Iterable[Queue]],
    ) -> None:
        """`queues` gives the same object for a queue each time, and more of them after a reload."""
        self.drained = False
        self.queues = list(queues())
        self._topics = topics
        self._plans = plans
        self._upstream = upstream
        self._list_queues = queues
        self._is_draining = False

    def drain(self) -> None:
        self._is_draining = True

    async def run(self, stop: asyncio.Event, *, drain: bool = False) -> None:
        self._is_draining |= drain
        async with asyncio.TaskGroup() as readers:
            tending = readers.create_task(self._tend(readers, stop))
            stopped = readers.create_task(stop.wait())
            await asyncio.wait([tending, stopped], return_when=asyncio.FIRST_COMPLETED)
            tending.cancel()
            stopped.cancel()

    async def _tend(self, readers: asyncio.TaskGroup, stop: asyncio.Event) -> None:
        surveyed: object = None
        surveyed_at = time.monotonic()
        while not self.drained:
            is_ending = self._is_draining and all(runner.drained for runner in self._upstream)
            for queue in self.queues:
                self._start_or_retire(queue, readers, stop, is_ending)
            # A replica that has gone may have left work, and then the source's partitions move.
            state = (self._upstream[0].assignment, self._plans.current, is_ending)
            if state == surveyed and time.monotonic() - surveyed_at < _SURVEY_SECONDS:
                self.drained = is_ending and not any(q.runner or q.may_hold_work for q in self.queues)
            elif state[0] or is_ending:
                with suppress(*RETRIABLE):
                    await self._survey(is_routine=state == surveyed)
                    surveyed, surveyed_at = state, time.monotonic()
                    continue
            await asyncio.sleep(_DRAIN_TICK_SECONDS if self._is_draining else _TICK_SECONDS)

    async def _survey(self, *, is_routine: bool) -> None:
        """A routine one finds topics that were made by hand, and what a replica wrote as it left."""
        self.queues[:] = self._list_queues()
        optional = [queue for queue in self.queues if queue.topic.is_optional]
        await self._topics.find([queue.topic for queue in optional])
        due = (queue for queue in optional if queue.topic.partitions and not (is_routine and queue.runner))
        await all_of(queue.look_for_work(is_routine=is_routine) for queue in due)

    def _start_or_retire(
        self, queue: Queue, readers: asyncio.TaskGroup, stop: asyncio.Event, is_ending: bool
    ) -> None:
        if not queue.runner and queue.may_hold_work:
            source = Source.internal(queue.name, queue.topic)
            queue.runner = Runner(queue.kafka, source, queue.stage, self._topics, status=queue.status)
            if queue.topic.is_optional:  # Its lag must show even if its reader never joins.
                queue.status.behind_since = now_ms()
            readers.create_task(self._read(queue, queue.runner, stop))
        is_idle = queue.topic.is_optional and time.monotonic() - queue.topic.written_at > _IDLE_SECONDS
        if queue.runner and not queue.runner.is_draining and (is_ending or is_idle):
            queue.drained_from = time.monotonic()
            queue.runner.drain()

    async def _read(self, queue: Queue, runner: Runner, stop: asyncio.Event) -> None:
        await runner.run(stop)
        queue.runner = None
