"""Reads a stretch of one partition, outside any group."""

import asyncio
import time
from collections.abc import AsyncIterator

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaTimeoutError

from spanscore.kafka.consumer import Consumer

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
