"""Reads an offset range of one partition, outside any group."""

import asyncio
import time
from collections.abc import AsyncIterator

from aiokafka import TopicPartition

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import Reconnect
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.reader import ReadCounts
from spanscore.kafka.stage import ConsumerRecord
from spanscore.util.waiting import now_ms

_PATIENCE_SECONDS = 30
_LOOK_BACK = 4
"""Offsets, since the last ones may be transaction markers."""


class Gone(Reconnect):
    """Retention has deleted the records, or they cannot be read."""


async def bounds(consumer: Consumer, partition: TopicPartition) -> tuple[int, int]:
    """Assigns the partition, and returns its first offset and its next one."""
    consumer.assign([partition])
    first, end = await asyncio.gather(
        consumer.beginning_offsets([partition]), consumer.end_offsets([partition])
    )
    return first[partition], end[partition]


async def read_range(
    consumer: Consumer, partition: TopicPartition, start: int, end: int, *, skip_unreadable: bool = False
) -> AsyncIterator[list[ConsumerRecord]]:
    """From `start` up to, and without, `end`. The partition must be assigned. Raises Gone."""
    reader, moved_at = consumer.reader(ReadCounts()), time.monotonic()
    reader.start_at({partition: start})
    while start < end:
        batch = await reader.read()
        if (bad := batch.unreadable) and bad[0].offset < end and not skip_unreadable:
            raise Gone(f"{partition.topic}[{partition.partition}] cannot be read at offset {bad[0].offset}")
        if batch.lost and not bad:
            raise Gone(f"records of {partition.topic} were deleted while they were read")
        if batch.positions[partition] != start:  # A transaction marker moves it too, and yields no record.
            start, moved_at = batch.positions[partition], time.monotonic()
        elif time.monotonic() - moved_at > _PATIENCE_SECONDS:
            raise Reconnect(f"{partition.topic} gave no record for {_PATIENCE_SECONDS} s")
        yield [record for record in batch.records.get(partition, ()) if record.offset < end]


class RangeReader:
    """Opens a connection for each range."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka

    async def read(
        self, partition: TopicPartition, start: int, end: int
    ) -> AsyncIterator[list[ConsumerRecord]]:
        """Raises Gone."""
        if start >= end:
            return
        async with connect(self._kafka) as consumer:
            first, last = await bounds(consumer, partition)
            if start < first or last < end:
                raise Gone
            async for records in read_range(consumer, partition, start, end):
                yield records

    async def last_time_before(self, partition: TopicPartition, offset: int) -> int | None:
        """No record before that offset is later. None if there was none, or none within the retention."""
        if not offset:
            return None
        async with connect(self._kafka) as consumer:
            first, end = await bounds(consumer, partition)
        if first == end:
            return None
        now = now_ms()
        try:
            batches = self.read(partition, max(first, offset - _LOOK_BACK), max(offset, first + 1))
            return min(now, max([r.timestamp async for records in batches for r in records], default=now))
        except Gone:
            return now
