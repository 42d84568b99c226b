"""The stage that reads the source topics and scores single spans."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, TypeAlias

import structlog
from aiokafka import TopicPartition
from msgspec.structs import replace

from spanscore.config.kafka import Kafka
from spanscore.kafka.consumer import Consumer
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.kafka.producer import TooLarge, Writer
from spanscore.kafka.stage import Batch, Checkpoint, ConsumerRecord, Unreadable, Work
from spanscore.runtime.scorer import Scorer
from spanscore.runtime.status import Intake
from spanscore.spans.otlp import BadPayload, SpanGroup, shallow_decode
from spanscore.tasks.plan import LivePlan
from spanscore.tasks.selection import Calls
from spanscore.tasks.span_selection import RecentSpans, SpanSelection
from spanscore.util.waiting import Throttle, all_of
from spanscore.windows.gaps import keeper, wanted_traces
from spanscore.windows.records import FORMAT, SourceCheckpoint
from spanscore.windows.routing import Decoded, decode_logs
from spanscore.windows.stream.router import Router

ShallowDecode: TypeAlias = Callable[[bytes], list[SpanGroup]]
Refused: TypeAlias = list[tuple[ConsumerRecord | Unreadable, str]]
"""Records for the dead-letter topic, each with its reason."""

_RECENT_PER_BATCH = 8
_GROUP_SECONDS = 3
_WHY_UNREADABLE = {
    "corrupt": "its batch was damaged each time that it was read",
    "too_large": "it unpacks to more than kafka.max_record_size",
}
_CALL_BYTES = 500
"""What a pending call takes in memory, beyond its variables' text."""
_BINDING_BYTES = 4000
"""And what each binding's share of a batch takes."""

log = structlog.get_logger()


