"""The envelope of every record in an internal topic: one byte for its version, and then MessagePack."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import msgspec
from aiokafka import ConsumerRecord

from spanscore.util.errors import Failed
from spanscore.windows.items import source_name

_T = TypeVar("_T")
_decoder_of: Callable[[Any], Any] = cache(msgspec.msgpack.Decoder)


@dataclass(frozen=True)
class Format:
    version: int

    def encode(self, content: msgspec.Struct) -> bytes:
        return bytes([self.version]) + msgspec.msgpack.encode(content)

    def decode(self, record: ConsumerRecord, kind: type[_T]) -> _T:
        """Passing over a record would lose work or forget spending, so one that cannot be read stops us."""
        found = record.value[0] if record.value else None
        try:
            if found == self.version:
                content: _T = _decoder_of(kind).decode(memoryview(record.value)[1:])
                return content
        except (msgspec.DecodeError, UnicodeDecodeError):
            found = None
        place = source_name(record.topic, record.partition)
        raise self.unknown(f"the record at offset {record.offset} of {place}", found)

    def unknown(self, place: str, found: int | None) -> Failed:
        problem = "is in no known format" if found is None else f"has format {found}"
        return Failed(
            f"{place} {problem}, and this version of spanscore reads format {self.version}; "
            "run the version that wrote it, or start afresh under another kafka.group"
        )
