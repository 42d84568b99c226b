"""How records and checkpoints are written. Each carries the format's number, and no other is guessed at."""

from typing import TypeVar

import msgspec
from aiokafka import TopicPartition

from spanscore.kafka.formats import Format
from spanscore.windows.items import source_name

FORMAT = Format(1)

_T = TypeVar("_T")


class Flush(msgspec.Struct, array_like=True, tag="flush"):
    """A drain's last record. Being in the log, it closes the same windows in every replay."""


class Versioned(msgspec.Struct, kw_only=True):
    """A checkpoint's metadata."""

    format: int = FORMAT.version


def encode_metadata(content: Versioned) -> str:
    return msgspec.json.encode(content).decode()


def decode_metadata(metadata: str, kind: type[_T], partition: TopicPartition) -> _T:
    found = None
    try:
        if (number := msgspec.json.decode(metadata, type=Versioned).format) == FORMAT.version:
            return msgspec.json.decode(metadata, type=kind)
        found = number
    except msgspec.DecodeError:
        pass
    raise FORMAT.unknown(f"the checkpoint of {source_name(*partition)}", found)