class SpanStage:
    def __init__(
        self,
        kafka: Kafka,
        plans: LivePlan,
        scorer: Scorer,
        writer: Writer,
        router: Router | None,
        topics: InternalTopics,
    ) -> None:
        self.expansion = 1.0
        self._router = router
        self.intake = Intake()
        self._kafka = kafka
        self._plans = plans
        self._scorer = scorer
        self._writer = writer
        self._topics = topics
        self._complaints = Throttle(per_second=5, burst=100)

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        self._recent = RecentSpans()  # What is read again now may never have been delivered.
        for partition, point in checkpoints.items():
            if point.metadata and not partition.partition:
                self._topics.expect(
                    FORMAT.decode_metadata(point.metadata, SourceCheckpoint, partition).topics
                )
        if self._router:
            await self._router.assigned(checkpoints)

    def revoked(self) -> None:
        """What is under way ends soon by itself."""

    def process(self, batch: Batch) -> Work | None:
        plan = self._plans.current
        if not (batch.records or batch.unreadable):
            return self._router.route(batch, {}, plan) if self._router else None
        if self._recent.tasks != plan.digest:  # An edited evaluator has not scored them yet.
            self._recent = RecentSpans(plan.digest)
        selection = SpanSelection(plan.in_scope("span"), rules=plan.fields, recent=self._recent)
        limits: dict[str, Any] = {
            "max_size": self._kafka.max_record_size,
            "wanted": keeper(wanted_traces(plan.tasks)),
        }
        select = partial(self._select, selection, partial(shallow_decode, **limits))
        refused: Refused = []
        for unreadable in batch.unreadable:
            self._refuse(unreadable, unreadable.reason, _WHY_UNREADABLE[unreadable.reason], refused)
        decoded: dict[TopicPartition, list[Decoded]] = {}
        for partition, records in batch.records.items():
            holds_logs = partition.topic in self._kafka.log_topics
            read = (lambda record: decode_logs(record.value, **limits)) if holds_logs else select
            if self._router:
                decoded[partition] = [self._unless_bad(read, record, refused) for record in records]
            elif not holds_logs:  # Each record's spans are freed while they are still in the cache.
                for record in records:
                    self._unless_bad(read, record, refused)
            for record in records[-_RECENT_PER_BATCH:]:
                (self.intake.recent_logs if holds_logs else self.intake.recent).add(record.value)
        work = selection.finish(self._scorer.funnels)
        self.intake.spans += selection.seen
        self.intake.bad_spans += selection.bad
        self.intake.own_spans += selection.own
        routed = self._router.route(batch, decoded, plan) if self._router else None
        self.expansion = self._weight(selection, work, batch.size, bool(refused)) / (batch.size or 1)
        return self._plans.under_current(self._deliver(work, refused, routed))

    def checkpoint(self, partition: TopicPartition, position: int) -> Checkpoint:
        tasks, topics = self._plans.current.digest, {} if partition.partition else self._topics.ids()
        if not (self._router or topics):
            return Checkpoint(position, _metadata_naming(tasks))
        saved = self._router.checkpoint(partition) if self._router else SourceCheckpoint()
        return Checkpoint(position, FORMAT.encode_metadata(replace(saved, tasks=tasks, topics=topics)))

    async def watch_group(self, consumer: Consumer) -> None:
        """Notices another deployment in our group. A rolling change of the config looks the same."""
        differed = False
        while True:
            await asyncio.sleep(_GROUP_SECONDS)
            others = set(consumer.partitions_of(self._kafka.topics)) - consumer.assignment()
            points = (await consumer.checkpoints(others)).items() if others else ()
            digests = {
                FORMAT.decode_metadata(at.metadata, SourceCheckpoint, p).tasks
                for p, at in points
                if at.metadata
            }
            differs = bool(digests - {"", self._plans.current.digest})
            if differs and differed and not self.intake.has_strangers:
                log.error(
                    "another member of the group runs different tasks, so each scores part of the traffic; "
                    "unless this is a rolling update, give each deployment its own kafka.group",
                    group=self._kafka.group,
                )
            self.intake.has_strangers, differed = differs and differed, differs

    def _weight(self, selection: SpanSelection, work: list[Calls], size: int, keeps_records: bool) -> int:
        """Waiting work weighs only its own bytes, or a sink that gathers would set the pace of reading."""
        routed = self._router.routed_bytes if self._router else 0
        of_spans = (
            size if keeps_records else min(size, routed + sum([s.span_bytes for s in selection.shares]))
        )
        return max(of_spans, sum([_BINDING_BYTES + _CALL_BYTES * len(calls.targets) for calls in work]))

    def _select(self, selection: SpanSelection, decode: ShallowDecode, record: ConsumerRecord) -> Decoded:
        groups = decode(record.value)
        if bad := selection.add(groups):
            self._complain("passed over bad spans", record, spans=bad)
        return groups

    def _unless_bad(
        self, read: Callable[[ConsumerRecord], Decoded], record: ConsumerRecord, refused: Refused
    ) -> Decoded:
        try:
            return read(record)
        except BadPayload as error:
            self._refuse(record, error.reason, str(error), refused)
            return []

    def _refuse(self, record: ConsumerRecord | Unreadable, reason: str, why: str, refused: Refused) -> None:
        self.intake.bad_records[reason] += 1
        self._complain("passed over a bad record", record, reason=reason, detail=why)
        if self._kafka.dead_letter_topic:
            refused.append((record, reason))

    def _complain(self, event: str, record: ConsumerRecord | Unreadable, **details: object) -> None:
        if self._complaints.allows():
            log.warning(
                event, topic=record.topic, partition=record.partition, offset=record.offset, **details
            )

    async def _deliver(self, work: list[Calls], refused: Refused, routed: Work | None) -> None:
        letters = [self._dead_letter(record, reason) for record, reason in refused]
        await all_of([self._scorer.score(work), *letters, *([routed] if routed else [])])

    async def _dead_letter(self, record: ConsumerRecord | Unreadable, reason: str) -> None:
        facts = {
            "reason": reason,
            "topic": record.topic,
            "partition": record.partition,
            "offset": record.offset,
        }
        headers = [(f"spanscore.{name}", str(value).encode()) for name, value in facts.items()]
        topic = str(self._kafka.dead_letter_topic)
        written = None
        if isinstance(record, ConsumerRecord):
            with suppress(TooLarge):
                written = await self._writer.write(topic, record.value, key=record.key, headers=headers)
        if written is None:
            await self._writer.write(topic, b"", headers=[*headers, ("spanscore.value_omitted", b"true")])
        self.intake.dead_lettered += 1


@lru_cache(maxsize=1)
def _metadata_naming(tasks: str) -> str:
    return FORMAT.encode_metadata(SourceCheckpoint(tasks=tasks))
