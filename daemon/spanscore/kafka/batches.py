"""Reads and writes Kafka's record batches."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from struct import Struct
from typing import TypeAlias

from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException
from aiokafka.record.default_records import DefaultRecord, DefaultRecordBatch
from google_crc32c import extend
from google_crc32c import value as crc32c

from spanscore.kafka.compression import Codec, at_least, unpacked, without
from spanscore.kafka.messages import CODEC, FRAME, read_message
from spanscore.kafka.stage import ConsumerRecord, Unreadable

Entry: TypeAlias = ConsumerRecord | Unreadable | int | None
"""A number is the offset after a batch that has ended. None says that a chunk was unpacked and dropped."""

_PREFIX = Struct(">qiibI")
"""The frame, the leader's epoch, the format, and the checksum of all that follows."""
_HEADER = Struct(">hiqqqhii")
"""Attributes, last offset delta, first and latest time, producer's id and epoch, sequence, record count."""
_RECORDS_AT = _PREFIX.size + _HEADER.size
_BATCH_FORMAT = 2
_TRANSACTIONAL, _CONTROL = 0x10, 0x20
_NULL = b"\1"
"""A length of -1."""
_RECORD_HEAD_BYTES = 21
"""At most, up to the end of its offset delta."""
_MALFORMED = (ValueError, IndexError, OverflowError, struct.error, CorruptRecordException)


class DamagedBatch(Exception):
    """The next batch is not as it was written."""

    def __init__(self, next_offset: int, size: int) -> None:
        self.next_offset = next_offset
        """Where to go on without it."""
        self.size = size


@dataclass(slots=True)
class FetchedBatches:
    """What a fetch gave of one partition. The last batch may be cut short."""

    partition: TopicPartition
    position: int
    """The offset that is wanted next. The first batch may begin before it."""
    data: memoryview
    high_watermark: int
    aborted: list[tuple[int, int]]
    """The first offset and the producer of each aborted transaction, latest first."""
    is_first: bool
    """It came first in its reply, where a broker cuts no batch short."""
    _aborting: set[int] = field(default_factory=set)
    """The producers whose transaction at this offset is aborted."""

    @property
    def first_size(self) -> int:
        return int.from_bytes(self.data[8 : FRAME.size])

    def entries(self, max_size: int) -> Iterator[Entry]:
        """The committed records, each unpacked only if it is within `max_size`. Raises DamagedBatch."""
        data, at, expected = self.data, 0, 0
        topic, number = self.partition
        while at + _PREFIX.size <= len(data):
            base, size, _, version, checksum = _PREFIX.unpack_from(data, at)
            start, at = at, at + FRAME.size + (size if size > 0 else 0)
            if at > len(data) and not (self.is_first and start == 0):
                return
            try:
                if version != _BATCH_FORMAT:
                    yield from read_message(data[start:at], self.partition, self.position, max_size)
                    expected = base + 1
                elif size < _RECORDS_AT - FRAME.size or crc32c(data[start + _PREFIX.size : at]) != checksum:
                    raise ValueError("its checksum differs")
                else:
                    batch = DefaultRecordBatch(data[start:at])
                    count, shift = batch.next_offset - base, 0
                    if base != expected:
                        shift = self._in_place(base, count, expected, at) - base
                    expected, records = base + shift + count, batch
                    if batch.attributes & (_TRANSACTIONAL | _CONTROL) and self._is_withheld(batch, expected):
                        records = ()
                    elif batch.attributes & CODEC:
                        records = _unpack(data[start:at], self.position - shift, max_size)
                    for record in records:
                        if record is None:
                            yield None
                        elif type(record) is int:
                            yield Unreadable(topic, number, record + shift, "too_large")
                        elif (offset := record.offset + shift) >= self.position:
                            time, value = record.timestamp or -1, record.value or b""
                            yield ConsumerRecord(topic, number, offset, time, record.key, value)
            except _MALFORMED:
                # A broker that goes by a damaged header may send it again after it was passed over.
                if (expected := self._offset_at(at) or 0) > self.position or not expected:
                    raise DamagedBatch(expected or self._guess_end(start), len(data[start:at])) from None
            if expected > self.position:
                self.position = expected
            yield self.position

    def _is_withheld(self, batch: DefaultRecordBatch, end: int) -> bool:
        """Whether it is a transaction's marker, or part of an aborted transaction."""
        while self.aborted and self.aborted[-1][0] < end:
            self._aborting.add(self.aborted.pop()[1])
        if batch.is_control_batch:
            self._aborting.discard(batch.producer_id)
            return True
        return batch.producer_id in self._aborting

    def _in_place(self, offset: int, count: int, earliest: int, next_at: int) -> int:
        """No checksum covers a batch's offset, and a damaged one would hide the records around it."""
        if offset > self.position:
            latest = (self._offset_at(next_at) or self.high_watermark) - count
            return max(min(offset, latest), self.position)
        return max(offset, earliest)

    def _offset_at(self, at: int) -> int | None:
        """Of the batch that begins there, if one seems to."""
        if not 0 < at <= len(self.data) - _PREFIX.size:
            return None
        offset, _, _, version, _ = _PREFIX.unpack_from(self.data, at)
        return offset if version == _BATCH_FORMAT and 0 < offset <= self.high_watermark else None

    def _guess_end(self, at: int) -> int:
        """A header gives the number of its offsets twice, and the lower one passes over no other batch."""
        offset, _, _, version, _ = _PREFIX.unpack_from(self.data, at)
        count = 1
        if version >= _BATCH_FORMAT and at + _RECORDS_AT <= len(self.data):
            _, last_delta, *_, records = _HEADER.unpack_from(self.data, at + _PREFIX.size)
            count = min([number for number in (last_delta + 1, records) if number > 0], default=1)
        return max(self.position + 1, min(offset + count, self.high_watermark))


