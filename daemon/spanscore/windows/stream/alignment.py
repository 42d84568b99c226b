"""Watermark alignment: pauses the partitions that run far ahead of their group, as in a backlog.

What they send can only wait for the slowest, and would fill the assemblers until those evict.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from aiokafka import TopicPartition

from spanscore.config.windows import Rules
from spanscore.kafka.consumer import Consumer
from spanscore.windows.records import Item
from spanscore.windows.state import WAITING_BYTES

_SHARE_AHEAD = 0.2
"""Of the assemblers' limits, for all partitions together.

They may hold twice this, and a batch for each: a time can be committed before its watermark is sent.
"""
_CHECK_SECONDS = 0.1


@dataclass
class _Lead:
    """What a partition has sent beyond the slowest partition's time."""

    sent: deque[tuple[int, float]] = field(default_factory=deque)
    """Each batch's time, and the share of the assemblers' limits that it takes."""
    share: float = 0.0

    def forget_through(self, time: float) -> None:
        while self.sent and self.sent[0][0] <= time:
            self.share -= self.sent.popleft()[1]


class WatermarkAligner:
    def __init__(
        self, limits: Rules, time_in: Callable[[str, TopicPartition], int], *, idle_time_moves: bool
    ) -> None:
        """`time_in` reads a partition's time from its checkpoint's metadata."""
        self._idle_time_moves = idle_time_moves
        self._limits = limits
        self._time_in = time_in
        self._leads: dict[TopicPartition, _Lead] = defaultdict(_Lead)
        self._may_be_ahead = asyncio.Event()
        self._consumer: Consumer | None = None

    def sent(self, partition: TopicPartition, time: int, items: Sequence[Item]) -> None:
        if items:
            size, limits, lead = sum([len(item.body) for item in items]), self._limits, self._leads[partition]
            share = max(len(items) * WAITING_BYTES / limits.max_memory, size / limits.max_disk)
            lead.sent.append((time, share))
            lead.share += share
            self._may_be_ahead.set()
            if lead.share > _SHARE_AHEAD and self._consumer:  # A backlog reads far before the next check.
                self._consumer.pause_only(self._consumer.paused() | {partition})

    async def run(self, consumer: Consumer) -> None:
        self._consumer = consumer
        while True:
            await self._may_be_ahead.wait()
            await asyncio.sleep(_CHECK_SECONDS)
            everything = consumer.partitions_of(consumer.subscription())
            if self._ahead(consumer, len(everything)):
                await self._catch_up(consumer, everything)
            ahead = self._ahead(consumer, len(everything))
            consumer.pause_only(ahead)
            if not ahead:
                self._may_be_ahead.clear()

    def _ahead(self, consumer: Consumer, partitions: int) -> set[TopicPartition]:
        allowed = _SHARE_AHEAD / max(partitions, 1)
        return {partition for partition in consumer.assignment() if self._leads[partition].share > allowed}

    async def _catch_up(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        points = await consumer.checkpoints(partitions)
        if not self._idle_time_moves:  # In a drain, one that has been read to its end would hold us for ever.
            ends = await consumer.end_offsets(partitions)
            points = {
                partition: point for partition, point in points.items() if point.offset < ends[partition]
            }
        times = {p: self._time_in(point.metadata, p) if point.metadata else 0 for p, point in points.items()}
        slowest = min(times.values(), default=float("inf"))
        for lead in self._leads.values():
            lead.forget_through(slowest)
        # After a rebalance a lead can be of records that are to be read again. Were the slowest partition
        # paused for those, the whole group would wait for it for ever.
        positions = consumer.positions() if consumer.assignment() else {}
        for partition, point in points.items():
            if times[partition] == slowest and positions.get(partition) == point.offset:
                self._leads.pop(partition, None)
