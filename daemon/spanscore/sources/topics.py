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


class Stretch(Struct, frozen=True):
    """The offsets of one partition from `start` up to, and without, `end`."""

    topic: str
    partition: int
    start: int
    end: int

    @property
    def place(self) -> TopicPartition:
        return TopicPartition(self.topic, self.partition)


def length_of(stretches: Iterable[Stretch]) -> int:
    return sum(stretch.end - stretch.start for stretch in stretches)


class History:
    def __init__(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._consumer = consumer
        self._partitions = partitions
        self._status = StreamStatus("history")

    @property
    def lost_records(self) -> int:
        """Deleted by retention after they were found and before they were read."""
        return self._status.lost_records

    async def recent(self, records: int) -> list[Stretch]:
        """Each partition gives an equal share, and the fuller ones make up for the emptier."""
        chosen: list[Stretch] = []
        kept = sorted(await self._kept(), key=lambda stretch: stretch.end - stretch.start)
        for index, stretch in enumerate(kept):
            share = (records - length_of(chosen)) // (len(kept) - index)
            chosen.append(replace(stretch, start=max(stretch.start, stretch.end - share)))
        return chosen

    async def since(self, milliseconds: int) -> tuple[list[Stretch], dict[TopicPartition, str]]:
        """All that follows that time, and in words, each partition that retention may have cut short."""
        oldest = await self._consumer.offsets_for_times(dict.fromkeys(self._partitions, 0))
        found = await self._consumer.offsets_for_times(dict.fromkeys(self._partitions, milliseconds))
        stretches, cuts = [], {}
        for kept in await self._kept():
            first, wanted = oldest[kept.place], found[kept.place]
            start = min(max(wanted.offset, kept.start), kept.end) if wanted else kept.end
            # With no first record, it is empty or the broker cannot search by time: it is read whole.
            stretches.append(replace(kept, start=start) if first else kept)
            if kept.start and (first.timestamp > milliseconds if first else kept.start == kept.end):
                left = f"starts at {in_words(first.timestamp)}" if first else "is now empty"
                cuts[kept.place] = f"{kept.topic}[{kept.partition}] {left}"
        return stretches, cuts

    async def after(self, stretches: Sequence[Stretch]) -> list[Stretch]:
        """What has been added since."""
        ends = await self._consumer.end_offsets([stretch.place for stretch in stretches])
        return [replace(stretch, start=stretch.end, end=ends[stretch.place]) for stretch in stretches]

    async def read(
        self,
        stretches: Sequence[Stretch],
        held_back: Callable[[Sequence[Stretch]], Iterable[TopicPartition]] = lambda _: (),
    ) -> AsyncGenerator[tuple[list[ConsumerRecord], list[Stretch]], None]:
        """Each batch of records, with the stretches that are left after it."""
        if not (left := [stretch for stretch in stretches if stretch.start < stretch.end]):
            return
        reader = Reader(self._consumer, self._status)
        self._consumer.assign([stretch.place for stretch in left])
        reader.start_at({stretch.place: stretch.start for stretch in left})
        while left:
            wanted = {stretch.place for stretch in left}.difference(held_back(left))
            self._consumer.resume(*wanted)
            self._consumer.pause(*self._consumer.assignment() - wanted)
            records, positions = await self._next_batch(reader, left)
            left = [replace(s, start=positions[s.place]) for s in left if positions[s.place] < s.end]
            yield records, left

    async def _next_batch(
        self, reader: Reader, left: list[Stretch]
    ) -> tuple[list[ConsumerRecord], dict[TopicPartition, int]]:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            batch = await reader.read()
            if any(batch.positions[stretch.place] != stretch.start for stretch in left):
                records = [r for s in left for r in batch.records.get(s.place, ()) if r.offset < s.end]
                return records, dict(batch.positions)
        raise Failed(f"Kafka gave no record for {_PATIENCE_SECONDS} s")

    async def _kept(self) -> list[Stretch]:
        starts = await self._consumer.beginning_offsets(self._partitions)
        ends = await self._consumer.end_offsets(self._partitions)
        return [Stretch(p.topic, p.partition, starts[p], ends[p]) for p in self._partitions]


@asynccontextmanager
async def open_history(kafka: Kafka) -> AsyncIterator[History]:
    try:
        async with connect(kafka) as consumer:
            partitions = sorted(await consumer.discover(kafka.topics))
            if absent := set(kafka.topics).difference(partition.topic for partition in partitions):
                raise BadInput(
                    f"the topic {min(absent)} does not exist or may not be read; check kafka.topics"
                )
            yield History(consumer, partitions)
    except KafkaError as error:
        raise Failed(f"Kafka cannot be read: {explain(error, kafka)}") from None


def in_words(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
