"""The stage that assembles traces, or sessions, and scores each as it closes."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from aiokafka import TopicPartition

from spanscore.config.windows import Windows
from spanscore.kafka.stage import Batch, Checkpoint, Work
from spanscore.runtime.scorer import Scorer
from spanscore.tasks.plan import LivePlan, Plan
from spanscore.util.waiting import Load
from spanscore.windows.assembler import Closed, Event
from spanscore.windows.closing import Closing, in_slices
from spanscore.windows.gaps import NOTHING, coverage_of, keeper, keeps_all, onward, widened
from spanscore.windows.items import Watermark, source_name
from spanscore.windows.stream.alignment import WatermarkAligner
from spanscore.windows.stream.partitions import PartitionState, PartitionStates, Saved
from spanscore.windows.stream.records import decode_metadata
from spanscore.windows.stream.repartition import RepartitionProducer, RepartitionTopic, Watermarks

_SCORING_BYTES = 16 * 2**20


class _PlaceInLine(NamedTuple):
    """Says when the batch before, and then this one, has handed all its turns on to their sessions."""

    previous_done: asyncio.Event
    done: asyncio.Event


class WindowStage:
    def __init__(
        self,
        windows: Windows,
        plans: LivePlan,
        scorer: Scorer,
        shards: PartitionStates,
        source: RepartitionTopic,
        sessions: RepartitionTopic | None,
    ) -> None:
        self.aligner = WatermarkAligner(
            windows.rules("session"),
            lambda text, place: decode_metadata(text, Saved, place).now,
            idle_time_moves=False,
        )
        self._windows = windows
        self._plans = plans
        self._scorer = scorer
        self._shards = shards
        self._status = shards.status
        self._source = source
        self._sessions = sessions
        self._outlet: RepartitionProducer | None = None
        self._unfinished = 0

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        if self._unfinished:  # Abandoned work has left its windows in the stores.
            self._shards.close()
        self._unfinished = 0
        self._scoring = Load(_SCORING_BYTES)
        self._handed_on = asyncio.Event()
        self._handed_on.set()
        partitions = self._source.partitions
        await self._shards.take_over(
            checkpoints, self._windows.rules(self._status.scope, partitions), partitions
        )
        if self._sessions:
            self._outlet = self._sessions.outlet()
            self._outlet.sources = {self._source.topic: partitions}
            for shard in self._shards.owned.values():
                if shard.saved.fanout not in (0, self._outlet.fanout):
                    shard.saved.gaps = widened(shard.saved.gaps, {NOTHING: shard.assembler.state.now})
                shard.saved.fanout = self._outlet.fanout

    def revoked(self) -> None:
        """Its windows stay in memory, in case the same partitions come back."""
        self._status.assemblers = ()

    def process(self, batch: Batch) -> Work | None:
        plan = self._plans.current
        events: dict[PartitionState, list[Event]] = {}
        snapshots: list[Work] = []
        for place, shard in self._shards.owned.items():
            if caused := shard.take(batch.records.get(place, ())):
                events[shard] = caused
                self._note(shard, caused, plan)
            shard.position = batch.positions[place]
            if place in batch.lost:
                shard.lose_records()
            if snapshot := shard.snapshot_if_due():
                snapshots.append(snapshot)
        self._status.update()
        marks = self._marks() if events or self._handed_on.is_set() else {}
        if not (events or snapshots or marks):
            return None
        self._unfinished += 1
        place_in_line = _PlaceInLine(self._handed_on, asyncio.Event())
        self._handed_on = place_in_line.done
        return self._plans.under_current(self._deliver(plan, events, marks, snapshots, place_in_line))

    def checkpoint(self, partition: TopicPartition, position: int) -> Checkpoint:
        return self._shards.owned[partition].checkpoint()

    def _note(self, shard: PartitionState, events: list[Event], plan: Plan) -> None:
        """Counts what closed. Turns of sessions that no task samples are not handed on, which is a gap."""
        self._status.closed.update([event.closed_by for event in events if isinstance(event, Closed)])
        coverage = coverage_of(plan.in_scope("session"))
        if self._status.scope == "trace" and keeper(coverage) is not keeps_all:
            shard.saved.gaps = widened(shard.saved.gaps, {coverage: max(event.at for event in events)})

    def _marks(self) -> Watermarks:
        if not (self._outlet and self._outlet.wants_marks):
            return {}
        marks = {}
        for place, shard in self._shards.owned.items():
            state = shard.assembler.state
            marks[source_name(*place)] = Watermark(
                state.now, shard.position, widened(shard.saved.gaps, onward(state.gaps))
            )
        return self._outlet.if_new(marks)

    async def _deliver(
        self,
        plan: Plan,
        events: dict[PartitionState, list[Event]],
        marks: Watermarks,
        snapshots: list[Work],
        place_in_line: _PlaceInLine,
    ) -> None:
        """Batches hand their turns on in order, or a mark could pass one. Their scoring overlaps."""
        async with asyncio.TaskGroup() as group:
            for snapshot in snapshots:
                group.create_task(snapshot)
            await place_in_line.previous_done.wait()
            for shard, caused in events.items():
                for taken, size in in_slices(caused):
                    await self._scoring.room()
                    self._scoring.add(size)
                    closing = Closing(plan, self._status.scope, shard.store, self._windows.session_idle)
                    for event in taken:
                        closing.take(event)
                    group.create_task(self._score(closing, self._scoring, size))
                    await self._hand_on(shard, closing)
            if self._outlet and marks:
                await self._outlet.flush(marks)
            place_in_line.done.set()
        self._unfinished -= 1

    async def _hand_on(self, shard: PartitionState, closing: Closing) -> None:
        await asyncio.sleep(0)  # Heartbeats share the event loop.
        if self._outlet and closing.for_sessions:
            self._outlet.add(source_name(*shard.place), closing.for_sessions)
            time = min(closing.for_sessions[-1].time, shard.assembler.state.now)
            self.aligner.sent(shard.place, time, closing.for_sessions)
            closing.for_sessions = []
            await self._outlet.flush()

    async def _score(self, closing: Closing, scoring: Load, size: int) -> None:
        await self._scorer.score(closing.finish(self._scorer.funnels))
        scoring.remove(size)
