"""Writes an assembler's whole state to the state topic, and reads it back."""

import os
from collections.abc import Iterator

import msgspec
from aiokafka import TopicPartition
from msgspec import Struct

from spanscore.kafka.ranges import Gone, RangeReader
from spanscore.windows.state import State
from spanscore.windows.store import Store
from spanscore.windows.stream.records import FORMAT
from spanscore.windows.stream.repartition import RepartitionTopic

_CHUNK_BYTES = 500_000
_BODY_OVERHEAD = 16


class Pointer(Struct, frozen=True):
    id: str
    """Tells its chunks from those of other snapshots, which may lie between them."""
    partition: int
    start: int
    end: int
    chunks: int


class SnapshotChunk(Struct, array_like=True):
    snapshot: str
    number: int
    state: bytes
    """The next piece of the encoded state."""
    bodies: list[tuple[int, bytes]]


class Snapshots:
    def __init__(self, link: RepartitionTopic, range_reader: RangeReader) -> None:
        self._link = link
        self._range_reader = range_reader

    async def write(self, partition: int, state: bytes, refs: list[int], store: Store) -> Pointer:
        name, partition = os.urandom(8).hex(), partition % self._link.partitions
        offsets: list[int] = []
        for piece, bodies in _contents(state, refs, store):
            offsets.append(
                await self._link.write(
                    partition, FORMAT.encode(SnapshotChunk(name, len(offsets), piece, bodies))
                )
            )
        return Pointer(name, partition, offsets[0], offsets[-1] + 1, len(offsets))

    async def read(self, pointer: Pointer, store: Store) -> State:
        place = TopicPartition(self._link.topic, pointer.partition)
        pieces: list[bytes] = []
        async for records in self._range_reader.read(place, pointer.start, pointer.end):
            for record in records:
                chunk = FORMAT.decode(record, SnapshotChunk)
                if (chunk.snapshot, chunk.number) == (pointer.id, len(pieces)):
                    pieces.append(chunk.state)
                    for ref, body in chunk.bodies:
                        store.put(ref, body)
        if len(pieces) != pointer.chunks:
            raise Gone
        return msgspec.msgpack.decode(b"".join(pieces), type=State)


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
