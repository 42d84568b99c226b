"""Runs a stage against Kafka, through lost connections, until it is told to stop or has drained."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

import structlog
from aiokafka import TopicPartition

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import RETRIABLE, Reconnect, explain
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.kafka.stage import Stage, Work
from spanscore.runtime.assignment import Assignment
from spanscore.runtime.member import Member, Source
from spanscore.runtime.status import StreamStatus
from spanscore.util.errors import BadInput, Failed, OutOfDisk, first_of
from spanscore.util.waiting import within
from spanscore.util.wording import nearest

_RETRY_SECONDS = 2
_DISK_RETRY_SECONDS = 10
_DRAIN_PATIENCE_SECONDS = 30
_DRAIN_POLL_SECONDS = 0.05
_CLOSING_SECONDS = 3
"""Of the shutdown's time, what is kept for leaving the group and stopping the sandbox."""

Duty: TypeAlias = Callable[[Consumer], Work]

log = structlog.get_logger()


class Runner:
    def __init__(
        self,
        kafka: Kafka,
        source: Source,
        stage: Stage,
        topics: InternalTopics,
        *,
        upstream: Sequence["Runner"] = (),
        duties: Sequence[Duty] = (),
        before_draining: Callable[[], Awaitable[None]] | None = None,
        status: StreamStatus | None = None,
    ) -> None:
        """Each of the `duties` runs for as long as a connection lasts.

        A drain waits for the `upstream` runners, and then for `before_draining`, which may add to its topics.
        """
        self.status = status or StreamStatus(source.name)
        self.drained = False
        self._kafka = kafka
        self._source = source
        self._stage = stage
        self._topics = topics
        self._upstream = upstream
        self._duties = [*duties, topics.keep]
        self._before_draining = before_draining
        self._draining = asyncio.Event()
        self._new_topics: set[str] = set()
        self._goal: dict[TopicPartition, int] | None = None
        self._source_id: str | None = None
        self._member: Member | None = None
        self._has_joined = False

    @property
    def assignment(self) -> Assignment | None:
        return self._member.assignment if self._member else None

    @property
    def is_draining(self) -> bool:
        return self._draining.is_set()

    def drain(self) -> None:
        """Makes `run` return once all that is now in its topics is done."""
        self._draining.set()

    async def run(self, stop: asyncio.Event, *, drain: bool = False) -> None:
        """Returns within the shutdown timeout of `stop`, whatever the broker and the sinks do."""
        if drain:
            self.drain()
        async with asyncio.TaskGroup() as group:
            running = group.create_task(self._reconnect(stop, drain))
            stopped = group.create_task(stop.wait())
            await asyncio.wait([running, stopped], return_when=asyncio.FIRST_COMPLETED)
            if self._member:
                await asyncio.wait([running], timeout=self._kafka.shutdown_timeout)
            running.cancel()
            stopped.cancel()

    async def _reconnect(self, stop: asyncio.Event, drain: bool) -> None:
        began = time.monotonic()
        while not stop.is_set() and not self.drained:
            try:
                async with connect(self._kafka, self._source.group) as consumer:
                    await self._survey(consumer, drain)
                    await self._take_part(consumer, stop)
            except* OutOfDisk as errors:  # Its topic holds its work meanwhile, and other stages go on.
                self.status.trouble = str(first_of(errors))
                log.error(
                    "a stage waits for room on disk", stage=self.status.stage, cause=self.status.trouble
                )
                await within(_DISK_RETRY_SECONDS, stop.wait())
            except* RETRIABLE as errors:
                self.status.report(explain(first_of(errors), self._kafka))
                await within(_RETRY_SECONDS, stop.wait())
            if drain and not self._has_joined and time.monotonic() - began > _DRAIN_PATIENCE_SECONDS:
                raise Failed(self.status.trouble)  # A job should not wait for a cluster that is not there.

    async def _survey(self, consumer: Consumer, drain: bool) -> None:
        await self._topics.ensure(consumer)
        if self._source.internal_topic:
            if self._source_id != self._source.id:
                self._source_id, self._goal = self._source.id, None
            return
        existing = await consumer.topics()
        missing = [topic for topic in self._source.topics if topic not in existing]
        if missing and drain:
            guess = nearest(missing[0], existing)
            fix = f"; did you mean {guess}?" if guess else ""
            raise BadInput(f"topic {missing[0]} does not exist, or may not be read{fix}")
        self._new_topics.update(missing)
        partitions = await consumer.discover(self._source.topics)
        if drain and self._goal is None:
            self._goal = await consumer.end_offsets(partitions)

    async def _take_part(self, consumer: Consumer, stop: asyncio.Event) -> None:
        member = Member(consumer, self._kafka, self._source, self._stage, self.status, self._new_topics)
        try:
            self._member = member
            async with asyncio.TaskGroup() as group:
                endings: list[asyncio.Task[object]] = [group.create_task(stop.wait())]
                endings.append(group.create_task(self._drain(consumer, member)))
                duties = [
                    group.create_task(member.read(group)),
                    group.create_task(member.keep_committing()),
                    group.create_task(member.watch_broker()),
                    *(group.create_task(duty(consumer)) for duty in self._duties),
                ]
                ended, _ = await asyncio.wait(endings + duties, return_when=asyncio.FIRST_COMPLETED)
                if any(task.cancelled() for task in ended):
                    raise Reconnect("the client cancelled a request")
                for task in endings + duties:
                    task.cancel()
                timeout = self._kafka.shutdown_timeout
                await member.end_assignment(max(timeout - _CLOSING_SECONDS, timeout / 2))
        finally:
            self._member = None
            self._has_joined |= member.has_joined
            self.status.left()

    async def _drain(self, consumer: Consumer, member: Member) -> None:
        """Waits for the whole group, since other replicas may own some of the partitions."""
        await self._draining.wait()
        while self._goal is None:
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
            if all(runner.drained for runner in self._upstream):
                if self._before_draining:
                    await self._before_draining()
                own = self._source.internal_topic  # The client may not have heard of a new one yet.
                partitions = own.all_partitions if own else consumer.partitions_of(self._source.topics)
                self._goal = await consumer.end_offsets(partitions)
        goal, began = self._goal, time.monotonic()
        while not self.drained:
            await asyncio.sleep(min(_DRAIN_POLL_SECONDS + (time.monotonic() - began) / 100, 1))
            assignment = member.assignment
            if assignment and all(
                at.offset >= goal.get(p, 0) for p, at in assignment.offsets.acknowledged.items()
            ):
                await assignment.commit()
                committed = await consumer.checkpoints(goal)
                self.drained = all(p in committed and committed[p].offset >= end for p, end in goal.items())
        self.status.behind_since = None
