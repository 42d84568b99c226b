"""Reads messages in the formats of Kafka before 0.11, which a log that old may still hold."""

import zlib
from collections.abc import Iterator
from struct import Struct

from aiokafka import TopicPartition

from spanscore.kafka.compression import at_least, unpacked, without
from spanscore.kafka.stage import ConsumerRecord, Unreadable

FRAME = Struct(">qi")
"""What a message begins with, as a batch does: its offset, and the size of the rest."""
CODEC, APPEND_TIME = 0x07, 0x08
"""Bits of the attributes, in every format."""
_CHECKSUM = Struct(">12xI")
_TIME, _LENGTH = Struct(">q"), Struct(">i")


def read_message(
    message: memoryview, partition: TopicPartition, position: int, max_size: int
) -> Iterator[ConsumerRecord | Unreadable | None]:
    """The records from `position` on. A compressed message wraps others, and has the offset of the last."""
    if (zlib.crc32(message[_CHECKSUM.size :]),) != _CHECKSUM.unpack_from(message):
        raise ValueError("its checksum differs")
    topic, number = partition
    last, _ = FRAME.unpack_from(message)
    attributes, time, key, value = _fields(message)
    if not attributes & CODEC:
        if last >= position:
            yield ConsumerRecord(topic, number, last, time, key, value.tobytes())
        return
    base = 0
    for inner in _wrapped(unpacked(attributes & CODEC, value), max_size):
        if inner:
            base = last - inner[0]
        else:
            yield None
    for inner in _wrapped(unpacked(attributes & CODEC, value), max_size):
        if not inner:
            yield None
        elif (offset := base + inner[0]) < position:
            continue
        elif inner[1] is None:
            yield Unreadable(topic, number, offset, "too_large")
        else:
            _, created, key, content = _fields(inner[1])
            stamp = time if attributes & APPEND_TIME else created
            yield ConsumerRecord(topic, number, offset, stamp, key, content.tobytes())


def _wrapped(chunks: Iterator[memoryview], max_size: int) -> Iterator[tuple[int, memoryview | None] | None]:
    """Each message's own offset, and the message unless it is too large. None follows work on a chunk."""
    data = memoryview(b"")
    while data := at_least(FRAME.size, data, chunks):
        offset, size = FRAME.unpack_from(data)
        if (size := FRAME.size + max(size, 0)) > len(data):
            yield None
        if size <= max_size:
            data = at_least(size, data, chunks)
        yield offset, data[:size] if size <= len(data) else None
        data = yield from without(size, data, chunks)


def _fields(message: memoryview) -> tuple[int, int, bytes | None, memoryview]:
    """Its attributes, time, key and value."""
    version, attributes = message[_CHECKSUM.size : _CHECKSUM.size + 2]
    at, time = _CHECKSUM.size + 2, -1
    if version:
        (time,), at = _TIME.unpack_from(message, at), at + _TIME.size
    (size,), at = _LENGTH.unpack_from(message, at), at + _LENGTH.size
    key = message[at : at + size].tobytes() if size >= 0 else None
    return attributes, time, key, message[at + max(size, 0) + _LENGTH.size :]
