"""Writes an assembler's whole state to the state topic, and reads it back."""

import os
from collections.abc import Coroutine, Iterator
from typing import Any

import msgspec
from aiokafka import TopicPartition

from spanscore.kafka.internal_topics import InternalTopic
from spanscore.kafka.ranges import Gone, RangeReader
from spanscore.windows.records import FORMAT, Snapshot, SnapshotChunk, SnapshotPointer, StoredWindow
from spanscore.windows.state import OpenWindow, State
from spanscore.windows.store import Store

_CHUNK_BYTES = 500_000
_BODY_OVERHEAD = 16


class Snapshots:
    def __init__(self, topic: InternalTopic, ranges: RangeReader) -> None:
        self._topic = topic
        self._ranges = ranges

    @property
    def topic_id(self) -> str | None:
        return self._topic.id

    def write(self, partition: int, state: State, store: Store) -> Coroutine[Any, Any, SnapshotPointer]:
        """Takes the state as it is now, however long the writing takes. The store must be pinned."""
        return self._write(
            partition, _contents(msgspec.msgpack.encode(stored_state(state)), state.refs(), store)
        )

    async def read(self, pointer: SnapshotPointer, store: Store) -> State:
        """Raises Gone if retention has deleted any of it."""
        if pointer.partition >= self._topic.partitions:  # It was made anew, with fewer.
            raise Gone
        partition = TopicPartition(self._topic.name, pointer.partition)
        pieces: list[bytes] = []
        async for records in self._ranges.read(partition, pointer.start, pointer.end):
            for record in records:
                chunk = FORMAT.decode(record, SnapshotChunk)
                if (chunk.snapshot, chunk.number) == (pointer.id, len(pieces)):
                    pieces.append(chunk.state)
                    for ref, body in chunk.bodies:
                        store.put(ref, body)
        if len(pieces) != pointer.chunks:
            raise Gone
        return loaded_state(msgspec.msgpack.decode(b"".join(pieces), type=Snapshot))

    async def _write(
        self, partition: int, contents: Iterator[tuple[bytes, list[tuple[int, bytes]]]]
    ) -> SnapshotPointer:
        name, partition = os.urandom(8).hex(), partition % self._topic.partitions
        offsets: list[int] = []
        for piece, bodies in contents:
            chunk = SnapshotChunk(name, len(offsets), piece, bodies)
            offsets.append(await self._topic.write_small(partition, FORMAT.encode(chunk)))
        return SnapshotPointer(name, partition, offsets[0], offsets[-1] + 1, len(offsets))


def stored_state(state: State) -> Snapshot:
    windows = {key: _stored_window(window) for key, window in state.open.items()}
    time = state.now, state.watermarks, state.sources, state.fanout, state.gaps, state.blind
    closed = state.closed, state.closed_before, state.closed_since
    return Snapshot(*time, state.waiting, windows, *closed, state.next_ref, state.members, state.size)


def loaded_state(stored: Snapshot) -> State:
    windows = {key: _loaded_window(window) for key, window in stored.open.items()}
    time = stored.now, stored.marks, stored.sources, stored.fanout, stored.gaps, stored.blind
    closed = stored.closed, stored.closed_before, stored.closed_since
    return State(*time, stored.waiting, windows, *closed, stored.next_ref, stored.members, stored.size)


def _stored_window(w: OpenWindow) -> StoredWindow:
    times = w.first, w.last, w.began, w.due
    return StoredWindow(
        *times, w.refs, w.size, w.rooted, w.awaited, w.awaited_here, w.session, w.cut, w.flags
    )


def _loaded_window(w: StoredWindow) -> OpenWindow:
    times = w.first, w.last, w.began, w.due
    return OpenWindow(*times, w.refs, w.size, w.rooted, w.awaited, w.awaited_here, w.session, w.cut, w.flags)


def _contents(state: bytes, refs: list[int], store: Store) -> Iterator[tuple[bytes, list[tuple[int, bytes]]]]:
    for at in range(0, len(state), _CHUNK_BYTES):
        yield state[at : at + _CHUNK_BYTES], []
    bodies: list[tuple[int, bytes]] = []
    size = 0
    for ref in refs:
        bodies.append((ref, body := store.get(ref)))
        if (size := size + _BODY_OVERHEAD + len(body)) > _CHUNK_BYTES:
            yield b"", bodies
            bodies, size = [], 0
    if bodies:
        yield b"", bodies
