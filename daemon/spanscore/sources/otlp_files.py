"""Reads the requests in an OTLP file, one at a time. The content tells the form, never the file's name."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TypeAlias, TypeVar, cast

from spanscore.spans import otlp_json
from spanscore.spans.errors import BadPayload
from spanscore.spans.otlp import JSON_START, shallow_decode

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_REQUEST_BYTES = 128 * 2**20

_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
_HEAD_BYTES = 4096
_LENGTH_PREFIXED = re.compile(rb"(?:[\x00-\x08]...[\n{(]|\x00{4})", re.DOTALL)
_OTHER_SIGNAL = re.compile(rb'\W*resource(?:Logs|Metrics|Profiles)"')
_OTLP_KEY = re.compile(rb'\W*resource(?:Spans|_spans|Logs|Metrics)"')
_DAMAGED = (gzip.BadGzipFile, zlib.error, zstd.ZstdError)

_Bytes = TypeVar("_Bytes", bytes, bytearray)
_Path: TypeAlias = str | PathLike[str]
_Placed: TypeAlias = Iterator[tuple[str, bytes]]
"""Payloads, each with its place in the file."""


def read_payloads(path: _Path) -> Iterator[bytes]:
    """Each request that holds spans. Raises BadPayload if the file is bad or has no spans."""
    spanless: BadPayload | None = BadPayload("empty", "the file holds no spans")
    with _opened(path) as stream:
        for place, payload in _split(stream):
            try:
                _check(payload)
            except BadPayload as bad:
                error = BadPayload(bad.reason, f"{place}{bad}")
                # One Collector file may hold every signal, and passing over the others loses no span.
                if bad.reason != "empty" and not _OTHER_SIGNAL.match(payload):
                    raise error from None
                spanless = spanless and error
            else:
                spanless = None
                yield payload
    if spanless:
        raise spanless


def looks_like_otlp(path: _Path) -> bool:
    """Whether the file is meant to hold OTLP rather than a dataset. It may still prove to be damaged."""
    try:
        with _opened(path) as stream:
            head = stream.peek(_HEAD_BYTES)
            if not _is_json(head):
                return bool(_LENGTH_PREFIXED.match(head)) or (head.startswith(b"\n") and b"\x12" in head)
            if _OTLP_KEY.match(head):
                return True
        return b'"resourceSpans"' in head and any(read_payloads(path))
    except BadPayload:
        return False


@contextmanager
def _opened(path: _Path) -> Iterator[io.BufferedReader]:
    with open(path, "rb") as file:
        head = file.peek(_HEAD_BYTES)
        unpack = gzip.open if head.startswith(_GZIP) else zstd.open if head.startswith(_ZSTD) else None
        try:
            yield file if unpack is None else cast(io.BufferedReader, unpack(file))
        except EOFError:
            raise BadPayload("cut_short", f"byte {file.tell()}: the compressed data ends early") from None
        except _DAMAGED:
            raise BadPayload(
                "not_otlp", f"before byte {file.tell()}: the compressed data is damaged"
            ) from None


def _is_json(head: bytes) -> bool:
    # Protobuf can start like JSON, but soon has the tag 0x12, which JSON cannot hold.
    return bool(JSON_START.match(head)) and b"\x12" not in head[:256]


def _check(payload: bytes) -> None:
    if _is_json(payload):
        otlp_json.read_request(payload)  # Unlike `shallow_decode`, it converts no span.
    else:
        shallow_decode(payload)


def _split(stream: io.BufferedReader) -> _Placed:
    head = stream.peek(_HEAD_BYTES)
    if _is_json(head):
        return _json_documents(stream)
    if _LENGTH_PREFIXED.match(head):
        return _length_prefixed(stream)
    return iter([("", _within_limit("", stream.read(MAX_REQUEST_BYTES + 1)))])


def _json_documents(stream: io.BufferedReader) -> _Placed:
    """One to a line, or spread over many. Inside a document, no `{` ever follows a `}`."""
    document, place, closed = bytearray(), "", False
    for number, line in enumerate(iter(lambda: stream.readline(MAX_REQUEST_BYTES + 1), b""), start=1):
        content = line.strip()
        if closed and content and not content.startswith((b",", b"]", b"}")):
            yield place, bytes(document)
            document.clear()
        if content:
            closed = content.endswith(b"}")
        if not document:
            place = f"line {number}: "
        if document or content:
            document += line
            _within_limit(place, document)
    yield place, bytes(document)


def _length_prefixed(stream: io.BufferedReader) -> _Placed:
    """The Collector's file exporter: four bytes of length, then a request, perhaps compressed by itself."""
    position = 0
    while prefix := stream.read(4):
        place, size = f"byte {position}: ", int.from_bytes(prefix)
        if size > MAX_REQUEST_BYTES:
            raise _too_large(place)
        payload = stream.read(size)
        if len(prefix) < 4 or len(payload) < size:
            raise BadPayload("cut_short", f"{place}the file ends inside this request")
        if payload.startswith(_ZSTD):
            payload = _within_limit(place, zstd.open(io.BytesIO(payload)).read(MAX_REQUEST_BYTES + 1))
        yield place, payload
        position += 4 + size


def _within_limit(place: str, payload: _Bytes) -> _Bytes:
    if len(payload) > MAX_REQUEST_BYTES:
        raise _too_large(place)
    return payload


def _too_large(place: str) -> BadPayload:
    return BadPayload("too_large", f"{place}the request is over the limit of {MAX_REQUEST_BYTES >> 20} MB")
