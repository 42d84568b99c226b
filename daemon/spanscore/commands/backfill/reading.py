"""Reads a backfill's range into a replay, and past both its ends so that no trace or session is cut."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing

from aiokafka import TopicPartition
from msgspec.structs import replace

from spanscore.commands.replay import Replay
from spanscore.config.load import Config
from spanscore.kafka.stage import ConsumerRecord
from spanscore.sources.payloads import decode_record
from spanscore.sources.period import Period
from spanscore.sources.topics import OffsetRange, TopicRanges, length_of
from spanscore.spans.subject import Scope
from spanscore.tasks.plan import Plan, assembled_for
from spanscore.tasks.selection import Calls
from spanscore.util.waiting import now_ms
from spanscore.windows.assembler import Closed
from spanscore.windows.gaps import NOTHING
from spanscore.windows.items import is_span_key
from spanscore.windows.records import IS_LOGS
from spanscore.windows.state import OpenWindow
from spanscore.windows.stored import StoredWindows
from spanscore.windows.stream.router import Progress

_PATIENCE_MS = 20_000
"""A window that is about to close at the end of the topics is waited for."""
_POLL_SECONDS = 0.5
_FILL_THAT_PAUSES = 0.3


class RangeReplay:
    """Turns a range of the topics into batches of work, and tracks how far it has got.

    A resumed run reads from the same start to find the same windows, and passes over what is done.
    """

    def __init__(
        self, config: Config, plan: Plan, period: Period, left: list[OffsetRange], done: Mapping[str, int]
    ) -> None:
        self.left = left
        """The offsets whose spans have not been given out."""
        self.closed_before = dict(done)
        """For each scope, the time before which every window that closed has been given out."""
        self.share_read = 0.0
        self._config, self._plan, self._period, self._done = config, plan, period, done
        self._began = now_ms()
        self._until = min(period.until or self._began, self._began)
        self._progress: dict[TopicPartition, Progress] = {}

    async def start(self, topics: TopicRanges) -> Replay:
        """Finds the offsets to read. The caller closes the replay."""
        rules_for, self._ranges = self._config.settings.windows.rules, self.left
        if rules := list(map(rules_for, assembled_for(self._plan.tasks))):
            waits_for_traces = any(task.stage != "span" for task in self._plan.tasks)  # Or only for logs.
            margin = sum(of.idle + (of.max_age if waits_for_traces else of.quiet) for of in rules)
            start = max(0, self._period.since - margin)
            self._ranges, cuts = await topics.since(start)
            for each in self._ranges:
                is_cut = each.key in cuts and each.start < each.end
                self._progress[each.key] = Progress(
                    1, gaps={NOTHING: start} if each.start else {}, blind=is_cut
                )
            # The reader counts what retention has deleted since an interruption only if it is asked for it.
            starts = {each.key: each.start for each in self.left}
            self._ranges = [replace(r, start=min(r.start, starts.get(r.key, r.start))) for r in self._ranges]
        windows = StoredWindows(self._plan, rules_for, partitions=self._progress, is_scored=self._is_scored)
        self._replay, self._assemblers = Replay(self._plan, windows), windows.streaming
        return self._replay

    async def work(self, topics: TopicRanges) -> AsyncGenerator[list[Calls], None]:
        asked_at, ranges = self._began, self._ranges
        while True:
            total = length_of(ranges)
            for work in self._add([], ranges, asked_at):
                yield work
            async with aclosing(topics.read(ranges, self._held_back)) as batches:
                async for records, unread in batches:
                    self.share_read = max(self.share_read, 1 - length_of(unread) / total)
                    for work in self._add(records, unread, asked_at):
                        yield work
                    if self._is_past_range() and not any(
                        any(self._open(scope)) for scope in self._assemblers
                    ):
                        return
            if self._is_past_range() and not self._closes_soon():
                return
            await asyncio.sleep(_POLL_SECONDS)
            asked_at, ranges = now_ms(), await topics.after(ranges)

    def still_open(self) -> dict[Scope, int]:
        """Counts the open traces and sessions, but not model calls and logs that wait for each other."""
        return {
            scope: sum(
                window.first < self._until
                and not window.flags & IS_LOGS
                and (scope == "session" or not is_span_key(key))
                for key, window in assembler.state.open.items()
            )
            for scope, assembler in self._assemblers.items()
        }

    def _add(
        self, records: Sequence[ConsumerRecord], unread: Sequence[OffsetRange], asked_at: int
    ) -> Iterator[list[Calls]]:
        replay, period, kafka = self._replay, self._period, self._config.kafka()
        positions = {each.key: each.start for each in unread if each.start < each.end}
        offsets = {each.key: range(each.start, each.end) for each in self.left}
        moved = (replace(r, start=max(r.start, positions.get(r.key, r.end))) for r in self.left)
        self.left = [each for each in moved if each.start < each.end]

        def is_in_range(record: ConsumerRecord) -> bool:
            return record.timestamp in period and record.offset in offsets.get(
                (record.topic, record.partition), ()
            )

        if not self._assemblers:
            records = list(filter(is_in_range, records))
        decoded = [decode_record(record, kafka, replay.passed_over) for record in records]
        yield from replay.add_records(records, decoded, is_in_range)
        if records and self._progress.keys() <= positions.keys():
            return
        for partition in self._progress.keys() - positions.keys():
            self._progress[partition].caught_up(asked_at)
        yield from replay.add_records([], [], is_in_range)

    def _is_scored(self, scope: Scope, closed: Closed) -> bool:
        if closed.at < self._done.get(scope, 0):
            return False
        self.closed_before[scope] = closed.at
        return closed.window.first < self._until and closed.window.last >= self._period.since

    def _open(self, scope: Scope) -> Iterator[OpenWindow]:
        return (
            window for window in self._assemblers[scope].state.open.values() if window.first < self._until
        )

    def _is_past_range(self) -> bool:
        """Record times need not be in order, so span tasks read on to the end."""
        if self.left and self._plan.in_scope("span"):
            return False
        return not self._assemblers or self._assemblers["trace"].state.now >= self._until

    def _closes_soon(self) -> bool:
        return any(
            window.deadline(assembler.rules)[0] < self._began + _PATIENCE_MS
            for scope, assembler in self._assemblers.items()
            for window in self._open(scope)
        )

    def _held_back(self, unread: Sequence[OffsetRange]) -> list[TopicPartition]:
        """The partitions to pause: all but the slowest, while the others' spans fill up the assembler."""
        if not self._assemblers or self._assemblers["trace"].fill < _FILL_THAT_PAUSES:
            return []
        return sorted((each.key for each in unread), key=lambda key: self._progress[key].time.floor)[1:]
