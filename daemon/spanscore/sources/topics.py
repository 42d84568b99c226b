"""Reads ranges of offsets from topics, as a member of no consumer group."""

import time
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from msgspec import Struct
from msgspec.structs import replace

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import Reconnect, explain
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.reader import ReadCounts, Reader
from spanscore.kafka.stage import ConsumerRecord
from spanscore.sources.inputs import InputBatch
from spanscore.sources.payloads import decode_record
from spanscore.sources.period import in_words
from spanscore.tasks.plan import Plan, assembled_for
from spanscore.util.errors import BadInput, Failed
from spanscore.util.waiting import now_ms

_PATIENCE_SECONDS = 60
_LONGEST_CALL_MS = 300_000
_LOG_RECORDS_FOR_EACH = 20


class OffsetRange(Struct, frozen=True):
    """The offsets of one partition from `start` up to, and without, `end`."""

    topic: str
    partition: int
    start: int
    end: int

    @property
    def key(self) -> TopicPartition:
        return TopicPartition(self.topic, self.partition)


def length_of(ranges: Iterable[OffsetRange]) -> int:
    return sum(each.end - each.start for each in ranges)


class TopicRanges:
    def __init__(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._counts = ReadCounts()
        self._consumer = consumer
        self._partitions = partitions

    def losses(self) -> Iterator[str]:
        """What was asked for and could not be read."""
        if lost := self._counts.lost_records:
            yield f"retention deleted {lost:,} records of the range before they were read"
        if unreadable := self._counts.unreadable_records:
            yield f"{unreadable:,} records of the range are corrupt, or unpack past kafka.max_record_size"

    async def retained(self) -> list[OffsetRange]:
        starts = await self._consumer.beginning_offsets(self._partitions)
        ends = await self._consumer.end_offsets(self._partitions)
        return [OffsetRange(p.topic, p.partition, starts[p], ends[p]) for p in self._partitions]

    async def recent(self, records: int) -> list[OffsetRange]:
        """Each partition gives an equal share, and the fuller ones make up for the emptier."""
        chosen: list[OffsetRange] = []
        retained = sorted(await self.retained(), key=lambda each: each.end - each.start)
        for index, each in enumerate(retained):
            share = (records - length_of(chosen)) // (len(retained) - index)
            chosen.append(replace(each, start=max(each.start, each.end - share)))
        return chosen

    async def since(self, milliseconds: int) -> tuple[list[OffsetRange], dict[TopicPartition, str]]:
        """The offsets from that time on, and a description of each partition that retention cut short."""
        oldest = await self._consumer.offsets_for_times(dict.fromkeys(self._partitions, 0))
        found = await self._consumer.offsets_for_times(dict.fromkeys(self._partitions, milliseconds))
        ranges, cuts = [], {}
        for retained in await self.retained():
            first, wanted = oldest[retained.key], found[retained.key]
            start = min(max(wanted.offset, retained.start), retained.end) if wanted else retained.end
            # With no first record, it is empty or the broker cannot search by time: it is read whole.
            ranges.append(replace(retained, start=start) if first else retained)
            if retained.start and (first.timestamp > milliseconds if first else not length_of([retained])):
                left = f"starts at {in_words(first.timestamp)}" if first else "is now empty"
                cuts[retained.key] = f"{retained.topic}[{retained.partition}] {left}"
        return ranges, cuts

    async def cut_at(self) -> int | None:
        """The latest time up to which retention has deleted records of some partition, if it has."""
        oldest = await self._consumer.offsets_for_times(dict.fromkeys(self._partitions, 0))
        firsts = [oldest[each.key] for each in await self.retained() if each.start]
        return max((first.timestamp if first else now_ms() for first in firsts), default=None)

    async def after(self, ranges: Sequence[OffsetRange]) -> list[OffsetRange]:
        """The offsets that have been added behind those ranges."""
        ends = await self._consumer.end_offsets([each.key for each in ranges])
        return [replace(each, start=each.end, end=ends[each.key]) for each in ranges]

    async def read(
        self,
        ranges: Sequence[OffsetRange],
        held_back: Callable[[Sequence[OffsetRange]], Iterable[TopicPartition]] = lambda _: (),
    ) -> AsyncGenerator[tuple[list[ConsumerRecord], list[OffsetRange]], None]:
        """Each batch of records, with the ranges that are left after it."""
        if not (left := [each for each in ranges if each.start < each.end]):
            return
        reader, assigned = self._consumer.reader(self._counts), {each.key for each in left}
        self._consumer.assign(list(assigned))
        reader.start_at({each.key: each.start for each in left})
        while left:
            self._consumer.pause_only(assigned.difference(each.key for each in left).union(held_back(left)))
            records, positions = await _next_batch(reader, left)
            left = [
                replace(each, start=positions[each.key]) for each in left if positions[each.key] < each.end
            ]
            yield records, left


async def _next_batch(
    reader: Reader, left: list[OffsetRange]
) -> tuple[list[ConsumerRecord], dict[TopicPartition, int]]:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        batch = await reader.read()
        if any(batch.positions[each.key] != each.start for each in left):
            records = [r for each in left for r in batch.records.get(each.key, ()) if r.offset < each.end]
            return records, dict(batch.positions)
    raise Failed(f"Kafka gave no record for {_PATIENCE_SECONDS} s")


async def recent_batches(kafka: Kafka, records: int, passed_over: Counter[str]) -> AsyncIterator[InputBatch]:
    """The latest records of spans, and then the log records of the same period."""
    earliest = now_ms()
    async with open_topics(kafka, kafka.topics) as topics:
        if not length_of(ranges := await topics.recent(records)):
            raise Failed(f"there is no record in {', '.join(kafka.topics)} to preview")
        async for batch, _ in topics.read(ranges):
            earliest = min([earliest, *(record.timestamp for record in batch)])
            yield batch_of(batch, kafka, passed_over)
    if kafka.log_topics:
        async with open_topics(kafka, kafka.log_topics) as topics:
            starts = {each.key: each.start for each in await topics.recent(_LOG_RECORDS_FOR_EACH * records)}
            ranges, _ = await topics.since(max(0, earliest - _LONGEST_CALL_MS))
            async for batch, _ in topics.read(
                [replace(r, start=max(r.start, starts[r.key])) for r in ranges]
            ):
                yield batch_of(batch, kafka, passed_over)


def batch_of(records: Iterable[ConsumerRecord], kafka: Kafka, passed_over: Counter[str]) -> InputBatch:
    return InputBatch.of([part for record in records for part in decode_record(record, kafka, passed_over)])


def topics_for(plan: Plan, kafka: Kafka) -> tuple[str, ...]:
    """Log records are of use only to an assembler."""
    return (*kafka.topics, *(kafka.log_topics if assembled_for(plan.tasks) else ()))


@asynccontextmanager
async def open_topics(kafka: Kafka, names: Sequence[str] = ()) -> AsyncIterator[TopicRanges]:
    """Those of spans by default."""
    try:
        async with connect(kafka) as consumer:
            partitions = sorted(await consumer.discover(names := names or kafka.topics))
            if absent := set(names).difference(partition.topic for partition in partitions):
                raise BadInput(f"the topic {min(absent)} does not exist or may not be read; check the config")
            yield TopicRanges(consumer, partitions)
    except (KafkaError, Reconnect) as error:
        raise Failed(f"Kafka cannot be read: {explain(error, kafka)}") from None
