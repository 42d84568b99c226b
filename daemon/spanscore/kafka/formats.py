"""How internal topics' records and checkpoints state their format. An unknown one is never guessed at."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from spanscore.util.errors import Failed

if TYPE_CHECKING:  # Commands that read files do without the Kafka client, which is slow to import.
    from aiokafka import TopicPartition

    from spanscore.kafka.stage import ConsumerRecord

_T = TypeVar("_T")
_decoder_of: Callable[[Any], Any] = cache(msgspec.msgpack.Decoder)


class _Versioned(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Format:
    """A record is one byte for the version, and then MessagePack. A checkpoint's metadata is JSON,
    with the version under `format`.
    """

    version: int

    def encode(self, content: msgspec.Struct) -> bytes:
        return bytes([self.version]) + msgspec.msgpack.encode(content)

    def decode(self, record: "ConsumerRecord", kind: type[_T]) -> _T:
        """Passing over a record would lose work or forget spending, so one that cannot be read stops us."""
        found = record.value[0] if record.value else None
        try:
            if found == self.version:
                content: _T = _decoder_of(kind).decode(memoryview(record.value)[1:])
                return content
        except (msgspec.DecodeError, UnicodeDecodeError):
            found = None
        raise self._unknown(
            f"the record at offset {record.offset} of {record.topic}[{record.partition}]", found
        )

    def encode_metadata(self, content: msgspec.Struct) -> str:
        return msgspec.json.encode(content).decode()

    def decode_metadata(self, metadata: str, kind: type[_T], partition: "TopicPartition") -> _T:
        found = None
        with suppress(msgspec.DecodeError):
            if (version := msgspec.json.decode(metadata, type=_Versioned).format) == self.version:
                return msgspec.json.decode(metadata, type=kind)
            found = version
        raise self._unknown(f"the checkpoint of {partition.topic}[{partition.partition}]", found)

    def _unknown(self, what: str, found: int | None) -> Failed:
        problem = "is in no known format" if found is None else f"has format {found}"
        return Failed(
            f"{what} {problem}, and this version of spanscore reads format {self.version}; "
            "run the version that wrote it, or start afresh under another kafka.group"
        )
