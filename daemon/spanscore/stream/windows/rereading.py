"""Reads a stretch of one partition again, as a member of no group."""

from collections.abc import AsyncIterator, Sequence

from aiokafka import ConsumerRecord, TopicPartition

from spanscore.config.kafka import Kafka
from spanscore.observe.status import StreamStatus
from spanscore.stream.consumer import connect
from spanscore.stream.reader import Reader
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
            consumer.assign([place])
            if (await consumer.end_offsets([place]))[place] < end:
                raise Gone
            reader = Reader(consumer, StreamStatus("rereading"))
            reader.start_at({place: start})
            while start < end:
                batch = await reader.read()
                if batch.lost:
                    raise Gone
                yield [record for record in batch.records.get(place, ()) if record.offset < end]
                start = batch.positions[place]

    async def last_time_before(self, place: TopicPartition, offset: int) -> int | None:
        """No record before that offset is later. None if there was none, or none within the retention."""
        if not offset:
            return None
        async with connect(self._kafka) as consumer:
            consumer.assign([place])
            first = (await consumer.beginning_offsets([place]))[place]
            if first == (await consumer.end_offsets([place]))[place]:
                return None
        now = now_ms()
        try:
            batches = self.read(place, max(first, offset - _LOOK_BACK), max(offset, first + 1))
            return min(now, max([r.timestamp async for records in batches for r in records], default=now))
        except Gone:
            return now
