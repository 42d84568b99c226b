"""A real OTLP receiver on loopback, over HTTP and gRPC, whose answers a test can script.

    with OtlpServer() as server:
        server.script(Reply(503), Reply(429, headers={"Retry-After": "1"}))  # Then `server.default`.
        ...  # Send to server.http_url or server.grpc_url.
        wait_until(lambda: len(server.spans) == 10)

Its HTTP side answers every path, so it can stand in for other APIs too.
"""

import asyncio
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

import grpc
from aiohttp import web
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

_GRPC_SERVICES = {
    "opentelemetry.proto.collector.trace.v1.TraceService": "/v1/traces",
    "opentelemetry.proto.collector.logs.v1.LogsService": "/v1/logs",
}
_GRPC_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.UNIMPLEMENTED,
    429: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
}


@dataclass(frozen=True)
class Reply:
    """Over gRPC the status becomes the nearest code, the headers trailers, and an error's body its text."""

    status: int = 200
    body: bytes = b""
    content_type: str = "application/x-protobuf"
    headers: dict = field(default_factory=dict)
    held_until: threading.Event | None = None


@dataclass
class Request:
    path: str
    headers: dict
    body: bytes
    """Decompressed."""
    received_at: float = field(default_factory=time.monotonic)
    accepted: bool = False

    @property
    def spans(self):
        return spans_of(self.body) if self.path.endswith("/v1/traces") else []


def spans_of(body):
    request = ExportTraceServiceRequest.FromString(body)
    return [span for group in request.resource_spans for scope in group.scope_spans for span in scope.spans]


class OtlpServer:
    """`default` and each scripted answer is a Reply, or a function from a Request to one."""

    def __init__(self, certificates=None, *, mutual=False, grpc_max_size=4 * 2**20):
        self.default = Reply()
        self.requests = []
        self._script = deque()
        self._certificates, self._mutual, self._grpc_max_size = certificates, mutual, grpc_max_size
        self._http_port = self._grpc_port = 0
        self._thread = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def script(self, *answers):
        self._script.extend(answers)

    @property
    def http_url(self):
        return self._url(self._http_port)

    @property
    def grpc_url(self):
        return self._url(self._grpc_port)

    @property
    def accepted(self):
        return [request for request in self.requests if request.accepted]

    @property
    def spans(self):
        """Those of the accepted requests."""
        return [span for request in self.accepted for span in request.spans]

    @property
    def log_records(self):
        bodies = [request.body for request in self.accepted if request.path.endswith("/v1/logs")]
        groups = ExportLogsServiceRequest.FromString(b"".join(bodies)).resource_logs
        return [record for group in groups for scope in group.scope_logs for record in scope.log_records]

    def start(self):
        """After `stop`, it comes back on the same ports."""
        started = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), daemon=True)
        self._thread.start()
        self._end = started.result(30)

    def stop(self):
        if self._thread:
            self._end()
            self._thread.join()
            self._thread = None

    def _url(self, port):
        return f"{'https' if self._certificates else 'http'}://127.0.0.1:{port}"

    async def _serve(self, started):
        loop, ended = asyncio.get_running_loop(), asyncio.Event()
        http, rpc = await self._start_http(), await self._start_grpc()
        started.set_result(lambda: loop.call_soon_threadsafe(ended.set))
        await ended.wait()
        await http.cleanup()
        await rpc.stop(None)

    async def _start_http(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self._answer_http)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
        await runner.setup()
        context = self._certificates and self._certificates.server_context(mutual=self._mutual)
        await web.TCPSite(runner, "127.0.0.1", self._http_port, ssl_context=context).start()
        self._http_port = runner.addresses[0][1]
        return runner

    async def _start_grpc(self):
        server = grpc.aio.server(options=[("grpc.max_receive_message_length", self._grpc_max_size)])
        for service, path in _GRPC_SERVICES.items():
            methods = {"Export": grpc.unary_unary_rpc_method_handler(self._grpc_method(path))}
            server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        address = f"127.0.0.1:{self._grpc_port}"
        if self._certificates:
            own, ca = self._certificates.server_file.read_bytes(), self._certificates.ca_file.read_bytes()
            credentials = grpc.ssl_server_credentials([(own, own)], ca, self._mutual)
            self._grpc_port = server.add_secure_port(address, credentials)
        else:
            self._grpc_port = server.add_insecure_port(address)
        await server.start()
        return server

    async def _answer_http(self, received):
        headers = {name.lower(): value for name, value in received.headers.items()}
        reply = await self._reply(Request(received.path_qs, headers, await received.read()))
        return web.Response(
            status=reply.status, body=reply.body, content_type=reply.content_type, headers=reply.headers
        )

    def _grpc_method(self, path):
        async def export(body, context):
            reply = await self._reply(Request(path, dict(context.invocation_metadata()), body))
            if reply.status != 200:
                code = _GRPC_CODES.get(reply.status, grpc.StatusCode.UNAVAILABLE)
                trailers = tuple((name.lower(), value) for name, value in reply.headers.items())
                await context.abort(code, reply.body.decode(), trailers)
            return reply.body

        return export

    async def _reply(self, request):
        self.requests.append(request)
        answer = self._script.popleft() if self._script else self.default
        reply = answer(request) if callable(answer) else answer
        while reply.held_until and not reply.held_until.is_set():  # noqa: ASYNC110  Set by another thread.
            await asyncio.sleep(0.005)
        request.accepted = 200 <= reply.status < 300 and reply.content_type != "text/html"
        return reply
