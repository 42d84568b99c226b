"""Reads a stretch of one partition, outside any group."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaTimeoutError, OffsetOutOfRangeError

from spanscore.config.kafka import Kafka
from spanscore.kafka.consumer import Consumer, connect
from spanscore.util.waiting import now_ms

_PATIENCE_SECONDS = 30
_POLL_MS = 500
_AT_ONCE = 64
"""A small fetch can decompress to gigabytes."""


async def bounds(consumer: Consumer, partition: TopicPartition) -> tuple[int, int]:
    """Assigns the partition, and returns its first offset and its next one."""
    consumer.assign([partition])
    first, end = await asyncio.gather(
        consumer.beginning_offsets([partition]), consumer.end_offsets([partition])
    )
    return first[partition], end[partition]


async def read_to(
    consumer: Consumer, partition: TopicPartition, end: int
) -> AsyncIterator[list[ConsumerRecord]]:
    """From the consumer's position up to, and without, `end`."""
    position, moved_at = -1, 0.0
    while (reached := await consumer.position(partition)) < end:
        if reached != position:  # A transaction marker moves it too, and yields no record.
            position, moved_at = reached, time.monotonic()
        elif time.monotonic() - moved_at > _PATIENCE_SECONDS:
            raise KafkaTimeoutError(f"{partition.topic} gave no record for {_PATIENCE_SECONDS} s")
        fetched = await consumer.getmany(timeout_ms=_POLL_MS, max_records=min(end - position, _AT_ONCE))
        records = fetched.get(partition, [])
        if records and records[-1].offset >= end:  # Offsets have gaps, and the caller may read on from `end`.
            consumer.seek(partition, end)
        yield [record for record in records if record.offset < end]


_LOOK_BACK = 4
"""Offsets, since the last ones may be transaction markers."""


class Gone(Exception):
    """The records are no longer there."""


class RangeReader:
    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka

    async def read(
        self, place: TopicPartition, start: int, end: int
    ) -> AsyncIterator[Sequence[ConsumerRecord]]:
        if start >= end:
            return
        async with connect(self._kafka) as consumer:
            if (await bounds(consumer, place))[1] < end:
                raise Gone
            consumer.seek(place, start)
            try:
                async for records in read_to(consumer, place, end):
                    yield records
            except OffsetOutOfRangeError:
                raise Gone from None

    async def last_time_before(self, place: TopicPartition, offset: int) -> int | None:
        """No record before that offset is later. None if there was none, or none within the retention."""
        if not offset:
            return None
        async with connect(self._kafka) as consumer:
            first, end = await bounds(consumer, place)
        if first == end:
            return None
        now = now_ms()
        try:
            batches = self.read(place, max(first, offset - _LOOK_BACK), max(offset, first + 1))
            return min(now, max([r.timestamp async for records in batches for r in records], default=now))
        except Gone:
            return now
