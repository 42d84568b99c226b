"""Writes to the embedded broker no faster than the daemon commits, so that the broker evicts nothing."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from aiokafka import TopicPartition

from spanscore.commands.dev.broker import EmbeddedBroker
from spanscore.config.kafka import Kafka
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.producer import Writer

_PARTITIONS = 16
"""Enough to hold the backlog and the largest request at once."""
_PARTITION_BYTES = 4 * 2**20
"""The broker evicts the oldest beyond 5 MB, but never a partition's only record."""
_BACKLOG_BYTES = 16 * 2**20
_WAITING_BYTES = 64 * 2**20
_RECORD_OVERHEAD = 200
_PATIENCE_SECONDS = 5
"""Half of an exporter's usual timeout, so that it hears the answer."""
_POLL_SECONDS = 0.05


class Busy(Exception):
    """Nothing was taken: send it again later."""


@dataclass
class _Uncommitted:
    """What one partition holds that is not yet committed."""

    records: deque[tuple[int, int]] = field(default_factory=deque)
    """Offsets and sizes."""
    size: int = 0

    def fits(self, size: int) -> bool:
        return not self.records or self.size + size <= _PARTITION_BYTES

    def add(self, offset: int, size: int) -> None:
        self.records.append((offset, size))
        self.size += size

    def release_below(self, offset: int) -> None:
        while self.records and self.records[0][0] < offset:
            self.size -= self.records.popleft()[1]


class Feed:
    def __init__(self, kafka: Kafka, writer: Writer, group: Consumer) -> None:
        self._topics = {"spans": kafka.topics[0], "logs": kafka.log_topics[0]}
        self._writer = writer
        self._group = group
        self._backlogs = {
            TopicPartition(topic, n): _Uncommitted()
            for topic in self._topics.values()
            for n in range(_PARTITIONS)
        }
        self._turn = asyncio.Lock()
        self._waiting_bytes = 0
        self._closed = False
        self.ready = asyncio.Event()
        """Set once there is a daemon to score the records. Until then none is taken."""

    async def put(self, signal: str, records: Sequence[bytes]) -> None:
        """Takes all of the records, or raises Busy and takes none."""
        if self._closed or self._waiting_bytes > _WAITING_BYTES:
            raise Busy
        size = sum(map(len, records))
        self._waiting_bytes += size
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS) as patience, self._turn:
                await self.ready.wait()
                await self._backlog_below(_BACKLOG_BYTES)
                patience.reschedule(None)
                for record in records:
                    await self._write(self._topics[signal], record)
        except TimeoutError:
            raise Busy from None
        finally:
            self._waiting_bytes -= size

    async def drain(self) -> None:
        """Takes no more, and returns once the daemon has committed all that was taken."""
        self._closed = True
        async with self._turn:
            await self._backlog_below(1)

    async def _backlog_below(self, limit: int) -> None:
        while sum(backlog.size for backlog in self._backlogs.values()) >= limit:
            await _catch_up(self._group, self._backlogs)

    async def _write(self, topic: str, record: bytes) -> None:
        size = len(record) + _RECORD_OVERHEAD
        while not (
            roomy := [
                key for key, backlog in self._backlogs.items() if key.topic == topic and backlog.fits(size)
            ]
        ):
            await _catch_up(self._group, self._backlogs)
        offset = await self._writer.write(roomy[0].topic, record, partition=roomy[0].partition)
        self._backlogs[roomy[0]].add(offset, size)


async def _catch_up(group: Consumer, backlogs: Mapping[TopicPartition, _Uncommitted]) -> None:
    """Releases what the group has committed, or else waits a little."""
    committed = await group.checkpoints(backlogs.keys())
    before = [backlog.size for backlog in backlogs.values()]
    for partition, checkpoint in committed.items():
        backlogs[partition].release_below(checkpoint.offset)
    if before == [backlog.size for backlog in backlogs.values()]:
        await asyncio.sleep(_POLL_SECONDS)


@asynccontextmanager
async def open_feed() -> AsyncIterator[tuple[Feed, Kafka]]:
    """Starts a broker. Yields its feed, and the settings with which a daemon reads it."""
    with EmbeddedBroker() as broker:
        kafka = Kafka(brokers=(broker.address,), log_topics=("otlp_logs",), start="earliest")
        for topic in (*kafka.topics, *kafka.log_topics):
            broker.create_topic(topic, _PARTITIONS)
        # The consumer subscribes to nothing, so it reads the group's offsets without joining it.
        async with Writer(kafka) as writer, connect(kafka, kafka.group) as group:
            yield Feed(kafka, writer, group), kafka


class PacedWriter(Writer):
    """Paces writes to the internal topics of traces and sessions, from which the broker also evicts."""

    def __init__(self, kafka: Kafka) -> None:
        super().__init__(kafka)
        self._kafka = kafka
        self._paced = {f"{kafka.group}.traces", f"{kafka.group}.sessions"}
        self._backlogs: dict[TopicPartition, _Uncommitted] = defaultdict(_Uncommitted)
        self._groups: dict[str, Consumer] = {}
        self._asking = asyncio.Lock()
        self._connections = AsyncExitStack()

    async def __aexit__(self, *_: object) -> None:
        await self._connections.aclose()
        await super().__aexit__()

    async def write(
        self,
        topic: str,
        value: bytes,
        *,
        key: bytes | None = None,
        partition: int | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
    ) -> int:
        if topic not in self._paced:
            return await super().write(topic, value, key=key, partition=partition, headers=headers)
        target, size = TopicPartition(topic, partition), len(value) + _RECORD_OVERHEAD
        while not self._backlogs[target].fits(size):
            await _catch_up(await self._group_of(topic), {target: self._backlogs[target]})
        offset = await super().write(topic, value, key=key, partition=partition, headers=headers)
        self._backlogs[target].add(offset, size)
        return offset

    async def _group_of(self, topic: str) -> Consumer:
        async with self._asking:
            if topic not in self._groups:
                self._groups[topic] = await self._connections.enter_async_context(connect(self._kafka, topic))
        return self._groups[topic]
