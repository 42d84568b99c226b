"""Reads a stretch of one partition, outside any group."""

import asyncio
from collections.abc import AsyncIterator

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaTimeoutError

from spanscore.stream.consumer import Consumer

_PATIENCE_SECONDS = 15


async def bounds(consumer: Consumer, partition: TopicPartition) -> tuple[int, int]:
    """Assigns the partition, and returns its first offset and its next one."""
    consumer.assign([partition])
    first, end = await asyncio.gather(
        consumer.beginning_offsets([partition]), consumer.end_offsets([partition])
    )
    return first[partition], end[partition]


async def read_to(consumer: Consumer, partition: TopicPartition, end: int) -> AsyncIterator[ConsumerRecord]:
    """From the consumer's position, up to but not including `end`."""
    while (left := end - await consumer.position(partition)) > 0:
        fetched = await consumer.getmany(timeout_ms=_PATIENCE_SECONDS * 1000, max_records=left)
        if not fetched:
            raise KafkaTimeoutError
        for record in fetched[partition]:
            yield record
