"""OTLP's attributes on the wire."""

from spanscore.spans.encoding import Field, pack_double, varint

_KEY, _VALUE, _STRING = Field(1), Field(2), Field(1)


class TextAttribute(Field):
    """A KeyValue with a fixed key, in field `number` of its message, whose payload is UTF-8 text."""

    def __init__(self, number: int, key: str) -> None:
        super().__init__(number)
        self._key = _KEY(key.encode())

    def _prefix(self, length: int) -> bytes:
        string = _STRING[length]
        inner = self._key + _VALUE[len(string) + length] + string
        return super()._prefix(len(inner) + length) + inner


def text_attribute(number: int, key: str, text: str) -> bytes:
    return _attribute(number, key, _STRING(text.encode()))


def double_attribute(number: int, key: str, value: float) -> bytes:
    return _attribute(number, key, b"\x21" + pack_double(value))


def double_attribute_prefix(number: int, key: str) -> bytes:
    """What goes before `pack_double(value)`."""
    return double_attribute(number, key, 0)[:-8]


def int_attribute(number: int, key: str, value: int) -> bytes:
    return _attribute(number, key, b"\x18" + varint(value))


def true_attribute(number: int, key: str) -> bytes:
    return _attribute(number, key, b"\x10\x01")


def _attribute(number: int, key: str, value: bytes) -> bytes:
    return Field(number)(_KEY(key.encode()) + _VALUE(value))
