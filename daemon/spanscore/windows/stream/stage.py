"""The stage that assembles traces, or sessions, and scores each as it closes."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import structlog
from aiokafka import TopicPartition

from spanscore.config.windows import Windows
from spanscore.kafka.internal_topics import InternalTopic
from spanscore.kafka.stage import Batch, Checkpoint, Work
from spanscore.spans.subject import Scope
from spanscore.tasks.plan import LivePlan, Plan
from spanscore.tasks.selection import Scoring
from spanscore.util.waiting import Load, Throttle
from spanscore.windows.assembler import Assembler, Closed, Event
from spanscore.windows.closing import Closing, in_slices
from spanscore.windows.gaps import coverage_of, keeper, keeps_all, onward, widened
from spanscore.windows.items import is_span_key, source_name
from spanscore.windows.records import FORMAT, IS_LOGS, IS_NO_CALL, Watermark, WindowCheckpoint
from spanscore.windows.stream.alignment import WatermarkAligner
from spanscore.windows.stream.partitions import PartitionState, PartitionStates
from spanscore.windows.stream.repartition import RepartitionProducer, Watermarks

_SCORING_BYTES = 16 * 2**20
_STALL_SECONDS = 60
_TRACES_WITHOUT_SESSION = 20

log = structlog.get_logger()


class _Order(NamedTuple):
    """Keeps batches' turns in order: set once the previous batch, and once this one, has sent them all."""

    previous_done: asyncio.Event
    done: asyncio.Event


