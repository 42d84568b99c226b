"""Reads through the product's own consumer."""

import asyncio
from contextlib import asynccontextmanager

from spanscore.kafka.consumer import connect
from spanscore.kafka.reader import MOST_BATCH_BYTES, ReadCounts


class Reading:
    """Keeps each batch."""

    def __init__(self, consumer):
        self.consumer, self.counts, self.batches = consumer, ReadCounts(), []
        self.reader = consumer.reader(self.counts)

    @property
    def records(self):
        return [record for batch in self.batches for records in batch.records.values() for record in records]

    @property
    def values(self):
        return [record.value for record in self.records]

    @property
    def unreadable(self):
        return [(bad.offset, bad.reason, bad.count) for batch in self.batches for bad in batch.unreadable]

    async def read(self, limit=MOST_BATCH_BYTES):
        self.batches.append(await self.reader.read(limit))
        return self.batches[-1]

    async def to_the_end(self, limit=MOST_BATCH_BYTES):
        """Of the partitions that are not paused."""
        ends = await self.consumer.end_offsets(list(self.consumer.assignment() - self.consumer.paused()))
        async with asyncio.timeout(120):
            while not ends.items() <= self.consumer.positions().items():
                await self.read(limit)
        return self


@asynccontextmanager
async def reading(kafka, *topics, start=0):
    """All partitions of the topics, outside any group."""
    async with connect(kafka) as consumer:
        consumer.assign(partitions := await consumer.discover(topics))
        opened = Reading(consumer)
        opened.reader.start_at(dict.fromkeys(partitions, start))
        yield opened