def _unpack(batch: memoryview, position: int, max_size: int) -> Iterator[DefaultRecord | int | None]:
    """The records of a compressed batch, and the offset of each that is too large. None is as in Entry."""
    base, _ = FRAME.unpack_from(batch)
    attributes, *fields, left = _HEADER.unpack_from(batch, _PREFIX.size)
    data, chunks = batch[:0], unpacked(attributes & CODEC, batch[_RECORDS_AT:])
    while left > 0:
        data = at_least(_RECORD_HEAD_BYTES, data, chunks)
        size, start = _varint(data, 0)
        offset = base + _varint(data, _varint(data, start + 1)[1])[0]  # After its attributes and time.
        if size > max_size or offset < position:
            if offset >= position:
                yield offset
            if left := left - 1:
                data = yield from without(start + max(size, 0), data, chunks)
            continue
        data = at_least(start + size, data, chunks)
        count, end = _whole_records(data, left)
        header = _HEADER.pack(attributes & ~CODEC, *fields, count)
        records = DefaultRecordBatch(b"".join([batch[: _PREFIX.size], header, data[:end]]))
        data, left = data[end:], left - count
        yield from records


def _whole_records(data: memoryview, most: int) -> tuple[int, int]:
    """How many the data begins with, and where they end."""
    count = end = 0
    with suppress(IndexError):
        while count < most:
            size, start = _varint(data, end)
            if not start < start + size <= len(data):
                break
            count, end = count + 1, start + size
    if not count:
        raise ValueError("a record ends early")
    return count, end


def encode_record(value: bytes, key: bytes | None, headers: Sequence[tuple[str, bytes]]) -> list[bytes]:
    """The parts of a record that do not depend on its batch."""
    parts = [_NULL] if key is None else [_encode_varint(len(key)), key]
    parts += _encode_varint(len(value)), value, _encode_varint(len(headers))
    for name, content in headers:
        parts += _encode_varint(len(encoded := name.encode())), encoded, _encode_varint(len(content)), content
    return parts


def encode_batch(records: Sequence[list[bytes]], time: int, codec: Codec | None) -> bytes:
    """Of records from `encode_record`, outside any transaction."""
    parts: list[bytes] = []
    for number, record in enumerate(records):
        head = b"\0\0" + _encode_varint(number)  # No attributes, and the batch's own time.
        parts += _encode_varint(len(head) + sum(map(len, record))), head, *record
    body = codec.pack(b"".join(parts)) if codec else b"".join(parts)
    header = _HEADER.pack(
        codec.number if codec else 0, len(records) - 1, time, time, -1, -1, -1, len(records)
    )
    checksum = extend(crc32c(header), body)
    prefix = _PREFIX.pack(0, _RECORDS_AT - FRAME.size + len(body), -1, _BATCH_FORMAT, checksum)
    return b"".join([prefix, header, body])


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    """A zigzag number, and where it ends."""
    byte = data[at]
    number, shift = byte & 0x7F, 7
    while byte > 0x7F:
        if shift > 63:
            raise ValueError("a number has no end")
        at += 1
        byte = data[at]
        number |= (byte & 0x7F) << shift
        shift += 7
    return (number >> 1) ^ -(number & 1), at + 1


def _encode_varint(number: int) -> bytes:
    """Of one that is not negative."""
    number, encoded = number << 1, b""
    while number > 0x7F:
        encoded += (number & 0x7F | 0x80).to_bytes()
        number >>= 7
    return encoded + number.to_bytes()
