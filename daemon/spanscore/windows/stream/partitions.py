"""One partition's assembler, and how it outlives its owner.

The assembler's state is a function of the partition's records. So a checkpoint is the offset up to which all
is delivered, and a pointer to a snapshot from some time before. The next owner loads the snapshot, and reads
the records between the two again without delivering anything.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import structlog
from aiokafka import ConsumerRecord, TopicPartition
from msgspec import Struct

from spanscore.kafka.ranges import Gone, RangeReader
from spanscore.kafka.stage import Checkpoint, Work
from spanscore.windows.assembler import Assembler, Event
from spanscore.windows.gaps import Gaps
from spanscore.windows.items import RepartitionRecord
from spanscore.windows.state import KEY_BYTES, Rules, State
from spanscore.windows.store import BODIES_IN_MEMORY, Store
from spanscore.windows.stream.metrics import WindowStatus
from spanscore.windows.stream.records import FORMAT, Flush, Versioned, decode_metadata, encode_metadata
from spanscore.windows.stream.snapshots import Pointer, Snapshots

SNAPSHOT_BYTES = 16 * 2**20
"""Of input. A larger state waits for twice its size, so snapshots add at most half to what is written."""
SNAPSHOT_SECONDS = 1800
"""So that retention deletes neither the snapshot nor the records that follow it."""

_CONTENT: Any = RepartitionRecord | Flush


class Base(Struct, frozen=True):
    """Where a replay starts, and under which rules it gives the same windows."""

    offset: int
    rules: Rules
    at: float
    snapshot: Pointer | None = None
    """With none, the state at that offset is empty."""


class Saved(Versioned):
    base: Base
    gaps: Gaps = msgspec.field(default_factory=dict)
    """In what was handed on to sessions."""
    fanout: int = 0
    now: int = 0


class PartitionState:
    def __init__(self, place: TopicPartition, saved: Saved, store: Store, snapshots: Snapshots) -> None:
        self.place = place
        self.saved = saved
        self.store = store
        self.assembler = Assembler(saved.base.rules, store, State(blind=saved.base.offset > 0))
        self.position = saved.base.offset
        self.latest: Checkpoint | None = None
        """The checkpoint that its state matches."""
        self._snapshots = snapshots
        self._unsaved_bytes = 0.0

    async def restore(self, checkpoint: Checkpoint, range_reader: RangeReader) -> None:
        """Raises Gone if retention has deleted any of what it takes."""
        base = self.saved.base
        if base.snapshot:
            self.assembler = Assembler(
                base.rules, self.store, await self._snapshots.read(base.snapshot, self.store)
            )
        async for records in range_reader.read(self.place, base.offset, checkpoint.offset):
            for event in self.take(records):
                self.store.drop(event.refs)
        self.assembler.counts.clear()
        self.position, self.latest = checkpoint.offset, checkpoint

    async def follow(self, rules: Rules) -> None:
        """No replay may cross a change of rules."""
        if rules != self.assembler.rules:
            self.latest = None
            self.assembler = Assembler(rules, self.store, self.assembler.state)
            await self._snapshot()

    def take(self, records: Sequence[ConsumerRecord]) -> list[Event]:
        events: list[Event] = []
        for record in records:
            content = FORMAT.decode(record, _CONTENT)
            caused = (
                self.assembler.flush("drain") if isinstance(content, Flush) else self.assembler.add(content)
            )
            for event in caused:
                event.offset = record.offset
            events += caused
            self._unsaved_bytes += len(record.value)
        return events

    def lose_records(self) -> None:
        self.assembler.state.blind = True
        self._unsaved_bytes = float("inf")

    def snapshot_if_due(self) -> Work | None:
        state, base = self.assembler.state, self.saved.base
        size = state.size + (state.memory + KEY_BYTES * (len(state.closed) + len(state.closed_before))) // 4
        is_old = self.position > base.offset and time.time() - base.at > SNAPSHOT_SECONDS
        is_due = is_old or self._unsaved_bytes > max(SNAPSHOT_BYTES, 2 * size)
        return self._snapshot() if is_due and not self.store.pinned else None

    def checkpoint(self) -> Checkpoint:
        self.saved.now = self.assembler.state.now
        self.latest = Checkpoint(self.position, encode_metadata(self.saved))
        return self.latest

    def _snapshot(self) -> Work:
        """Of the state as it is now, however long the writing takes."""
        offset, rules, state = self.position, self.assembler.rules, self.assembler.state
        encoded, refs = msgspec.msgpack.encode(state), state.refs()
        self._unsaved_bytes = 0
        self.store.pin()

        async def write() -> None:
            pointer = await self._snapshots.write(self.place.partition, encoded, refs, self.store)
            self.saved.base = Base(offset, rules, time.time(), pointer)
            self.store.unpin()

        return write()


log = structlog.get_logger()


@dataclass
class PartitionStates:
    range_reader: RangeReader
    snapshots: Snapshots
    status: WindowStatus
    owned: dict[TopicPartition, PartitionState] = field(default_factory=dict)

    async def take_over(
        self, checkpoints: Mapping[TopicPartition, Checkpoint], rules: Rules, partitions: int
    ) -> None:
        for place, shard in list(self.owned.items()):
            if shard.latest is None or shard.latest != checkpoints.get(place):
                self.owned.pop(place).store.close()
        for place, checkpoint in checkpoints.items():
            if place not in self.owned:
                self.owned[place] = await self._restored(place, checkpoint, rules, partitions)
            await self.owned[place].follow(rules)
        self.status.assemblers = [shard.assembler for shard in self.owned.values()]

    def close(self) -> None:
        while self.owned:
            self.owned.popitem()[1].store.close()

    async def _restored(
        self, place: TopicPartition, checkpoint: Checkpoint, rules: Rules, partitions: int
    ) -> PartitionState:
        memory, empty = BODIES_IN_MEMORY // partitions, Base(checkpoint.offset, rules, time.time())
        saved = decode_metadata(checkpoint.metadata, Saved, place) if checkpoint.metadata else Saved(empty)
        shard = PartitionState(place, saved, Store(memory), self.snapshots)
        try:
            await shard.restore(checkpoint, self.range_reader)
        except BaseException as error:
            shard.store.close()
            if not isinstance(error, Gone):
                raise
            self.status.lost_states += 1
            log.error(
                "retention deleted the open windows of a partition",
                topic=place.topic,
                partition=place.partition,
            )
            saved.base = empty
            return PartitionState(place, saved, Store(memory), self.snapshots)
        return shard
