"""Writes items to the partitions that their keys belong to, and watermarks to every partition."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from xxhash import xxh3_64_intdigest

from spanscore.kafka.internal_topics import InternalTopic
from spanscore.util.waiting import all_of
from spanscore.windows.records import FORMAT, Flush, Item, RepartitionRecord, Watermark

WATERMARK_SECONDS = 0.5
_RECORD_BYTES = 500_000
"""With the one item that passes this, a record is still under 1 MB."""
_ITEM_BYTES = 600
"""At most, apart from its body."""

Watermarks: TypeAlias = dict[str, Watermark]


class RepartitionProducer:
    """Lasts for one assignment. A partition has one record in flight, so no watermark overtakes an item."""

    def __init__(self, topic: InternalTopic, continues: bool) -> None:
        self._continues = continues
        self.fanout = topic.partitions
        self._topic = topic
        self._sources: dict[str, int] = {}
        self._unsent: list[tuple[str, list[Item]]] = []
        self._sending = asyncio.Lock()
        self._last_watermarks: Watermarks = {}
        self._watermarks_due = 0.0

    @property
    def busy(self) -> bool:
        return self._sending.locked()

    @property
    def wants_watermarks(self) -> bool:
        return time.monotonic() >= self._watermarks_due

    def note_sources(self, partition_counts: Mapping[str, int]) -> None:
        """A client can forget a topic for a moment, and assemblers must not stop waiting for it."""
        self._sources = {topic: max(n, self._sources.get(topic, 0)) for topic, n in partition_counts.items()}

    def add(self, source: str, items: list[Item]) -> None:
        if items:
            self._unsent.append((source, items))

    def if_new(self, watermarks: Watermarks) -> Watermarks:
        """The watermarks, or none if they were sent last time. The caller must hand the result to `flush`."""
        if watermarks == self._last_watermarks:
            return {}
        self._last_watermarks, self._watermarks_due = watermarks, time.monotonic() + WATERMARK_SECONDS
        return watermarks

    async def flush(self, watermarks: Watermarks | None = None) -> None:
        """Returns once all that was added before the call is acknowledged, and then the watermarks."""
        async with self._sending:
            taken = len(self._unsent)
            shares: dict[int, list[tuple[str, Item]]] = defaultdict(list)
            for source, items in self._unsent:
                for item in items:
                    shares[xxh3_64_intdigest(item.key) % self.fanout].append((source, item))
            await all_of(
                self._send(partition, self._records(shares[partition], watermarks or {}))
                for partition in (range(self.fanout) if watermarks else list(shares))
            )
            del self._unsent[:taken]
            self._continues |= bool(watermarks)

    def _records(self, share: list[tuple[str, Item]], watermarks: Watermarks) -> Iterator[RepartitionRecord]:
        items: dict[str, list[Item]] = {}
        size = 0
        for source, item in share:
            items.setdefault(source, []).append(item)
            if (size := size + _ITEM_BYTES + len(item.body)) > _RECORD_BYTES:
                yield RepartitionRecord(items, {}, self._sources, self.fanout, self._continues)
                items, size = {}, 0
        if items or watermarks:
            yield RepartitionRecord(items, watermarks, self._sources, self.fanout, self._continues)

    async def _send(self, partition: int, records: Iterable[RepartitionRecord]) -> None:
        for record in records:
            await self._topic.write_small(partition, FORMAT.encode(record))


async def close_windows(topic: InternalTopic) -> None:
    """Makes every assembler that reads the topic close what it has open."""
    for partition in range(topic.partitions):
        await topic.write_small(partition, FORMAT.encode(Flush()))
