"""One connection's membership of a consumer group: it reads, commits and hands partitions over."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self

import structlog
from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import Reconnect, why_unreachable
from spanscore.kafka.consumer import Consumer
from spanscore.kafka.internal_topics import InternalTopic
from spanscore.kafka.stage import Checkpoint, Stage
from spanscore.runtime.assignment import Assignment
from spanscore.runtime.status import StreamStatus
from spanscore.util.waiting import now_ms, within

_COMMIT_SECONDS = 0.5
_HANDOVER_SECONDS = 10
_LINGER_SECONDS = 0.01
_TRICKLE_BYTES = 256 * 2**10
_WATCH_SECONDS = 1
_INTERNAL_WATCH_SECONDS = 3
"""An idle source's watermark moves only when we ask for its end. None waits for the end of our own topics."""
_ANSWER_SECONDS = 5
_RECONNECT_SECONDS = 20
"""After this long the configured brokers are tried afresh, as the known ones may all have moved."""
_STALL_SECONDS = 30
_LEADERLESS_SECONDS = 12
"""By then a cluster has put another replica in the place of a lost one, if there is any."""

log = structlog.get_logger()


@dataclass(frozen=True)
class Source:
    """What a stage reads, and where it begins."""

    name: str
    """The stage's name in logs and metrics."""
    topics: tuple[str, ...]
    group: str
    start: Literal["latest", "earliest"]
    internal_topic: InternalTopic | None = None

    @property
    def id(self) -> str | None:
        """Changes when an internal topic is deleted, and again when it is made anew."""
        return self.internal_topic.id if self.internal_topic else None

    @classmethod
    def internal(cls, name: str, topic: InternalTopic) -> Self:
        """One of the daemon's own topics, whose group has the same name."""
        return cls(name, (topic.name,), topic.name, "earliest", topic)


