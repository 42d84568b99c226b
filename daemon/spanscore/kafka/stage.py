"""The contract between the runner, which owns Kafka, and a stage, which decides what records mean."""

from collections.abc import Collection, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from aiokafka import OffsetAndMetadata, TopicPartition
from msgspec import Struct

Checkpoint: TypeAlias = OffsetAndMetadata
Work: TypeAlias = Coroutine[Any, Any, None]
"""Ends once all that came from a batch is acknowledged, by every sink or by an internal topic."""


class Abandoned(Exception):
    """Raised by work that was revoked before it could finish. The partition's next owner reads it again."""


class ConsumerRecord(Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int
    """Epoch ms, or -1 in the oldest message format."""
    key: bytes | None
    value: bytes
    """Empty for a null."""


class Unreadable(Struct, frozen=True):
    """A batch that stayed corrupt when it was read again, or a record that was too large to unpack."""

    topic: str
    partition: int
    offset: int
    reason: Literal["corrupt", "too_large"]
    count: int = 1
    """Of the offsets that were passed over."""


@dataclass(frozen=True, slots=True)
class Batch:
    records: Mapping[TopicPartition, Sequence[ConsumerRecord]]
    size: int
    """In bytes."""
    positions: Mapping[TopicPartition, int]
    """The next offset of every partition that is owned, after these records."""
    lost: Collection[TopicPartition] = ()
    """Partitions in which the records that follow the batch's were deleted by retention, or are corrupt."""
    ends: Mapping[TopicPartition, tuple[int, int]] = field(default_factory=dict)
    """For each partition, its latest known end offset and when that was read (epoch ms)."""
    partition_counts: Mapping[str, int] = field(default_factory=dict)
    """Of each topic that the group reads."""
    unreadable: Sequence[Unreadable] = ()


class Stage(Protocol):
    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint], /) -> None:
        """These are now all of its partitions, and reading goes on from these checkpoints."""

    def revoked(self) -> None:
        """Its partitions are about to go, so it should begin nothing that cannot finish at once."""

    def process(self, batch: Batch, /) -> Work | None:
        """Takes a batch in, without waiting. It gets an empty one now and then while nothing arrives."""

    def checkpoint(self, partition: TopicPartition, position: int, /) -> Checkpoint:
        """What to commit once the work of every batch so far is done."""
