"""The memory that the daemon shares with one worker. What a worker wrote here outlives its death."""

import marshal
import mmap
import os
import tempfile
from typing import Any

import msgspec

from spanscore_sandbox.jail import linux
from spanscore_sandbox.protocol import MAX_OUTCOME_BYTES

MAX_CALLS = 2048
MAX_REQUEST_BYTES = 32 * 2**20
MAX_PRINTED_BYTES = 64 * 1024
REPLY_FULL = 2**20
"""A worker ends its batch once the reply is this long, so that there is always room for one more outcome."""

REPLY_END, CUT_SHORT, _PRINTED_END, _REQUEST_END, _MARSHALLED = range(5)
"""The header's fields. The daemon sets CUT_SHORT to have the worker start no further call of a batch."""

_HEADER = REPLY_FULL + MAX_OUTCOME_BYTES
_SECONDS = _HEADER + 5 * 8
_PRINTED = _SECONDS + MAX_CALLS * 8
_REQUEST = _PRINTED + MAX_PRINTED_BYTES
_SIZE = _REQUEST + MAX_REQUEST_BYTES

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder().decode


class RequestTooLarge(Exception):
    """The request does not fit: send less."""


def new_memory() -> int:
    """A descriptor for a mailbox. Only the pages that are touched take up memory."""
    if (descriptor := linux.sealed_memory("spanscore-mailbox", _SIZE)) is not None:
        return descriptor
    with tempfile.TemporaryFile() as file:
        file.truncate(_SIZE)
        return os.dup(file.fileno())


class Mailbox:
    """The reply comes first, so that a worker appends to it with `memory.write`."""

    def __init__(self, descriptor: int) -> None:
        self.memory = mmap.mmap(descriptor, _SIZE)
        self._bytes = memoryview(self.memory)
        self.header = self._bytes[_HEADER:_SECONDS].cast("Q")
        self.seconds = self._bytes[_SECONDS:_PRINTED].cast("d")

    def put_request(self, request: bytes, *, marshalled: bool = False) -> None:
        if len(request) > MAX_REQUEST_BYTES:
            raise RequestTooLarge
        self._bytes[_REQUEST : _REQUEST + len(request)] = request
        header = self.header
        header[REPLY_END] = header[CUT_SHORT] = header[_PRINTED_END] = 0
        header[_REQUEST_END] = len(request)
        header[_MARSHALLED] = marshalled

    def put_value(self, value: list[Any]) -> int:
        """Returns the request's size."""
        try:
            request, marshalled = _encode(value), False
        except (OverflowError, UnicodeError, RecursionError):
            request, marshalled = _marshal(value), True
        self.put_request(request, marshalled=marshalled)
        return len(request)

    def request(self) -> memoryview:
        return self._bytes[_REQUEST : _REQUEST + self.header[_REQUEST_END]]

    def value(self) -> Any:
        return (marshal.loads if self.header[_MARSHALLED] else _decode)(self.request())

    def put_reply(self, reply: bytes) -> None:
        self._bytes[: len(reply)] = reply
        self.header[REPLY_END] = len(reply)

    def reply(self) -> bytes:
        return self.memory[: min(self.header[REPLY_END], _HEADER)]

    def print(self, text: str) -> None:
        start = self.header[_PRINTED_END]
        room = MAX_PRINTED_BYTES - start
        data = text[:room].encode(errors="replace")[:room]
        self._bytes[_PRINTED + start : _PRINTED + start + len(data)] = data
        self.header[_PRINTED_END] = start + len(data)

    def printed(self) -> str:
        size = min(self.header[_PRINTED_END], MAX_PRINTED_BYTES)
        text = self.memory[_PRINTED : _PRINTED + size].decode(errors="replace")
        return f"{text}\n[more was printed]\n" if size == MAX_PRINTED_BYTES else text


def _marshal(value: list[Any]) -> bytes:
    """For the huge integers and lone surrogates that JSON can hold and msgpack cannot."""
    try:
        return marshal.dumps(value, 2)  # Later versions would let two calls share one list.
    except ValueError:
        raise RequestTooLarge from None
