"""Reads a stretch of one partition again, as a member of no group."""

from collections.abc import AsyncIterator, Sequence

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from spanscore.config.kafka import Kafka
from spanscore.kafka.consumer import connect
from spanscore.kafka.stretches import bounds, read_to
from spanscore.stream.windows.progress import now_ms

_LOOK_BACK = 4
"""Offsets, since the last ones may be transaction markers."""


class Gone(Exception):
    """The records are no longer there."""


class Rereader:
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
