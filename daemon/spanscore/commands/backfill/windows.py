"""Finds the traces and sessions of a backfill, reading past both ends of its range so that none is cut."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing

from aiokafka import ConsumerRecord, TopicPartition

from spanscore.commands.replay import shallow_decode_records
from spanscore.config.load import Config
from spanscore.sources.period import Period
from spanscore.sources.topics import OffsetRange, TopicRanges, length_of
from spanscore.spans.subject import Scope
from spanscore.tasks.plan import Plan
from spanscore.util.waiting import now_ms
from spanscore.windows.assembler import Closed
from spanscore.windows.closing import Closing
from spanscore.windows.gaps import NOTHING
from spanscore.windows.items import Item, RepartitionRecord, source_name
from spanscore.windows.local import LogWindows
from spanscore.windows.state import Open
from spanscore.windows.stream.router import Progress

_PATIENCE_MS = 20_000
"""A window that is about to close at the end of the topics is waited for."""
_POLL_SECONDS = 0.5
_FILL_THAT_PAUSES = 0.3


class PastWindows:
    def __init__(self, config: Config, plan: Plan, period: Period, done: Mapping[Scope, int]) -> None:
        self.windows = LogWindows(plan, config.settings.windows.rules)
        self.reached = dict(done)
        """For each scope, the time before which every window that closed has been given out."""
        self.share_read = 0.0
        self.passed_over: Counter[str] = Counter()
        self._done = done
        self._began = now_ms()
        self._since, self._until = period.since, min(period.until or self._began, self._began)
        self._max_record_size = config.kafka().max_record_size
        self._progress: dict[TopicPartition, Progress] = {}

    async def closings(self, topics: TopicRanges) -> AsyncGenerator[Closing, None]:
        asked_at, ranges = now_ms(), await self._start(topics)
        while True:
            total = length_of(ranges)
            for closing in self._take([], ranges, asked_at):
                yield closing
            async with aclosing(topics.read(ranges, self._held_back)) as batches:
                async for records, left in batches:
                    self.share_read = max(self.share_read, 1 - length_of(left) / total)
                    for closing in self._take(records, left, asked_at):
                        yield closing
                    if self._is_past_range() and not any(
                        any(self._open_in_range(s)) for s in self.windows.assemblers
                    ):
                        return
            if self._is_past_range() and not self._closes_soon():
                return
            await asyncio.sleep(_POLL_SECONDS)
            asked_at, ranges = now_ms(), await topics.after(ranges)

    @property
    def spans(self) -> int:
        return self.windows.routing.routed + self.windows.routing.not_sampled

    def still_open(self) -> dict[Scope, int]:
        return {scope: sum(1 for _ in self._open_in_range(scope)) for scope in self.windows.assemblers}

    async def _start(self, topics: TopicRanges) -> list[OffsetRange]:
        rules = [assembler.rules for assembler in self.windows.assemblers.values()]
        start = max(0, self._since - sum(of.max_age + of.idle for of in rules))
        ranges, cuts = await topics.since(start)
        for offset_range in ranges:
            is_cut = offset_range.place in cuts and offset_range.start < offset_range.end
            self._progress[offset_range.place] = Progress(
                1, gaps={NOTHING: start} if offset_range.start else {}, blind=is_cut
            )
        return ranges

    def _take(
        self, records: Sequence[ConsumerRecord], left: Sequence[OffsetRange], asked_at: int
    ) -> Iterator[Closing]:
        by_place: dict[TopicPartition, list[ConsumerRecord]] = {}
        for record in records:
            by_place.setdefault(TopicPartition(record.topic, record.partition), []).append(record)
        items: dict[str, list[Item]] = {}
        for place, own in by_place.items():
            decoded = [
                shallow_decode_records([r.value or b""], self.passed_over, self._max_record_size) for r in own
            ]
            items[source_name(*place)] = self._progress[place].route(own, decoded, self.windows.routing)
        for place in self._progress.keys() - {
            offset_range.place for offset_range in left if offset_range.start < offset_range.end
        }:
            self._progress[place].caught_up(asked_at)
        marks = {source_name(*place): progress.mark(0) for place, progress in self._progress.items()}
        sources = Counter(place.topic for place in self._progress)
        return self.windows.take(RepartitionRecord(items, marks, sources, 1), self._is_scored)

    def _is_scored(self, scope: Scope, closed: Closed) -> bool:
        if closed.at < self._done.get(scope, 0):
            return False
        self.reached[scope] = closed.at
        return self._is_in_range(closed.window)

    def _is_in_range(self, window: Open) -> bool:
        return window.first < self._until and window.last >= self._since

    def _open_in_range(self, scope: Scope) -> Iterator[Open]:
        return (w for w in self.windows.assemblers[scope].state.open.values() if w.first < self._until)

    def _is_past_range(self) -> bool:
        return self.windows.assemblers["trace"].state.now >= self._until

    def _closes_soon(self) -> bool:
        patience = self._began + _PATIENCE_MS
        return any(
            window.deadline(assembler.rules)[0] < patience
            for scope, assembler in self.windows.assemblers.items()
            for window in self._open_in_range(scope)
        )

    def _held_back(self, left: Sequence[OffsetRange]) -> list[TopicPartition]:
        """All but the slowest partition, while what the others gave is piling up."""
        if self.windows.assemblers["trace"].fill < _FILL_THAT_PAUSES:
            return []
        return sorted(
            (offset_range.place for offset_range in left), key=lambda p: self._progress[p].time.floor
        )[1:]
