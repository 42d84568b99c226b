"""Reads batches of a bounded size, and never passes over a record in silence."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import NoOffsetForPartitionError, OffsetOutOfRangeError, RecordTooLargeError

from spanscore.kafka.stage import Batch

if TYPE_CHECKING:
    from spanscore.kafka.consumer import Consumer

MOST_BATCH_BYTES = 4 * 2**20
_IDLE_MS = 500
_RECORD_OVERHEAD = 200
"""Roughly what a record costs in memory beyond its value, so that empty ones count too."""
_POLL_BYTES = 256 * 2**10
_MAX_POLL_RECORDS = 64

log = structlog.get_logger()


@dataclass(kw_only=True)
class ReadCounts:
    records: int = 0
    record_bytes: int = 0
    lost_records: int = 0
    """Deleted by retention before they were read."""


class Reader:
    def __init__(self, consumer: "Consumer", counts: ReadCounts) -> None:
        self._consumer = consumer
        self._counts = counts
        self._positions: dict[TopicPartition, int] = {}
        self._poll_records = 1

    def start_at(self, positions: Mapping[TopicPartition, int]) -> None:
        self._positions = dict(positions)
        self._consumer.bound_prefetch(len(positions))
        for partition, offset in positions.items():
            self._consumer.seek(partition, offset)

    async def read(self, limit: int = MOST_BATCH_BYTES) -> Batch:
        """Takes a few records at a time, because a small fetch can decompress to gigabytes."""
        records: dict[TopicPartition, list[ConsumerRecord]] = {}
        size = 0
        lost: Collection[TopicPartition] = ()
        try:
            while size < limit and (polled := await self._poll(wait=not records)):
                size += self._add(polled, records)
        except OffsetOutOfRangeError as error:
            lost = list(error.args[0])
            await self._skip_what_is_gone(error.args[0])
        except (RecordTooLargeError, NoOffsetForPartitionError):
            owned = self._consumer.assignment()
            self.start_at({p: offset for p, offset in self._positions.items() if p in owned})
        self._positions |= {p: at for p, at in self._consumer.positions().items() if p in self._positions}
        counts = {
            topic: len(self._consumer.partitions_for_topic(topic) or ())
            for topic in self._consumer.subscription() or ()
        }
        return Batch(records, size, dict(self._positions), lost, partition_counts=counts)

    async def _poll(self, wait: bool) -> dict[TopicPartition, list[ConsumerRecord]]:
        return dict(await self._consumer.getmany(timeout_ms=_IDLE_MS * wait, max_records=self._poll_records))

    def _add(
        self,
        polled: dict[TopicPartition, list[ConsumerRecord]],
        records: dict[TopicPartition, list[ConsumerRecord]],
    ) -> int:
        count = size = 0
        for partition, taken in polled.items():
            records.setdefault(partition, []).extend(taken)
            self._positions[partition] = taken[-1].offset + 1
            count += len(taken)
            size += sum([len(record.value or b"") for record in taken])
        self._counts.records += count
        self._counts.record_bytes += size
        size += count * _RECORD_OVERHEAD
        self._poll_records = max(1, min(_MAX_POLL_RECORDS, _POLL_BYTES * count // size))
        return size

    async def _skip_what_is_gone(self, wanted: Mapping[TopicPartition, int]) -> None:
        for partition, first in (await self._consumer.beginning_offsets(list(wanted))).items():
            offset = wanted[partition]
            where = {"topic": partition.topic, "partition": partition.partition, "offset": offset}
            if offset < first:
                self._counts.lost_records += first - offset
                log.error("retention deleted records before they were read", **where, lost=first - offset)
            else:
                log.error("the partition ends before our offset, so it is read from its start", **where)
            if partition in self._consumer.assignment():
                self._consumer.seek(partition, first)
