"""aiokafka's consumer for groups and offsets, with our own fetcher for records."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import KafkaClient
from spanscore.kafka.fetcher import Fetcher
from spanscore.kafka.reader import ReadCounts, Reader
from spanscore.kafka.stage import Checkpoint

_ALWAYS_UNPACKED = 16 * 2**20
"""`max_record_size` is not for the internal topics, and a dead letter should hold its record where it can."""
_KEY_AND_HEADERS = 2**20
_CLOSE_SECONDS = 2
_COORDINATOR_SECONDS = 45
"""aiokafka would retry without end. A new connection may do better."""
_NEVER_MS = 2**31 - 1


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """Records come from `reader`. aiokafka's own ways to seek, pause and get them do nothing."""

    def __init__(self, kafka: Kafka, group: str | None, prefetch: int) -> None:
        client = KafkaClient(kafka)
        super().__init__(
            group_id=group,
            enable_auto_commit=False,
            isolation_level="read_committed",  # For the end offsets.
            session_timeout_ms=int(kafka.session_timeout * 1000),
            heartbeat_interval_ms=int(min(kafka.session_timeout / 3, 1) * 1000),
            rebalance_timeout_ms=35_000,
            # Not reading is our backpressure. Heartbeats share the event loop, so they still prove life.
            max_poll_interval_ms=_NEVER_MS,
        )
        self._client = client
        self.fetcher = Fetcher(
            client, prefetch, max(kafka.max_record_size, _ALWAYS_UNPACKED) + _KEY_AND_HEADERS
        )

    async def start(self) -> None:
        await super().start()
        await self._fetcher.close()  # Its loop ends, and it still looks up offsets.

    def subscribe(self, topics: Collection[str], listener: ConsumerRebalanceListener | None = None) -> None:
        super().subscribe(topics, listener=_Rebalances(self.fetcher, listener))

    def assign(self, partitions: Collection[TopicPartition]) -> None:
        super().assign(partitions)
        self.fetcher.reset()

    async def refresh_metadata(self) -> bool:
        """Whether a broker answered."""
        return bool(await self._client.force_metadata_update())

    async def discover(self, topics: Collection[str]) -> list[TopicPartition]:
        await self._client.set_topics(list(topics))
        return self.partitions_of(topics)

    def partitions_of(self, topics: Iterable[str]) -> list[TopicPartition]:
        return [TopicPartition(t, number) for t in topics for number in self.partitions_for_topic(t) or ()]

    def partition_counts(self) -> dict[str, int]:
        return {topic: len(self.partitions_for_topic(topic) or ()) for topic in self.subscription()}

    async def checkpoints(self, partitions: Collection[TopicPartition]) -> dict[TopicPartition, Checkpoint]:
        """What the group has committed, with the metadata that `committed` drops."""
        async with asyncio.timeout(_COORDINATOR_SECONDS):
            return dict(await self._coordinator.fetch_committed_offsets(partitions))

    async def commit_for_group(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        """Unlike `commit`, this may name partitions that other members own."""
        async with asyncio.timeout(_COORDINATOR_SECONDS):
            await self._coordinator.commit_offsets(self._subscription.subscription.assignment, checkpoints)

    def raise_group_errors(self) -> None:
        """A refusal to join otherwise surfaces only when records are read."""
        self._coordinator.check_errors()

    def reader(self, counts: ReadCounts) -> Reader:
        return Reader(self, counts)

    def pause_only(self, partitions: Collection[TopicPartition]) -> None:
        """Until the next assignment."""
        self.fetcher.pause_only(partitions)

    def paused(self) -> set[TopicPartition]:
        return set(self.fetcher.paused)

    def positions(self) -> dict[TopicPartition, int]:
        """The next offsets to read, which pass transaction markers too."""
        return self.fetcher.positions.copy()

    async def close(self) -> None:
        """Leaves the group if the broker answers. `stop` alone can wait for a dead broker for ever."""
        self.fetcher.reset()
        # In a task of its own, because it also leaks the cancellations of the tasks that it ends.
        stopping = asyncio.create_task(self.stop())
        await asyncio.wait([stopping], timeout=_CLOSE_SECONDS)
        if stopping.done() and not stopping.cancelled() and not stopping.exception():
            return
        coordinator_tasks = ("_coordination_task", "_heartbeat_task", "_commit_refresh_task")
        for task in [stopping, *(getattr(self._coordinator, name, None) for name in coordinator_tasks)]:
            if task:
                task.cancel()
        await self._client.close()


class _Rebalances(ConsumerRebalanceListener):  # type: ignore[misc]
    """Ends the fetching of partitions that may now be another member's, and then tells the listener."""

    def __init__(self, fetcher: Fetcher, listener: ConsumerRebalanceListener | None) -> None:
        self._fetcher = fetcher
        self._listener = listener

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> object:
        self._fetcher.reset()
        return self._listener and self._listener.on_partitions_revoked(revoked)

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> object:
        self._fetcher.reset()
        return self._listener and self._listener.on_partitions_assigned(assigned)


@asynccontextmanager
async def connect(kafka: Kafka, group: str | None = None) -> AsyncIterator[Consumer]:
    """It holds at most half of `kafka.buffer` that is not yet read, and one more reply of a broker."""
    consumer = Consumer(kafka, group, max(kafka.buffer // 2, 1))
    try:
        await consumer.start()
        yield consumer
    finally:
        await consumer.close()
