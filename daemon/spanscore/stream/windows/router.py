"""The span stage's part in windows: it sends each sampled span to the partition that assembles its trace."""

from collections.abc import Mapping, Sequence

from aiokafka import TopicPartition

from spanscore.observe.windows import RoutedSpans
from spanscore.spans.otlp import SpanGroup
from spanscore.stream.stage import Batch, Checkpoint, Work
from spanscore.stream.windows.formats import decode_metadata, encode_metadata
from spanscore.stream.windows.link import Link
from spanscore.stream.windows.pacer import Pacer
from spanscore.stream.windows.progress import Progress
from spanscore.stream.windows.rereading import Rereader
from spanscore.tasks.plan import Plan
from spanscore.windows.gaps import NOTHING
from spanscore.windows.items import source_name
from spanscore.windows.routing import Routing
from spanscore.windows.state import Rules


class Router:
    def __init__(self, link: Link, rereader: Rereader, counts: RoutedSpans, limits: Rules) -> None:
        self.pacer = Pacer(
            limits,
            lambda text, place: decode_metadata(text, Progress, place).time.floor,
            idle_time_moves=True,
        )
        self._link = link
        self._rereader = rereader
        self._counts = counts
        self._progress: dict[TopicPartition, Progress] = {}
        self._ends: dict[TopicPartition, tuple[int, int]] = {}
        """The oldest known end of each partition that is not yet reached, and when it was the end."""

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        self._outlet = self._link.outlet()
        self._ends = {}
        self._progress = {place: await self._resume(place, point) for place, point in checkpoints.items()}

    def route(
        self, batch: Batch, skimmed: Mapping[TopicPartition, Sequence[list[SpanGroup]]], plan: Plan
    ) -> Work | None:
        """`skimmed` stands side by side with the batch's records."""
        routing, outlet = Routing(plan), self._outlet
        for place, groups in skimmed.items():
            progress = self._progress[place]
            items = progress.route(batch.records[place], groups, routing)
            outlet.add(source_name(*place), items)
            self.pacer.sent(place, progress.time.floor, items)
        self._counts.add(routing)
        self._follow_ends(batch)
        # A client can forget a topic for a moment, and the clock must not stop waiting for it.
        outlet.sources = {t: max(n, outlet.sources.get(t, 0)) for t, n in batch.partition_counts.items()}
        marks = {}
        if outlet.wants_marks and (batch.records or not outlet.busy):
            marks = outlet.if_new(
                {source_name(*p): of.mark(batch.positions[p]) for p, of in self._progress.items()}
            )
        return outlet.flush(marks) if routing.routed or marks else None

    def metadata(self, place: TopicPartition) -> str:
        return encode_metadata(self._progress[place])

    async def _resume(self, place: TopicPartition, checkpoint: Checkpoint) -> Progress:
        fanout = self._outlet.fanout
        if checkpoint.metadata:
            progress = decode_metadata(checkpoint.metadata, Progress, place)
            if progress.fanout != fanout:  # The traces that are under way now go to other partitions.
                progress.fanout = fanout
                progress.left_out(NOTHING, max(progress.time.floor, progress.time.previous))
            return progress
        # Nothing before this offset was routed, so the traces that were under way then lack their beginning.
        until = await self._rereader.last_time_before(place, checkpoint.offset)
        return Progress(fanout, gaps={} if until is None else {NOTHING: until})

    def _follow_ends(self, batch: Batch) -> None:
        """An idle partition's time moves only when the broker says that nothing more is in it."""
        for place, progress in self._progress.items():
            progress.blind |= place in batch.lost
            if end := self._ends.pop(place, None) or batch.ends.get(place):
                if batch.positions[place] < end[0]:
                    self._ends[place] = end
                else:
                    progress.caught_up(end[1])
