"""The contract between the runner, which owns Kafka, and a stage, which decides what records mean."""

from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from aiokafka import ConsumerRecord, OffsetAndMetadata, TopicPartition

Checkpoint: TypeAlias = OffsetAndMetadata
Work: TypeAlias = Coroutine[Any, Any, None]
"""Ends once all that came from a batch is acknowledged, by every sink or by an internal topic."""


@dataclass(frozen=True, slots=True)
class Batch:
    records: Mapping[TopicPartition, Sequence[ConsumerRecord]]
    size: int
    """In bytes."""
    positions: Mapping[TopicPartition, int]
    """The next offset of every partition that is owned, after these records."""


class Stage(Protocol):
    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint], /) -> None:
        """These are now all of its partitions, and reading goes on from these checkpoints."""

    def process(self, batch: Batch, /) -> Work | None:
        """Takes a batch in, without waiting. It gets an empty one now and then while nothing arrives."""

    def checkpoint(self, partition: TopicPartition, position: int, /) -> Checkpoint:
        """What to commit once the work of every batch so far is done."""
