"""Writes protobuf's wire format. Joining ready bytes beats building messages."""

from struct import Struct

pack_fixed64 = Struct("<Q").pack
pack_double = Struct("<d").pack

_REMEMBERED_BELOW = 4096


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


class Field(dict[int, bytes]):
    """A length-delimited field. Indexing by a payload's length gives what goes before that payload."""

    def __init__(self, number: int) -> None:
        self._tag = varint(number << 3 | 2)

    def __call__(self, payload: bytes) -> bytes:
        return self[len(payload)] + payload

    def __missing__(self, length: int) -> bytes:
        prefix = self._prefix(length)
        if length < _REMEMBERED_BELOW:
            self[length] = prefix
        return prefix

    def _prefix(self, length: int) -> bytes:
        return self._tag + varint(length)
