"""Each partition's assembler, and how it passes to the partition's next owner.

An assembler's state is a function of its partition's records. So a checkpoint is the offset up to which all
is delivered, and a pointer to a snapshot from some time before. The next owner loads the snapshot, and reads
the records between the two again without delivering anything.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import structlog
from aiokafka import TopicPartition
from msgspec.structs import replace

from spanscore.config.windows import Rules
from spanscore.kafka.ranges import Gone, RangeReader
from spanscore.kafka.stage import Checkpoint, ConsumerRecord, Work
from spanscore.windows.assembler import Assembler, Event
from spanscore.windows.gaps import NOTHING, Coverage, widened
from spanscore.windows.records import (
    FORMAT,
    Flush,
    RepartitionRecord,
    ReplayStart,
    StoredRules,
    WindowCheckpoint,
)
from spanscore.windows.state import KEY_BYTES, State
from spanscore.windows.store import BODIES_IN_MEMORY, Store
from spanscore.windows.stream.snapshots import Snapshots

SNAPSHOT_BYTES = 16 * 2**20
"""The input between snapshots: this, or twice the state's size, so that they add at most half to writes."""
SNAPSHOT_SECONDS = 1800
"""The longest between snapshots, so that retention deletes neither the last nor the records after it."""
_CONTENT: Any = RepartitionRecord | Flush

log = structlog.get_logger()


class PartitionState:
    def __init__(
        self, partition: TopicPartition, saved: WindowCheckpoint, store: Store, snapshots: Snapshots
    ) -> None:
        self.partition = partition
        self.store = store
        self.assembler = Assembler(_loaded_rules(saved.base.rules), store, State(blind=saved.base.offset > 0))
        self.position = saved.base.offset
        self.latest: Checkpoint | None = None
        """The checkpoint that its state matches."""
        self.gaps = saved.gaps
        """In the turns that it has sent to sessions."""
        self._fanout = saved.fanout
        self._start = saved.base
        self._snapshots = snapshots
        self._unsaved_bytes = 0.0
        self._saved_in = snapshots.topic_id

    async def restore(self, checkpoint: Checkpoint, ranges: RangeReader) -> None:
        """Raises Gone if retention has deleted any of what it takes."""
        if self._start.offset > checkpoint.offset:  # The topic was made anew, and no snapshot has followed.
            raise Gone
        if pointer := self._start.snapshot:
            state = await self._snapshots.read(pointer, self.store)
            self.assembler = Assembler(self.assembler.rules, self.store, state)
        async for records in ranges.read(self.partition, self._start.offset, checkpoint.offset):
            for event in self.take(records, checkpoint.offset):
                self.store.drop(event.refs)
        self.assembler.counts.clear()
        self.position, self.latest = checkpoint.offset, checkpoint

    async def follow(self, rules: Rules) -> None:
        """A replay would give other windows under other rules, so a change of them takes a snapshot."""
        if rules != self.assembler.rules:
            self.latest = None
            self.assembler = Assembler(rules, self.store, self.assembler.state)
            await self._snapshot()

    def take(self, records: Sequence[ConsumerRecord], position: int) -> list[Event]:
        events: list[Event] = []
        for record in records:
            self.latest = None  # Until the next checkpoint, in case this fails halfway.
            content, assembler = FORMAT.decode(record, _CONTENT), self.assembler
            caused = assembler.flush("drain") if isinstance(content, Flush) else assembler.add(content)
            for event in caused:
                event.offset = record.offset
            events += caused
            self._unsaved_bytes += len(record.value)
        self.position = position
        return events

    def lose_records(self) -> None:
        self.assembler.state.blind = True
        self._unsaved_bytes = float("inf")

    def left_out(self, coverage: Coverage, until: int) -> None:
        self.gaps = widened(self.gaps, {coverage: until})

    def sends_to(self, fanout: int) -> None:
        """With another number of partitions, the sessions that are under way are split between two."""
        if self._fanout not in (0, fanout):
            self.left_out(NOTHING, self.assembler.state.now)
        self._fanout = fanout

    def snapshot_if_due(self) -> Work | None:
        state, start = self.assembler.state, self._start
        size = state.size + (state.memory + KEY_BYTES * (len(state.closed) + len(state.closed_before))) // 4
        is_old = self.position > start.offset and time.time() - start.at > SNAPSHOT_SECONDS
        is_lost = start.snapshot and self._saved_in != self._snapshots.topic_id
        is_due = is_old or is_lost or self._unsaved_bytes > max(SNAPSHOT_BYTES, 2 * size)
        return self._snapshot() if is_due and not self.store.pinned else None

    def checkpoint(self) -> Checkpoint:
        start, rules = self._start, self._start.rules
        if self.assembler.without_call:  # For a rollback: see StoredRules.true_quiet.
            start = replace(
                start, rules=replace(rules, quiet=rules.idle, true_quiet=rules.true_quiet or rules.quiet)
            )
        saved = WindowCheckpoint(start, self.gaps, self._fanout, self.assembler.state.now)
        self.latest = Checkpoint(self.position, FORMAT.encode_metadata(saved))
        return self.latest

    def _snapshot(self) -> Work:
        offset, rules = self.position, _stored_rules(self.assembler.rules)
        self._unsaved_bytes, self._saved_in = 0, self._snapshots.topic_id
        self.store.pin()
        writing = self._snapshots.write(self.partition.partition, self.assembler.state, self.store)

        async def write() -> None:
            pointer = await writing
            self._start = ReplayStart(offset, rules, time.time(), pointer)
            self.store.unpin()

        return write()


