"""Sends items to the partitions that their keys belong to, and marks to every partition."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from xxhash import xxh3_64_intdigest

from spanscore.kafka.internal_topics import InternalTopics
from spanscore.kafka.producer import TooLarge, Writer
from spanscore.util.errors import Failed
from spanscore.util.waiting import all_of
from spanscore.windows.items import Item, RepartitionRecord, Watermark
from spanscore.windows.stream.records import FORMAT, Flush

WATERMARK_SECONDS = 0.5
_RECORD_BYTES = 500_000
"""With the one item that passes this, a record is still under 1 MB."""
_ITEM_BYTES = 600
"""At most, apart from its body."""

Watermarks: TypeAlias = dict[str, Watermark]


class RepartitionProducer:
    """Lasts for one assignment. A partition has one record in flight, so a mark never overtakes an item."""

    def __init__(self, writer: Writer, topic: str, fanout: int) -> None:
        self.fanout = fanout
        self.sources: dict[str, int] = {}
        self._writer = writer
        self._topic = topic
        self._unsent: list[tuple[str, list[Item]]] = []
        self._sending = asyncio.Lock()
        self._marked: Watermarks = {}
        self._next_marks = 0.0

    @property
    def busy(self) -> bool:
        return self._sending.locked()

    def add(self, source: str, items: list[Item]) -> None:
        if items:
            self._unsent.append((source, items))

    @property
    def wants_marks(self) -> bool:
        return time.monotonic() >= self._next_marks

    def if_new(self, marks: Watermarks) -> Watermarks:
        """The caller must hand the result to `flush`."""
        if marks == self._marked:
            return {}
        self._marked, self._next_marks = marks, time.monotonic() + WATERMARK_SECONDS
        return marks

    async def flush(self, marks: Watermarks | None = None) -> None:
        """Returns once all that was added before the call is acknowledged, and then the marks."""
        async with self._sending:
            taken = len(self._unsent)
            shares: dict[int, list[tuple[str, Item]]] = defaultdict(list)
            for source, items in self._unsent:
                for item in items:
                    shares[xxh3_64_intdigest(item.key) % self.fanout].append((source, item))
            await all_of(
                self._send(partition, self._parcels(shares[partition], marks or {}))
                for partition in (range(self.fanout) if marks else list(shares))
            )
            del self._unsent[:taken]

    def _parcels(self, share: list[tuple[str, Item]], marks: Watermarks) -> Iterator[RepartitionRecord]:
        items: dict[str, list[Item]] = {}
        size = 0
        for source, item in share:
            items.setdefault(source, []).append(item)
            if (size := size + _ITEM_BYTES + len(item.body)) > _RECORD_BYTES:
                yield RepartitionRecord(items, {}, self.sources, self.fanout)
                items, size = {}, 0
        if items or marks:
            yield RepartitionRecord(items, marks, self.sources, self.fanout)

    async def _send(self, partition: int, parcels: Iterable[RepartitionRecord]) -> None:
        for parcel in parcels:
            await write_internal(self._writer, self._topic, partition, FORMAT.encode(parcel))


async def write_internal(writer: Writer, topic: str, partition: int, value: bytes) -> int:
    try:
        return await writer.write(topic, value, partition=partition)
    except TooLarge:
        raise Failed(
            f"the internal topic {topic} refuses a record of {len(value)} bytes; "
            "set its max.message.bytes to at least 1000000"
        ) from None


@dataclass(frozen=True)
class RepartitionTopic:
    topic: str
    writer: Writer
    topics: InternalTopics

    @property
    def partitions(self) -> int:
        return self.topics.partitions[self.topic]

    def outlet(self) -> RepartitionProducer:
        return RepartitionProducer(self.writer, self.topic, self.partitions)

    async def write(self, partition: int, value: bytes) -> int:
        return await write_internal(self.writer, self.topic, partition, value)

    async def close_windows(self) -> None:
        for partition in range(self.partitions):
            await self.write(partition, FORMAT.encode(Flush()))
