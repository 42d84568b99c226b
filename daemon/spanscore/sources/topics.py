"""Reads stretches of the topics, as a member of no group."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError
from msgspec import Struct
from msgspec.structs import replace

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import explain
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.reader import Reader
from spanscore.runtime.status import StreamStatus
from spanscore.util.errors import BadInput, Failed

_PATIENCE_SECONDS = 60


class OffsetRange(Struct, frozen=True):
    """The offsets of one partition from `start` up to, and without, `end`."""

    topic: str
    partition: int
    start: int
    end: int

    @property
    def place(self) -> TopicPartition:
        return TopicPartition(self.topic, self.partition)


def length_of(ranges: Iterable[OffsetRange]) -> int:
    return sum(offset_range.end - offset_range.start for offset_range in ranges)


class TopicRanges:
    def __init__(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._consumer = consumer
        self._partitions = partitions
        self._status = StreamStatus("history")

    @property
    def lost_records(self) -> int:
        """Deleted by retention after they were found and before they were read."""
        return self._status.lost_records

    async def recent(self, records: int) -> list[OffsetRange]:
        """Each partition gives an equal share, and the fuller ones make up for the emptier."""
        chosen: list[OffsetRange] = []
        kept = sorted(await self._kept(), key=lambda offset_range: offset_range.end - offset_range.start)
        for index, offset_range in enumerate(kept):
            share = (records - length_of(chosen)) // (len(kept) - index)
            chosen.append(replace(offset_range, start=max(offset_range.start, offset_range.end - share)))
        return chosen

    async def since(self, milliseconds: int) -> tuple[list[OffsetRange], dict[TopicPartition, str]]:
        """All that follows that time, and in words, each partition that retention may have cut short."""
        oldest = await self._consumer.offsets_for_times(dict.fromkeys(self._partitions, 0))
        found = await self._consumer.offsets_for_times(dict.fromkeys(self._partitions, milliseconds))
        ranges, cuts = [], {}
        for kept in await self._kept():
            first, wanted = oldest[kept.place], found[kept.place]
            start = min(max(wanted.offset, kept.start), kept.end) if wanted else kept.end
            # With no first record, it is empty or the broker cannot search by time: it is read whole.
            ranges.append(replace(kept, start=start) if first else kept)
            if kept.start and (first.timestamp > milliseconds if first else kept.start == kept.end):
                left = f"starts at {in_words(first.timestamp)}" if first else "is now empty"
                cuts[kept.place] = f"{kept.topic}[{kept.partition}] {left}"
        return ranges, cuts

    async def after(self, ranges: Sequence[OffsetRange]) -> list[OffsetRange]:
        """What has been added since."""
        ends = await self._consumer.end_offsets([offset_range.place for offset_range in ranges])
        return [
            replace(offset_range, start=offset_range.end, end=ends[offset_range.place])
            for offset_range in ranges
        ]

    async def read(
        self,
        ranges: Sequence[OffsetRange],
        held_back: Callable[[Sequence[OffsetRange]], Iterable[TopicPartition]] = lambda _: (),
    ) -> AsyncGenerator[tuple[list[ConsumerRecord], list[OffsetRange]], None]:
        """Each batch of records, with the stretches that are left after it."""
        if not (left := [offset_range for offset_range in ranges if offset_range.start < offset_range.end]):
            return
        reader = Reader(self._consumer, self._status)
        self._consumer.assign([offset_range.place for offset_range in left])
        reader.start_at({offset_range.place: offset_range.start for offset_range in left})
        while left:
            wanted = {offset_range.place for offset_range in left}.difference(held_back(left))
            self._consumer.resume(*wanted)
            self._consumer.pause(*self._consumer.assignment() - wanted)
            records, positions = await self._next_batch(reader, left)
            left = [replace(s, start=positions[s.place]) for s in left if positions[s.place] < s.end]
            yield records, left

    async def _next_batch(
        self, reader: Reader, left: list[OffsetRange]
    ) -> tuple[list[ConsumerRecord], dict[TopicPartition, int]]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            batch = await reader.read()
            if any(batch.positions[offset_range.place] != offset_range.start for offset_range in left):
                records = [r for s in left for r in batch.records.get(s.place, ()) if r.offset < s.end]
                return records, dict(batch.positions)
        raise Failed(f"Kafka gave no record for {_PATIENCE_SECONDS} s")

    async def _kept(self) -> list[OffsetRange]:
        starts = await self._consumer.beginning_offsets(self._partitions)
        ends = await self._consumer.end_offsets(self._partitions)
        return [OffsetRange(p.topic, p.partition, starts[p], ends[p]) for p in self._partitions]


@asynccontextmanager
async def open_topics(kafka: Kafka) -> AsyncIterator[TopicRanges]:
    try:
        async with connect(kafka) as consumer:
            partitions = sorted(await consumer.discover(kafka.topics))
            if absent := set(kafka.topics).difference(partition.topic for partition in partitions):
                raise BadInput(
                    f"the topic {min(absent)} does not exist or may not be read; check kafka.topics"
                )
            yield TopicRanges(consumer, partitions)
    except KafkaError as error:
        raise Failed(f"Kafka cannot be read: {explain(error, kafka)}") from None


def in_words(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