class Member(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self,
        consumer: Consumer,
        kafka: Kafka,
        source: Source,
        stage: Stage,
        status: StreamStatus,
        new_topics: Collection[str],
    ) -> None:
        """The `new_topics` were made after this process began to watch, so all that they hold is new."""
        self.assignment: Assignment | None = None
        self.has_joined = False
        self._consumer = consumer
        self._kafka = kafka
        self._source = source
        self._stage = stage
        self._status = status
        self._new_topics = new_topics
        self._reader = consumer.reader(status)
        self._ends: dict[TopicPartition, tuple[int, int]] = {}
        self._offered: set[TopicPartition] | None = None
        self._assigned = asyncio.Event()
        self._began = asyncio.Event()

    async def read(self, owner: asyncio.TaskGroup) -> None:
        """Feeds the stage until cancelled. The `owner` holds the work, which outlives this."""
        self._consumer.subscribe(self._source.topics, listener=self)
        while True:
            if (assignment := self.assignment) is None:
                await self._begin_assignment(owner)
                continue
            await assignment.room_below(self._kafka.buffer)
            batch = await self._reader.read(limit := assignment.next_batch_bytes)
            if assignment is self.assignment:  # Otherwise the next one seeks back, and reads these again.
                assignment.process(replace(batch, ends=self._ends))
                if (batch.lost or batch.unreadable) and self._source.internal_topic:
                    self._source.internal_topic.report_loss("records were gone or unreadable")
            # A trickle is worth gathering: each batch has a fixed cost.
            await asyncio.sleep(_LINGER_SECONDS if 0 < batch.size < min(limit, _TRICKLE_BYTES) else 0)

    async def keep_committing(self) -> None:
        known = self._source.id
        while True:
            await asyncio.sleep(_COMMIT_SECONDS)
            if self._source.id != known:  # Our offsets mean nothing in the new one.
                raise Reconnect(f"the topic {self._source.topics[0]} was deleted")
            if self.assignment:
                await self.assignment.commit()
            if self.assignment and self.assignment.has_lost_work:
                raise Reconnect("a batch ended unfinished, so it has to be read again")

    async def watch_broker(self) -> None:
        """Asks how far behind we are. aiokafka only logs a lost broker, so this is how we learn of it."""
        consumer, now = self._consumer, time.monotonic
        answered_at = measured_at = moved_at = now()
        positions: dict[TopicPartition, int] = {}
        while True:
            if await within(_ANSWER_SECONDS, consumer.refresh_metadata()):
                answered_at = now()
                missing = next((t for t in self._source.topics if not consumer.partitions_of([t])), None)
                trouble = missing and f"topic {missing} does not exist, or may not be read"
                if await self._measure_lag():
                    measured_at = now()
                elif now() - measured_at > _LEADERLESS_SECONDS:
                    trouble = trouble or f"a partition of {', '.join(self._source.topics)} has no live leader"
                if not self._could_read() or positions != consumer.positions():
                    moved_at, positions = now(), consumer.positions() if self.assignment else {}
                elif now() - moved_at > _STALL_SECONDS:
                    raise Reconnect("records are waiting, and the connection delivers none")
            elif now() - answered_at > _RECONNECT_SECONDS:
                raise Reconnect(why_unreachable(self._kafka))
            else:
                trouble = "no broker answers"
            self._status.report(trouble)
            is_calm = self._source.internal_topic and not trouble
            await within(_INTERNAL_WATCH_SECONDS if is_calm else _WATCH_SECONDS, self._began.wait())
            self._began.clear()

    async def end_assignment(self, seconds: float) -> None:
        assignment, self.assignment, self._offered = self.assignment, None, None
        self._status.left()
        self._stage.revoked()
        if assignment:
            await assignment.end(seconds)

    async def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        await self.end_assignment(_HANDOVER_SECONDS)

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        # aiokafka swallows what a listener raises, so the set-up is left to the reading task.
        self._offered, self.has_joined = set(assigned), True
        self._status.rebalances += 1
        self._assigned.set()

    async def _begin_assignment(self, owner: asyncio.TaskGroup) -> None:
        await within(1, self._assigned.wait())
        self._assigned.clear()
        if (owned := self._offered) is None:
            self._consumer.raise_group_errors()
            return
        with suppress(CommitFailedError):  # Another rebalance has begun.
            checkpoints = await self._starting_points(owned)
            await self._stage.assigned(checkpoints)
            if owned is self._offered:
                self._reader.start_at({partition: point.offset for partition, point in checkpoints.items()})
                self.assignment = Assignment(self._consumer, self._stage, self._status, owner, checkpoints)
                self._status.joined = True
                self._began.set()
                log.info("joined the group", group=self._source.group, partitions=len(owned))

    async def _starting_points(self, owned: Collection[TopicPartition]) -> dict[TopicPartition, Checkpoint]:
        """Commits an offset for every partition that has none, so that a crash cannot move the start."""
        consumer, source = self._consumer, self._source
        everything = {*consumer.partitions_of(source.topics), *owned}
        committed = await consumer.checkpoints(everything)
        from_start = {partition.topic for partition in committed}.union(self._new_topics)
        unread = everything - committed.keys()
        # One member starts a whole topic, or the others would take their share for partitions added later.
        at_end = [p for p in unread if source.start == "latest" and p.topic not in from_start]
        at_start = [p for p in unread.difference(at_end) if p in owned]
        offsets = await consumer.end_offsets(at_end) | await consumer.beginning_offsets(at_start)
        if started := {partition: Checkpoint(offset, "") for partition, offset in offsets.items()}:
            await consumer.commit_for_group(started)
        if any(offsets[partition] for partition in at_end):
            log.info(
                "a new group starts at the end; `start: earliest` scores the past too", group=source.group
            )
        return {partition: (committed | started)[partition] for partition in owned}

    def _could_read(self) -> bool:
        """Whether there are records beyond our position, and nothing of ours holds them back."""
        if self.assignment is None or self.assignment.offsets.held_bytes >= self._kafka.buffer:
            return False
        positions = self._consumer.positions()
        unpaused = self._consumer.assignment() - self._consumer.paused()
        return any(positions.get(p, 0) < end for p, (end, _) in self._ends.items() if p in unpaused)

    async def _measure_lag(self) -> bool:
        """Whether every partition's leader answered."""
        if (assignment := self.assignment) is None:
            return True
        done, asked_at = assignment.offsets.acknowledged, now_ms()
        with suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                ends = await self._consumer.end_offsets(list(done))
            self._ends = {partition: (end, asked_at) for partition, end in ends.items()}
            if assignment is self.assignment:
                self._status.lag = {p: max(0, end - done[p].offset) for p, end in ends.items()}
                self._status.behind_since = assignment.lag.behind_since(done, ends, asked_at)
            return True
        return False
