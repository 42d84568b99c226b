"""Reads batches of a bounded size, and never passes over a record in silence."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import structlog
from aiokafka import TopicPartition

from spanscore.kafka.batches import DamagedBatch
from spanscore.kafka.stage import Batch, ConsumerRecord, Unreadable

if TYPE_CHECKING:
    from spanscore.kafka.consumer import Consumer

MOST_BATCH_BYTES = 16 * 2**20
"""Each batch costs about a millisecond, whatever it holds."""
_IDLE_SECONDS = 0.5
_RECORD_OVERHEAD = 200
"""Roughly what a record costs in memory beyond its key and value, so that empty ones count too."""
_MOST_CHUNKS = 16
"""That a read unpacks for no record, before it lets other work run."""

log = structlog.get_logger()


@dataclass(kw_only=True)
class ReadCounts:
    records: int = 0
    record_bytes: int = 0
    lost_records: int = 0
    """Deleted by retention before they were read."""
    unreadable_records: int = 0


@dataclass
class _Taken:
    """A batch in the making."""

    limit: int
    records: dict[TopicPartition, list[ConsumerRecord]] = field(default_factory=dict)
    size: int = 0
    lost: list[TopicPartition] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    chunks: int = 0
    has_moved: bool = False

    @property
    def is_full(self) -> bool:
        return self.size >= self.limit or self.chunks >= _MOST_CHUNKS


class Reader:
    def __init__(self, consumer: "Consumer", counts: ReadCounts) -> None:
        self._consumer = consumer
        self._fetcher = consumer.fetcher
        self._counts = counts
        self._filled_last: TopicPartition | None = None
        """It filled the last batch, so its turn ends with the record batch that it is in."""

    def start_at(self, positions: Mapping[TopicPartition, int]) -> None:
        self._fetcher.start_at(positions)

    async def read(self, limit: int = MOST_BATCH_BYTES) -> Batch:
        """Passes `limit` by one record at most, and waits half a second at most. It is safe to cancel."""
        fetcher, taken = self._fetcher, _Taken(limit)
        deadline = asyncio.get_running_loop().time() + _IDLE_SECONDS
        self._consumer.raise_group_errors()
        while not (taken.has_moved or taken.is_full) and await self._can_take(deadline):
            if fetcher.out_of_range:
                await self._skip_what_is_gone(taken)
            while fetcher.fetched and not taken.is_full:
                self._take_turn(next(iter(fetcher.fetched)), taken)
        self._counts.unreadable_records += sum([each.count for each in taken.unreadable])
        return Batch(
            taken.records,
            taken.size,
            fetcher.positions.copy(),
            taken.lost,
            partition_counts=self._consumer.partition_counts(),
            unreadable=taken.unreadable,
        )

    async def _can_take(self, deadline: float) -> bool:
        fetcher = self._fetcher
        fetcher.ask()
        if fetcher.fetched:
            await asyncio.sleep(0)
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while not (fetcher.fetched or fetcher.out_of_range or fetcher.failure):
                    fetcher.changed.clear()
                    await fetcher.changed.wait()
                    fetcher.ask()
        if fetcher.failure:
            raise fetcher.failure
        return bool(fetcher.fetched or fetcher.out_of_range)

    def _take_turn(self, partition: TopicPartition, taken: _Taken) -> None:
        """Only the partition whose turn it is stops inside a record batch, so one alone is being unpacked."""
        fetcher = self._fetcher
        try:
            has_more = self._take_entries(partition, taken)
        except DamagedBatch as damage:
            if not fetcher.will_reread(partition, damage.size):
                self._pass_over(partition, damage.next_offset, taken)
            has_more = False
        self._filled_last = partition if has_more and taken.is_full else None
        if not has_more:
            fetcher.release(partition)
        elif not taken.is_full:
            fetcher.fetched[partition] = fetcher.fetched.pop(partition)

    def _take_entries(self, partition: TopicPartition, taken: _Taken) -> bool:
        """Until the batch is full, the turn ends, or there are no more. Returns whether there may be more."""
        records: list[ConsumerRecord] = []
        position, room, key_bytes = self._fetcher.positions[partition], taken.limit - taken.size, 0
        try:
            for entry in self._fetcher.fetched[partition]:
                if isinstance(entry, ConsumerRecord):
                    records.append(entry)
                    position = entry.offset + 1
                    room -= len(entry.value) + _RECORD_OVERHEAD
                    if entry.key:
                        key_bytes += len(entry.key)
                    if room <= key_bytes:
                        return True
                elif isinstance(entry, int):
                    position = max(position, entry)
                    if partition is self._filled_last:
                        return True
                elif entry:
                    taken.unreadable.append(entry)
                    position = entry.offset + 1
                else:
                    taken.chunks += 1
                    if taken.is_full:
                        return True
            return False
        finally:
            size = taken.limit - taken.size - room
            taken.size += size + key_bytes
            self._counts.records += len(records)
            self._counts.record_bytes += size - len(records) * _RECORD_OVERHEAD
            if records:
                taken.records.setdefault(partition, []).extend(records)
            self._move(partition, position, taken)

    def _move(self, partition: TopicPartition, position: int, taken: _Taken) -> None:
        taken.has_moved |= position != self._fetcher.positions[partition]
        self._fetcher.positions[partition] = position

    def _pass_over(self, partition: TopicPartition, end: int, taken: _Taken) -> None:
        offset = self._fetcher.positions[partition]
        end = max(end, offset + 1)
        log.error("passed over a corrupt batch", **partition._asdict(), offset=offset, lost=end - offset)
        taken.unreadable.append(
            Unreadable(partition.topic, partition.partition, offset, "corrupt", end - offset)
        )
        taken.lost.append(partition)
        self._move(partition, end, taken)

    async def _skip_what_is_gone(self, taken: _Taken) -> None:
        fetcher = self._fetcher
        for partition, first in (await self._consumer.beginning_offsets(list(fetcher.out_of_range))).items():
            if partition not in fetcher.out_of_range:  # A rebalance took it meanwhile.
                continue
            fetcher.out_of_range.remove(partition)
            offset = fetcher.positions[partition]
            where = partition._asdict() | {"offset": offset}
            if offset < first:
                self._counts.lost_records += first - offset
                log.error("retention deleted records before they were read", **where, lost=first - offset)
            elif offset > first:
                log.error("the partition ends before our offset, so it is read from its start", **where)
            else:
                continue
            taken.lost.append(partition)
            self._move(partition, first, taken)
