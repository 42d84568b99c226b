"""The span stage's part in windows: it sends each sampled span to the partition that assembles its trace."""

from collections.abc import Mapping, Sequence

from aiokafka import ConsumerRecord, TopicPartition
from msgspec import field

from spanscore.kafka.ranges import RangeReader
from spanscore.kafka.stage import Batch, Checkpoint, Work
from spanscore.spans.otlp import SpanGroup
from spanscore.tasks.plan import Plan
from spanscore.util.waiting import now_ms
from spanscore.windows.gaps import NOTHING, Coverage, Gaps, widened
from spanscore.windows.items import Item, Watermark, source_name
from spanscore.windows.record_time import RecordTime
from spanscore.windows.routing import Routing
from spanscore.windows.state import Rules
from spanscore.windows.stream.alignment import WatermarkAligner
from spanscore.windows.stream.metrics import RoutedSpans
from spanscore.windows.stream.records import Versioned, decode_metadata, encode_metadata
from spanscore.windows.stream.repartition import RepartitionTopic


class Progress(Versioned):
    fanout: int
    time: RecordTime = field(default_factory=RecordTime)
    gaps: Gaps = field(default_factory=dict)
    blind: bool = False
    """Records before the next one were lost."""

    def route(
        self, records: Sequence[ConsumerRecord], decoded: Sequence[list[SpanGroup]], routing: Routing
    ) -> list[Item]:
        """`decoded` stands side by side with the records."""
        stamps = self.time.stamp_all([record.timestamp for record in records], now_ms())
        self._sees(stamps[0])
        items: list[Item] = []
        last_left_out = 0
        for record, groups, stamp in zip(records, decoded, stamps, strict=True):
            before = routing.not_sampled
            items += routing.items_of(groups, stamp, record.offset)
            if routing.not_sampled > before:
                last_left_out = max(last_left_out, stamp)
        if last_left_out:
            self.left_out(routing.coverage, last_left_out)
        return items

    def caught_up(self, at: int) -> None:
        self.time.caught_up(at)
        self._sees(at)

    def left_out(self, coverage: Coverage, until: int) -> None:
        self.gaps = widened(self.gaps, {coverage: until})

    def mark(self, offset: int) -> Watermark:
        return Watermark(self.time.floor, offset, self.gaps)

    def _sees(self, at: int) -> None:
        if self.blind:
            self.blind = False
            self.left_out(NOTHING, at)


class Router:
    def __init__(
        self, link: RepartitionTopic, range_reader: RangeReader, counts: RoutedSpans, limits: Rules
    ) -> None:
        self.aligner = WatermarkAligner(
            limits,
            lambda text, place: decode_metadata(text, Progress, place).time.floor,
            idle_time_moves=True,
        )
        self._link = link
        self._range_reader = range_reader
        self._counts = counts
        self._progress: dict[TopicPartition, Progress] = {}
        self._ends: dict[TopicPartition, tuple[int, int]] = {}
        """The oldest known end of each partition that is not yet reached, and when it was the end."""

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        self._outlet = self._link.outlet()
        self._ends = {}
        self._progress = {place: await self._resume(place, point) for place, point in checkpoints.items()}

    def route(
        self, batch: Batch, decoded: Mapping[TopicPartition, Sequence[list[SpanGroup]]], plan: Plan
    ) -> Work | None:
        """`decoded` stands side by side with the batch's records."""
        routing, outlet = Routing(plan), self._outlet
        for place, groups in decoded.items():
            progress = self._progress[place]
            items = progress.route(batch.records[place], groups, routing)
            outlet.add(source_name(*place), items)
            self.aligner.sent(place, progress.time.floor, items)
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
        until = await self._range_reader.last_time_before(place, checkpoint.offset)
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
