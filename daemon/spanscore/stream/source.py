"""What a stage reads, and where it begins."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, Self

import structlog
from aiokafka import TopicPartition

from spanscore.kafka.consumer import Consumer
from spanscore.stream.stage import Checkpoint

log = structlog.get_logger()


@dataclass(frozen=True)
class Source:
    name: str
    """The stage's name in logs and metrics."""
    topics: tuple[str, ...]
    group: str
    start: Literal["latest", "earliest"]
    is_internal: bool = False

    @classmethod
    def internal(cls, name: str, topic: str) -> Self:
        """One of the daemon's own topics, whose group has the same name."""
        return cls(name, (topic,), topic, "earliest", is_internal=True)


async def starting_points(
    consumer: Consumer, source: Source, owned: Collection[TopicPartition], newborn: Collection[str]
) -> dict[TopicPartition, Checkpoint]:
    """Commits a place for every partition that has none, so that a crash cannot move the start.

    `newborn` topics were made after we began to watch, so all that they hold is new.
    """
    everything = {*consumer.partitions_of(source.topics), *owned}
    committed = await consumer.checkpoints(everything)
    from_start = {partition.topic for partition in committed}.union(newborn)
    unplaced = everything - committed.keys()
    # One member places a whole topic, or the others would take their share for partitions added later.
    at_end = [p for p in unplaced if source.start == "latest" and p.topic not in from_start]
    at_start = [p for p in unplaced.difference(at_end) if p in owned]
    offsets = await consumer.end_offsets(at_end) | await consumer.beginning_offsets(at_start)
    if placed := {partition: Checkpoint(offset, "") for partition, offset in offsets.items()}:
        await consumer.commit_for_group(placed)
    if any(offsets[partition] for partition in at_end):
        log.info("a new group starts at the end; `start: earliest` scores the past too", group=source.group)
    return {partition: (committed | placed)[partition] for partition in owned}
