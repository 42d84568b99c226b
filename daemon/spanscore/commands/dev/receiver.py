"""An OTLP/HTTP receiver for the apps on this machine."""

import asyncio
import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import structlog
from aiohttp import web
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from spanscore.commands.dev.feed import Busy, Feed
from spanscore.observe.server import LOOPBACK_NAMES, host_name
from spanscore.spans import wire
from spanscore.spans.logs import content_records
from spanscore.spans.otlp import BadPayload, SpanGroup, shallow_decode
from spanscore.util.waiting import Throttle

MAX_REQUEST_BYTES = 32 * 2**20

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_HOSTS = LOOPBACK_NAMES | {"host.docker.internal", "host.containers.internal"}
_SIGNALS = {"/v1/traces": "spans", "/v1/logs": "logs", "/v1/metrics": None}
_TOO_LARGE = f"a request holds at most {MAX_REQUEST_BYTES >> 20} MB, once decompressed; send smaller batches"
_RECORD_BYTES = 2**20
_FRAMING_BYTES = 32
_READERS = 4
_READ_SECONDS = 30

log = structlog.get_logger()


class _Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass
class Packed:
    records: list[bytes] = field(default_factory=list)
    too_large: int = 0
    """Spans that no record can hold."""


class Receiver:
    def __init__(self, feed: Feed, max_record_size: int) -> None:
        self._feed = feed
        self._max_record_size = max_record_size
        self._readers = asyncio.Semaphore(_READERS)
        self._complaints = Throttle(per_second=0.2, burst=10)

    def app(self) -> web.Application:
        app = web.Application(handler_args={"auto_decompress": False})
        app.router.add_route("*", "/{path:.*}", self._handle)
        return app

    async def _handle(self, request: web.Request) -> web.Response:
        try:
            _check(request)
            # An SDK sends its metrics to the same endpoint, and would complain of a refusal.
            signal = _SIGNALS[request.path]
            too_large = await self._take(request, signal) if signal else 0
        except _Refused as refusal:
            self._complain("refused a request", status=refusal.status, reason=str(refusal))
            return _respond(request, Status(message=str(refusal)), refusal.status)
        response = ExportTraceServiceResponse()
        if too_large:
            reason = f"a span holds at most {self._max_record_size >> 20} MB"
            self._complain("refused spans", spans=too_large, reason=reason)
            response.partial_success.rejected_spans = too_large
            response.partial_success.error_message = reason
        return _respond(request, response, 200)

    async def _take(self, request: web.Request, signal: str) -> int:
        """Returns how many spans or log records were too large."""
        async with self._readers:
            encoding = request.headers.get("Content-Encoding", "").lower()
            packed = await asyncio.to_thread(self._unpack, await _read(request), encoding, signal)
        try:
            if packed.records:
                await self._feed.put(signal, packed.records)
        except Busy:
            raise _Refused(503, "spans come faster than they are scored, or dev is stopping") from None
        return packed.too_large

    def _unpack(self, body: bytes, encoding: str, signal: str) -> Packed:
        payload = _inflate(body, encoding)
        try:
            groups = _logs_with_content(payload) if signal == "logs" else shallow_decode(payload)
            return _pack(groups, self._max_record_size)
        except BadPayload as error:
            if error.reason == "empty" or payload.strip() == b"{}":  # OTLP calls an empty request a success.
                return Packed()
            raise _Refused(400, f"the body cannot be read: {error}") from None

    def _complain(self, event: str, **details: object) -> None:
        if self._complaints.allows():
            log.warning(event, **details)


def _check(request: web.Request) -> None:
    if "Origin" in request.headers:  # Browsers add it to every POST.
        raise _Refused(403, "a web page may not send spans here")
    if host_name(request) not in _HOSTS:
        raise _Refused(403, "address the request to localhost or 127.0.0.1")
    if request.path not in _SIGNALS:
        raise _Refused(404, "send spans to /v1/traces, with the protocol http/protobuf or http/json")
    if request.method != "POST":
        raise _Refused(405, "send spans with POST")
    if request.content_type not in (_PROTOBUF, _JSON):
        raise _Refused(415, f"set Content-Type to {_PROTOBUF} or {_JSON}")
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise _Refused(413, _TOO_LARGE)


async def _read(request: web.Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(_READ_SECONDS):
            async for chunk in request.content.iter_any():  # `request.read` would keep a copy while we wait.
                body += chunk
                if len(body) > MAX_REQUEST_BYTES:
                    raise _Refused(413, _TOO_LARGE)
    except (TimeoutError, ConnectionError, web.RequestPayloadError):
        raise _Refused(400, "the body did not arrive whole") from None
    return bytes(body)


def _inflate(body: bytes, encoding: str) -> bytes:
    whole = True
    try:
        if encoding == "gzip":
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_REQUEST_BYTES + 1)
        elif encoding == "deflate":
            stream = zlib.decompressobj()
            body, whole = stream.decompress(body, MAX_REQUEST_BYTES + 1), stream.eof
        elif encoding not in ("", "identity"):
            raise _Refused(415, "compress with gzip or deflate, or not at all")
    except (OSError, EOFError, zlib.error):
        body, whole = b"", False
    if len(body) > MAX_REQUEST_BYTES:
        raise _Refused(413, _TOO_LARGE)
    if not whole:
        raise _Refused(400, f"the body is not valid {encoding}")
    return body


def _respond(request: web.Request, message: Message, status: int) -> web.Response:
    headers = {503: {"Retry-After": "1"}, 405: {"Allow": "POST"}}.get(status)
    if request.content_type == _PROTOBUF:
        body, kind = message.SerializeToString(), _PROTOBUF
    else:
        body, kind = MessageToJson(message, indent=None).encode(), _JSON
    return web.Response(body=body, status=status, content_type=kind, headers=headers)


def _logs_with_content(payload: bytes) -> list[SpanGroup]:
    """Requests of logs and of spans number their fields alike, so both are packed, and answered, alike."""
    return [SpanGroup([record for *_, record in content_records(payload, lambda _: True)], b"")]


def _pack(groups: Iterable[SpanGroup], max_record_size: int) -> Packed:
    """Cuts a request into Kafka records."""
    packed = Packed()
    for group in groups:
        if group.own:  # A sink that waited for room here would hold up the commits that make room.
            continue
        room = max_record_size - len(group.encoded_resource) - _FRAMING_BYTES
        fitting = [span for span in group.spans if len(span) <= room]
        packed.too_large += len(group.spans) - len(fitting)
        for spans in _runs(fitting, min(room, _RECORD_BYTES)):
            part = {"resource": group.encoded_resource, "scope_spans": [{"spans": spans}]}
            packed.records.append(wire.Request(resource_spans=[part]).SerializeToString())
    # Requests that are joined end to end read as one.
    packed.records = [b"".join(run) for run in _runs(packed.records, _RECORD_BYTES)]
    return packed


def _runs(items: Iterable[bytes], limit: int) -> Iterator[list[bytes]]:
    """Groups neighbours up to the limit in bytes. An item over the limit is a group of its own."""
    run: list[bytes] = []
    size = 0
    for item in items:
        if run and size + len(item) > limit:
            yield run
            run, size = [], 0
        run.append(item)
        size += len(item) + _FRAMING_BYTES
    if run:
        yield run
