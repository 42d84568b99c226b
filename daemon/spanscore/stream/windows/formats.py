"""How records and checkpoints are written. Each carries the format's number, and no other is guessed at."""

from typing import Any, TypeVar

import msgspec
from aiokafka import ConsumerRecord, TopicPartition

from spanscore.errors import Failed
from spanscore.windows.items import source_name

FORMAT = 1

_T = TypeVar("_T")
_PREFIX = bytes([FORMAT])


class Flush(msgspec.Struct, array_like=True, tag="flush"):
    """A drain's last record. Being in the log, it closes the same windows in every replay."""


class Versioned(msgspec.Struct, kw_only=True):
    """A checkpoint's metadata."""

    format: int = FORMAT


def encode_record(content: msgspec.Struct) -> bytes:
    return _PREFIX + msgspec.msgpack.encode(content)


def decode_record(record: ConsumerRecord, decoder: "msgspec.msgpack.Decoder[Any]") -> Any:
    value = record.value or b""
    try:
        if value.startswith(_PREFIX):
            return decoder.decode(memoryview(value)[1:])
    except (msgspec.DecodeError, UnicodeDecodeError):
        value = b""
    place = f"the record at offset {record.offset} of {source_name(record.topic, record.partition)}"
    raise _unknown(place, value[0] if value else None)


def encode_metadata(content: Versioned) -> str:
    return msgspec.json.encode(content).decode()


def decode_metadata(metadata: str, kind: type[_T], partition: TopicPartition) -> _T:
    found = None
    try:
        if (number := msgspec.json.decode(metadata, type=Versioned).format) == FORMAT:
            return msgspec.json.decode(metadata, type=kind)
        found = number
    except msgspec.DecodeError:
        pass
    raise _unknown(f"the checkpoint of {source_name(*partition)}", found)


def _unknown(place: str, found: int | None) -> Failed:
    problem = "is in no known format" if found is None else f"has format {found}"
    return Failed(
        f"{place} {problem}, and this version of spanscore reads format {FORMAT}; "
        "run the version that wrote it, or start afresh under another kafka.group"
    )