class PartitionStates:
    """Takes partitions over: from memory if nothing has happened since we had them, or else from Kafka."""

    def __init__(self, ranges: RangeReader, snapshots: Snapshots) -> None:
        self.owned: dict[TopicPartition, PartitionState] = {}
        self.lost = 0
        """How many could not be restored."""
        self._ranges = ranges
        self._snapshots = snapshots

    async def take_over(
        self, checkpoints: Mapping[TopicPartition, Checkpoint], rules: Rules, partitions: int
    ) -> None:
        for partition, state in list(self.owned.items()):
            if state.latest is None or state.latest != checkpoints.get(partition):
                self.owned.pop(partition).store.close()
        for partition, checkpoint in checkpoints.items():
            if partition not in self.owned:
                memory = BODIES_IN_MEMORY // partitions
                self.owned[partition] = await self._restored(partition, checkpoint, rules, memory)
            await self.owned[partition].follow(rules)

    def close(self) -> None:
        while self.owned:
            self.owned.popitem()[1].store.close()

    async def _restored(
        self, partition: TopicPartition, checkpoint: Checkpoint, rules: Rules, memory: int
    ) -> PartitionState:
        saved = WindowCheckpoint(empty := ReplayStart(checkpoint.offset, _stored_rules(rules), time.time()))
        if checkpoint.metadata:
            saved = FORMAT.decode_metadata(checkpoint.metadata, WindowCheckpoint, partition)
        state = PartitionState(partition, saved, Store(memory), self._snapshots)
        try:
            await state.restore(checkpoint, self._ranges)
        except BaseException as error:
            state.store.close()
            if not isinstance(error, Gone):
                raise
            self.lost += 1
            log.error("retention deleted the open windows of a partition", **partition._asdict())
            afresh = WindowCheckpoint(empty, saved.gaps, saved.fanout)
            return PartitionState(partition, afresh, Store(memory), self._snapshots)
        return state


def _stored_rules(r: Rules) -> StoredRules:
    return StoredRules(
        r.quiet, r.idle, r.max_age, r.resumes, r.max_items, r.max_size, r.max_memory, r.max_disk
    )


def _loaded_rules(r: StoredRules) -> Rules:
    return Rules(
        r.true_quiet or r.quiet,
        r.idle,
        r.max_age,
        r.resumes,
        r.max_items,
        r.max_size,
        r.max_memory,
        r.max_disk,
    )
