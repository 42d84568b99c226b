"""aiokafka's consumer, tuned and given what it lacks."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.consumer import fetcher

from spanscore.config.kafka import Kafka
from spanscore.kafka.checksums import CheckedRecords
from spanscore.kafka.clients import client_options
from spanscore.kafka.reader import ReadCounts, Reader
from spanscore.kafka.stage import Checkpoint

FETCH_BYTES = 4 * 2**20
_PREFETCH_BYTES = 16 * 2**20
_CLOSE_SECONDS = 2
_COORDINATOR_SECONDS = 45
"""aiokafka would retry without end. A new connection may do better."""
_NEVER_MS = 2**31 - 1

fetcher.MemoryRecords = CheckedRecords


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    def __init__(self, kafka: Kafka, group: str | None, poll_ms: int) -> None:
        super().__init__(
            **client_options(kafka),
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="none",  # Any reset would skip records without a word.
            isolation_level="read_committed",
            check_crcs=False,  # CheckedRecords does.
            fetch_max_wait_ms=poll_ms,
            consumer_timeout_ms=1000,  # How often the fetcher wakes with nothing to do.
            fetch_max_bytes=FETCH_BYTES,
            max_partition_fetch_bytes=FETCH_BYTES,
            session_timeout_ms=int(kafka.session_timeout * 1000),
            heartbeat_interval_ms=int(min(kafka.session_timeout / 3, 1) * 1000),
            rebalance_timeout_ms=35_000,
            # Not polling is our backpressure. Heartbeats share the event loop, so they still prove life.
            max_poll_interval_ms=_NEVER_MS,
        )

    async def refresh_metadata(self) -> bool:
        """Whether a broker answered."""
        return bool(await self._client.force_metadata_update())

    async def discover(self, topics: Collection[str]) -> list[TopicPartition]:
        await self._client.set_topics(list(topics))
        return self.partitions_of(topics)

    def partitions_of(self, topics: Iterable[str]) -> list[TopicPartition]:
        return [TopicPartition(t, number) for t in topics for number in self.partitions_for_topic(t) or ()]

    async def checkpoints(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Checkpoint]:
        """What the group has committed, with the metadata that `committed` drops."""
        async with asyncio.timeout(_COORDINATOR_SECONDS):
            return dict(await self._coordinator.fetch_committed_offsets(partitions))

    async def commit_for_group(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        """Unlike `commit`, this may name partitions that other members own."""
        async with asyncio.timeout(_COORDINATOR_SECONDS):
            await self._coordinator.commit_offsets(self._subscription.subscription.assignment, checkpoints)

    def raise_group_errors(self) -> None:
        """A refusal to join otherwise surfaces only when records are asked for."""
        self._coordinator.check_errors()

    def reader(self, counts: ReadCounts) -> Reader:
        return Reader(self, counts)

    def pause_only(self, partitions: Collection[TopicPartition]) -> None:
        self.resume(*self.assignment().difference(partitions))
        self.pause(*partitions)

    def bound_prefetch(self, partitions: int) -> None:
        """Each partition holds a fetch of its own until it is read."""
        self._fetcher._max_partition_fetch_bytes = min(FETCH_BYTES, _PREFETCH_BYTES // max(partitions, 1))

    def positions(self) -> dict[TopicPartition, int]:
        """The next offsets to read, which pass transaction markers too."""
        assignment, fetched = self._subscription.subscription.assignment, self._fetcher._records
        return {
            partition: state.position
            for partition in assignment.tps
            if (state := assignment.state_value(partition)).has_valid_position
            # aiokafka steps over a record that it could not fetch before it raises the error.
            and not isinstance(fetched.get(partition), fetcher.FetchError)
        }

    async def close(self) -> None:
        """Leaves the group if the broker answers. `stop` alone can wait for a dead broker for ever."""
        # In a task of its own, because it also leaks the cancellations of the tasks that it ends.
        stopping = asyncio.create_task(self.stop())
        await asyncio.wait([stopping], timeout=_CLOSE_SECONDS)
        if stopping.done() and not stopping.cancelled() and not stopping.exception():
            return
        coordinator_tasks = ("_coordination_task", "_heartbeat_task", "_commit_refresh_task")
        leftovers = [stopping, *(getattr(self._coordinator, name, None) for name in coordinator_tasks)]
        if self._fetcher:
            leftovers += [self._fetcher._fetch_task, *self._fetcher._pending_tasks]
        for task in filter(None, leftovers):
            task.cancel()
        await self._client.close()


@asynccontextmanager
async def connect(kafka: Kafka, group: str | None = None, *, poll_ms: int = 500) -> AsyncIterator[Consumer]:
    """A fetch at the end of a partition keeps the connection from other requests for `poll_ms`."""
    consumer = Consumer(kafka, group, poll_ms)
    try:
        await consumer.start()
        yield consumer
    finally:
        await consumer.close()
