"""The span stage's part in windows: it sends each sampled span to the partition that assembles its trace."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from aiokafka import TopicPartition

from spanscore.config.windows import Rules
from spanscore.kafka.internal_topics import InternalTopic
from spanscore.kafka.ranges import RangeReader
from spanscore.kafka.stage import Batch, Checkpoint, ConsumerRecord, Work
from spanscore.tasks.plan import Plan
from spanscore.util.waiting import now_ms
from spanscore.windows.gaps import NOTHING, Coverage, widened
from spanscore.windows.items import source_name
from spanscore.windows.record_time import RecordTime
from spanscore.windows.records import FORMAT, Gaps, Item, SourceCheckpoint, StoredRecordTime, Watermark
from spanscore.windows.routing import Decoded, Routing
from spanscore.windows.stream.alignment import WatermarkAligner
from spanscore.windows.stream.repartition import RepartitionProducer


@dataclass
class Progress:
    """One source partition's record time, and the gaps in what it has routed."""

    fanout: int
    time: RecordTime = field(default_factory=RecordTime)
    gaps: Gaps = field(default_factory=dict)
    blind: bool = False
    """Records before the next one were lost."""

    def route(
        self, records: Sequence[ConsumerRecord], decoded: Sequence[Decoded], routing: Routing
    ) -> list[Item]:
        """`decoded` has the content of each record."""
        stamps = self.time.stamp_all([record.timestamp for record in records], now_ms())
        self._resume_at(stamps[0])
        items: list[Item] = []
        for record, groups, stamp in zip(records, decoded, stamps, strict=True):
            items += routing.items_of(groups, stamp, record.offset)
        if last_left_out := routing.take_last_left_out():
            self.left_out(routing.coverage, last_left_out)
        return items

    def caught_up(self, at: int) -> None:
        self.time.caught_up(at)
        self._resume_at(at)

    def left_out(self, coverage: Coverage, until: int) -> None:
        self.gaps = widened(self.gaps, {coverage: until})

    def watermark(self, offset: int) -> Watermark:
        return Watermark(self.time.floor, offset, self.gaps)

    def _resume_at(self, at: int) -> None:
        if self.blind:
            self.blind = False
            self.left_out(NOTHING, at)


class Router:
    def __init__(self, topic: InternalTopic, ranges: RangeReader, limits: Rules) -> None:
        self.aligner = WatermarkAligner(
            limits, lambda metadata, partition: _loaded(metadata, partition).time.floor, idle_time_moves=True
        )
        self.outcomes = Counter(routed=0, not_sampled=0, bad_span=0)
        """What became of the spans."""
        self.routed_bytes = 0
        """Of the latest batch."""
        self._topic = topic
        self._ranges = ranges
        self._progress: dict[TopicPartition, Progress] = {}
        self._ends: dict[TopicPartition, tuple[int, int]] = {}
        """For each partition, the oldest end offset that is not yet reached, and when that was read."""

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        continues = any(_loaded(point.metadata, p).fanout for p, point in checkpoints.items())
        self._producer = RepartitionProducer(self._topic, continues)
        self._ends = {}
        self._progress = {p: await self._resume(p, checkpoint) for p, checkpoint in checkpoints.items()}

    def route(
        self, batch: Batch, decoded: Mapping[TopicPartition, Sequence[Decoded]], plan: Plan
    ) -> Work | None:
        """`decoded` has the spans of each of the batch's records."""
        routing, producer, has_items = Routing(plan, only_sampled=True), self._producer, False
        self.routed_bytes = 0
        for partition, groups in decoded.items():
            progress = self._progress[partition]
            if items := progress.route(batch.records[partition], groups, routing):
                has_items = True
                self.routed_bytes += sum([len(item.body) for item in items])
                producer.add(source_name(*partition), items)
                self.aligner.sent(partition, progress.time.floor, items)
        self.outcomes.update(routed=routing.routed, not_sampled=routing.not_sampled, bad_span=routing.bad)
        self._follow_ends(batch)
        producer.note_sources(batch.partition_counts)
        watermarks = {}
        if producer.wants_watermarks and (batch.records or not producer.busy):
            watermarks = producer.if_new(
                {source_name(*p): of.watermark(batch.positions[p]) for p, of in self._progress.items()}
            )
        return producer.flush(watermarks) if has_items or watermarks else None

    def checkpoint(self, partition: TopicPartition) -> SourceCheckpoint:
        progress = self._progress[partition]
        time = StoredRecordTime(progress.time.floor, progress.time.previous)
        return SourceCheckpoint(progress.fanout, time, progress.gaps, progress.blind)

    async def _resume(self, partition: TopicPartition, checkpoint: Checkpoint) -> Progress:
        fanout = self._producer.fanout
        if (progress := _loaded(checkpoint.metadata, partition)).fanout:
            if progress.fanout != fanout:  # The traces that are under way now go to other partitions.
                progress.fanout = fanout
                progress.left_out(NOTHING, max(progress.time.floor, progress.time.previous))
            return progress
        # Nothing before this offset was routed, so the traces that were under way then lack their beginning.
        until = await self._ranges.last_time_before(partition, checkpoint.offset)
        return Progress(fanout, gaps={} if until is None else {NOTHING: until})

    def _follow_ends(self, batch: Batch) -> None:
        """An idle partition's time moves only when the broker says that nothing more is in it."""
        for partition, progress in self._progress.items():
            progress.blind |= partition in batch.lost
            if end := self._ends.pop(partition, None) or batch.ends.get(partition):
                if batch.positions[partition] < end[0]:
                    self._ends[partition] = end
                else:
                    progress.caught_up(end[1])


def _loaded(metadata: str, partition: TopicPartition) -> Progress:
    stored = FORMAT.decode_metadata(metadata, SourceCheckpoint, partition) if metadata else SourceCheckpoint()
    return Progress(
        stored.fanout, RecordTime(stored.time.floor, stored.time.previous), stored.gaps, stored.blind
    )
