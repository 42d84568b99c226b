"""Reads the requests in an OTLP file, one at a time. The content tells the form, never the file's name."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import NamedTuple, TypeAlias, TypeVar, cast

from spanscore.sources import downloads
from spanscore.spans import otlp_json
from spanscore.spans.errors import BadPayload
from spanscore.spans.otlp import (
    GZIP_START,
    ZSTD_START,
    SpanGroup,
    encoded_log_records,
    is_json,
    shallow_decode,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_REQUEST_BYTES = 128 * 2**20

_HEAD_BYTES = 4096
_LENGTH_PREFIXED = re.compile(rb"(?:[\x00-\x08]...[\n{(]|\x00{4})", re.DOTALL)
_OTHER_SIGNAL = re.compile(rb'\W*resource(?:Metrics|Profiles)"')
_LOGS_KEY = re.compile(rb'\W*resourceLogs"')
_OTLP_KEY = re.compile(rb'\W*resource(?:Spans|_spans|Logs|Metrics)"')
_DAMAGED = (gzip.BadGzipFile, zlib.error, zstd.ZstdError)

_Bytes = TypeVar("_Bytes", bytes, bytearray)
_Path: TypeAlias = str | PathLike[str]
_Placed: TypeAlias = Iterator[tuple[str, bytes]]
"""Payloads, each with its place in the file."""


class OtlpRequest(NamedTuple):
    payload: bytes
    """In OTLP, whatever form the file has it in."""
    groups: list[SpanGroup] | None
    """Its spans. None for a request of logs."""


def read_requests(path: _Path) -> Iterator[OtlpRequest]:
    """Each request that holds spans or logs. Raises BadPayload if the file is bad or has neither."""
    nothing: BadPayload | None = BadPayload("empty", "the file holds no spans")
    with opened(path) as stream:
        for place, payload in _split(stream):
            try:
                request = _request(payload)
            except BadPayload as bad:
                error = BadPayload(bad.reason, f"{place}{bad}")
                # One Collector file may hold every signal, and skipping the others loses no span.
                if bad.reason != "empty" and not _OTHER_SIGNAL.match(payload):
                    raise error from None
                nothing = nothing and error
            else:
                nothing = None
                yield request
    if nothing:
        raise nothing


def holds_logs(path: _Path) -> bool:
    """Reads the file through, since it may hold both signals."""
    with opened(path) as stream:
        return any(_is_logs(payload) for _, payload in _split(stream))


def looks_like_otlp(path: _Path) -> bool:
    """Whether the file is meant to hold spans or logs rather than a dataset. Reading it may still fail."""
    try:
        with opened(path) as stream:
            head = stream.read1(downloads.HEAD_BYTES)
        if not is_json(head):
            return bool(_LENGTH_PREFIXED.match(head)) or (
                head.startswith(b"\n") and b"\x12" in head[:_HEAD_BYTES]
            )
        if _OTLP_KEY.match(head) or downloads.is_convertible(head) or downloads.refusal_of(head):
            return True
        return b'"resourceSpans"' in head and any(read_requests(path))
    except BadPayload:
        return False


@contextmanager
def opened(path: _Path) -> Iterator[io.BufferedReader]:
    """The file's content, which may be compressed with gzip or zstd. Raises BadPayload if that is damaged."""
    with open(path, "rb") as file:
        head = file.peek(_HEAD_BYTES)
        unpack = (
            gzip.open if head.startswith(GZIP_START) else zstd.open if head.startswith(ZSTD_START) else None
        )
        try:
            yield file if unpack is None else cast(io.BufferedReader, unpack(file))
        except EOFError:
            raise BadPayload("cut_short", f"byte {file.tell()}: the compressed data ends early") from None
        except _DAMAGED:
            raise BadPayload(
                "not_otlp", f"before byte {file.tell()}: the compressed data is damaged"
            ) from None


def _is_logs(payload: bytes) -> bool:
    if is_json(payload):
        return bool(_LOGS_KEY.match(payload))
    try:
        return bool(encoded_log_records(payload))
    except BadPayload:
        return False


def _request(payload: bytes) -> OtlpRequest:
    if is_json(payload) and not _OTLP_KEY.match(payload):
        if downloads.is_convertible(payload):
            payload = downloads.as_otlp(payload)
        elif refusal := downloads.refusal_of(payload):
            raise refusal
    try:
        return OtlpRequest(payload, shallow_decode(payload))
    except BadPayload:
        if not _is_logs(payload):
            raise
    if is_json(payload):
        otlp_json.read_logs_request(payload)  # Raises here, where its place is known.
    return OtlpRequest(payload, None)


def _split(stream: io.BufferedReader) -> _Placed:
    head = stream.peek(_HEAD_BYTES)
    if is_json(head):
        return _json_documents(stream)
    if _LENGTH_PREFIXED.match(head):
        return _length_prefixed(stream)
    return iter([("", _within_limit("", stream.read(MAX_REQUEST_BYTES + 1)))])


def _json_documents(stream: io.BufferedReader) -> _Placed:
    """A document may take one line or many. It ends at a `}` that no comma or closing bracket follows."""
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
        if payload.startswith(ZSTD_START):
            payload = _within_limit(place, zstd.open(io.BytesIO(payload)).read(MAX_REQUEST_BYTES + 1))
        yield place, payload
        position += 4 + size


def _within_limit(place: str, payload: _Bytes) -> _Bytes:
    if len(payload) > MAX_REQUEST_BYTES:
        raise _too_large(place)
    return payload


def _too_large(place: str) -> BadPayload:
    return BadPayload("too_large", f"{place}the request is over the limit of {MAX_REQUEST_BYTES >> 20} MB")
