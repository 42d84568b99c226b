"""One connection's membership of the consumer group: it reads, commits and hands partitions over."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

import structlog
from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError

from spanscore.config.kafka import Kafka
from spanscore.kafka.consumer import Consumer
from spanscore.kafka.reader import Reader
from spanscore.kafka.stage import Checkpoint, Stage
from spanscore.runtime.assignment import Assignment
from spanscore.runtime.status import StreamStatus
from spanscore.util.waiting import within

log = structlog.get_logger()


@dataclass(frozen=True)
class Source:
    name: str
    """The stage's name in logs and metrics."""
    topics: tuple[str, ...]
    group: str
    start: Literal["latest", "earliest"]
    is_internal: bool = False

    @classmethod
    def internal(cls, name: str, topic: str) -> Self:
        """One of the daemon's own topics, whose group has the same name."""
        return cls(name, (topic,), topic, "earliest", is_internal=True)


async def starting_points(
    consumer: Consumer, source: Source, owned: Collection[TopicPartition], newborn: Collection[str]
) -> dict[TopicPartition, Checkpoint]:
    """Commits a place for every partition that has none, so that a crash cannot move the start.

    `newborn` topics were made after we began to watch, so all that they hold is new.
    """
    everything = {*consumer.partitions_of(source.topics), *owned}
    committed = await consumer.checkpoints(everything)
    from_start = {partition.topic for partition in committed}.union(newborn)
    unplaced = everything - committed.keys()
    # One member places a whole topic, or the others would take their share for partitions added later.
    at_end = [p for p in unplaced if source.start == "latest" and p.topic not in from_start]
    at_start = [p for p in unplaced.difference(at_end) if p in owned]
    offsets = await consumer.end_offsets(at_end) | await consumer.beginning_offsets(at_start)
    if placed := {partition: Checkpoint(offset, "") for partition, offset in offsets.items()}:
        await consumer.commit_for_group(placed)
    if any(offsets[partition] for partition in at_end):
        log.info("a new group starts at the end; `start: earliest` scores the past too", group=source.group)
    return {partition: (committed | placed)[partition] for partition in owned}


_COMMIT_SECONDS = 0.5
_HANDOVER_SECONDS = 10
_LINGER_SECONDS = 0.01
_TRICKLE_BYTES = 256 * 2**10


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        consumer: Consumer,
        kafka: Kafka,
        source: Source,
        stage: Stage,
        status: StreamStatus,
        newborn: Collection[str],
    ) -> None:
        self.assignment: Assignment | None = None
        self.began = asyncio.Event()
        """Set when a assignment begins."""
        self._consumer = consumer
        self._kafka = kafka
        self._source = source
        self._stage = stage
        self._status = status
        self._newborn = newborn
        self.reader = Reader(consumer, status)
        self._offered: set[TopicPartition] | None = None
        self._assigned = asyncio.Event()

    async def read(self, owner: asyncio.TaskGroup) -> None:
        """Feeds the stage until cancelled. The `owner` holds the work, which outlives this."""
        self._consumer.subscribe(self._source.topics, listener=self)
        while True:
            if (assignment := self.assignment) is None:
                await self._begin_assignment(owner)
                continue
            await assignment.room_below(self._kafka.buffer)
            batch = await self.reader.read(limit := assignment.batch_bytes)
            if (
                assignment is self.assignment
            ):  # Otherwise the next assignment seeks back, and reads these again.
                assignment.process(batch)
            # A trickle is worth gathering: each batch has a fixed cost.
            await asyncio.sleep(_LINGER_SECONDS if 0 < batch.size < min(limit, _TRICKLE_BYTES) else 0)

    def could_read(self) -> bool:
        if self.assignment is None or self.assignment.offsets.held_bytes >= self._kafka.buffer:
            return False
        positions = self._consumer.positions()
        unpaused = self._consumer.assignment() - self._consumer.paused()
        return any(positions.get(p, 0) < end for p, (end, _) in self.reader.ends.items() if p in unpaused)

    async def keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_SECONDS)
            if self.assignment:
                await self.assignment.commit()
            if self.assignment and self.assignment.has_lost_work:
                raise KafkaError("a batch was cancelled from within, so it has to be read again")

    async def end_assignment(self, seconds: float) -> None:
        assignment, self.assignment, self._offered = self.assignment, None, None
        self._status.joined = False
        self._status.lag = {}
        self._stage.revoked()
        if assignment:
            await assignment.end(seconds)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        await self.end_assignment(_HANDOVER_SECONDS)

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        # aiokafka swallows what a listener raises, so the set-up is left to the reading task.
        self._offered = set(assigned)
        self._status.rebalances += 1
        self._assigned.set()

    async def _begin_assignment(self, owner: asyncio.TaskGroup) -> None:
        await within(1, self._assigned.wait())
        self._assigned.clear()
        if (owned := self._offered) is None:
            self._consumer.raise_group_errors()
            return
        with suppress(CommitFailedError):  # Another rebalance has begun.
            checkpoints = await starting_points(self._consumer, self._source, owned, self._newborn)
            await self._stage.assigned(checkpoints)
            if owned is self._offered:
                self.reader.start_at({partition: point.offset for partition, point in checkpoints.items()})
                self.assignment = Assignment(self._consumer, self._stage, self._status, owner, checkpoints)
                self._status.joined = True
                self.began.set()
                log.info("joined the group", group=self._source.group, partitions=len(owned))