class WindowStage:
    def __init__(
        self,
        scope: Scope,
        windows: Windows,
        plans: LivePlan,
        scorer: Scoring,
        states: PartitionStates,
        source: InternalTopic,
        sessions: InternalTopic | None,
    ) -> None:
        self.scope = scope
        self.states = states
        self.aligner = WatermarkAligner(
            windows.rules("session"),
            lambda metadata, partition: FORMAT.decode_metadata(metadata, WindowCheckpoint, partition).now,
            idle_time_moves=False,
        )
        self.assemblers: Sequence[Assembler] = ()
        """Of the partitions that are ours now."""
        self.closed: Counter[str] = Counter()
        """Windows, by what closed them."""
        self.ignored: Counter[str] = Counter()
        """Items that were `late`, `late_logs` or `repeated`."""
        self.session_ids: Counter[str] = Counter()
        """Traces with a model call, by whether a session id was `found` or `missing`, where one is wanted."""
        self._complaints = Throttle(per_second=1 / 60, burst=1)
        self._windows = windows
        self._plans = plans
        self._scorer = scorer
        self._source = source
        self._sessions = sessions
        self._producer: RepartitionProducer | None = None
        self._unfinished = 0
        self._slowest: tuple[int, str] | None = None
        self._moved_at = time.monotonic()
        self._has_warned = False

    @property
    def stalled_seconds(self) -> float:
        """Since the lowest watermark last moved."""
        return time.monotonic() - self._moved_at if self.assemblers else 0

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        if self._unfinished:  # Abandoned work has left its windows in the stores.
            self.states.close()
        self._unfinished = 0
        self._scoring = Load(_SCORING_BYTES)
        self._turns_sent = asyncio.Event()
        self._turns_sent.set()
        partitions = self._source.partitions
        await self.states.take_over(checkpoints, self._windows.rules(self.scope, partitions), partitions)
        self.assemblers = [state.assembler for state in self.states.owned.values()]
        if self._sessions:
            saved = (
                FORMAT.decode_metadata(at.metadata, WindowCheckpoint, p)
                for p, at in checkpoints.items()
                if at.metadata
            )
            continues = any(checkpoint.fanout for checkpoint in saved)
            self._producer = RepartitionProducer(self._sessions, continues)
            self._producer.note_sources({self._source.name: partitions})
            for state in self.states.owned.values():
                state.sends_to(self._producer.fanout)

    def revoked(self) -> None:
        """Its windows stay in memory, in case the same partitions come back."""
        self.assemblers = ()

    def process(self, batch: Batch) -> Work | None:
        plan = self._plans.current
        events: dict[PartitionState, list[Event]] = {}
        snapshots: list[Work] = []
        for partition, state in self.states.owned.items():
            if caused := state.take(batch.records.get(partition, ()), batch.positions[partition]):
                events[state] = caused
                self._note(state, caused, plan)
            if partition in batch.lost:
                state.lose_records()
            if snapshot := state.snapshot_if_due():
                snapshots.append(snapshot)
        self._count_ignored()
        self._watch_watermark()
        watermarks = self._watermarks() if events or self._turns_sent.is_set() else {}
        if not (events or snapshots or watermarks):
            return None
        self._unfinished += 1
        order = _Order(self._turns_sent, asyncio.Event())
        self._turns_sent = order.done
        return self._plans.under_current(self._deliver(plan, events, watermarks, snapshots, order))

    def checkpoint(self, partition: TopicPartition, position: int) -> Checkpoint:
        return self.states.owned[partition].checkpoint()

    def _note(self, state: PartitionState, events: list[Event], plan: Plan) -> None:
        """Counts what closed. Turns of sessions that no task samples are not sent, which is a gap."""
        closed = [e for e in events if isinstance(e, Closed) and not e.window.flags & IS_LOGS]
        if self.scope == "trace":
            closed = [event for event in closed if not is_span_key(event.key)]
            self._count_session_ids(closed if plan.in_scope("session") else [])
        self.closed.update([event.closed_by for event in closed])
        coverage = coverage_of(plan.in_scope("session"))
        if self.scope == "trace" and keeper(coverage) is not keeps_all:
            state.left_out(coverage, max(event.at for event in events))

    def _count_session_ids(self, traces: list[Closed]) -> None:
        had_warned = self.session_ids["missing"] >= _TRACES_WITHOUT_SESSION
        windows = (trace.window for trace in traces if not trace.window.flags & IS_NO_CALL)
        self.session_ids.update(["found" if window.session else "missing" for window in windows])
        if (
            not (had_warned or self.session_ids["found"])
            and self.session_ids["missing"] >= _TRACES_WITHOUT_SESSION
        ):
            log.warning(
                "no trace has a session id, so session tasks score nothing; "
                "set session.id in the application, or map session_id under `fields`"
            )

    def _count_ignored(self) -> None:
        for assembler in self.assemblers:
            if assembler.counts:
                if assembler.counts.pop("emptied", 0):
                    self._source.report_loss("it was made anew")
                self.ignored += assembler.counts
                if (assembler.counts["late"] or assembler.counts["late_logs"]) and self._complaints.allows():
                    log.warning(
                        "spans or logs came after their trace was scored; raise windows.trace_quiet",
                        spans=self.ignored["late"],
                        logs=self.ignored["late_logs"],
                    )
                assembler.counts.clear()

    def _watch_watermark(self) -> None:
        slowest = min((assembler.slowest for assembler in self.assemblers), default=None)
        if slowest != self._slowest or slowest is None:
            self._slowest, self._moved_at, self._has_warned = slowest, time.monotonic(), False
        elif self.stalled_seconds > _STALL_SECONDS and not self._has_warned:
            self._has_warned = True
            log.warning(
                "no window closes, as a partition makes no progress", scope=self.scope, waits_for=slowest[1]
            )

    def _watermarks(self) -> Watermarks:
        if not (self._producer and self._producer.wants_watermarks):
            return {}
        watermarks = {}
        for partition, state in self.states.owned.items():
            traces = state.assembler.state
            gaps = widened(state.gaps, onward(traces.gaps))
            watermarks[source_name(*partition)] = Watermark(traces.now, state.position, gaps)
        return self._producer.if_new(watermarks)

    async def _deliver(
        self,
        plan: Plan,
        events: dict[PartitionState, list[Event]],
        watermarks: Watermarks,
        snapshots: list[Work],
        order: _Order,
    ) -> None:
        """Batches send their turns in order, or a watermark could pass one. Their scoring overlaps."""
        async with asyncio.TaskGroup() as group:
            for snapshot in snapshots:
                group.create_task(snapshot)
            await order.previous_done.wait()
            for state, caused in events.items():
                for taken, size in in_slices(caused):
                    await self._scoring.room()
                    self._scoring.add(size)
                    closing = Closing(
                        plan, self.scope, state.store, self._windows.session_idle, only_sampled=True
                    )
                    for event in taken:
                        closing.take(event)
                    group.create_task(self._score(closing, self._scoring, size))
                    await self._send_turns(state, closing)
            if self._producer and watermarks:
                await self._producer.flush(watermarks)
            order.done.set()
        self._unfinished -= 1

    async def _send_turns(self, state: PartitionState, closing: Closing) -> None:
        await asyncio.sleep(0)  # Heartbeats share the event loop.
        if self._producer and (turns := closing.for_sessions):
            closing.for_sessions = []
            self._producer.add(source_name(*state.partition), turns)
            self.aligner.sent(state.partition, min(turns[-1].time, state.assembler.state.now), turns)
            await self._producer.flush()

    async def _score(self, closing: Closing, scoring: Load, size: int) -> None:
        await self._scorer.score(closing.finish(self._scorer.funnels))
        scoring.remove(size)
