"""OTLP over gRPC."""

import re
import ssl
from contextlib import suppress
from pathlib import Path

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from yarl import URL

from spanscore.config.tls import Tls
from spanscore.sinks.contract import Crashed, Rejected, SinkUnusable, TryLater
from spanscore.sinks.otlp.http import dropped_by_protobuf
from spanscore.sinks.otlp.settings import Exporter

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "logs": "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
}
_OPTIONS = [("grpc.primary_user_agent", "spanscore"), ("grpc.max_reconnect_backoff_ms", 5000)]
_TOO_LARGE = re.compile(r"message.*(larger than|too large|exceeds max)", re.IGNORECASE)
_CAUSES = ("connection refused", "certificate_verify_failed", "handshake failed", "errors resolving")
"""The parts of an error's text that are worth logging. The rest may be the server's own words."""


class OtlpOverGrpc:
    def __init__(self, exporter: Exporter) -> None:
        url = URL(exporter.url)
        if url.user or url.password:
            raise SinkUnusable("a gRPC endpoint cannot hold a password; put it in sinks.otlp.headers")
        address = f"{url.host_subcomponent}:{url.port}"
        compression = grpc.Compression.Gzip if exporter.gzip else None
        if url.scheme == "https":
            credentials = _credentials(exporter.tls or Tls())
            self._channel = grpc.aio.secure_channel(address, credentials, _OPTIONS, compression)
        else:
            self._channel = grpc.aio.insecure_channel(address, _OPTIONS, compression)
        self._export: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self._channel.unary_unary(
            _METHODS[exporter.signal]
        )
        self._metadata = tuple((name, value.get_secret_value()) for name, value in exporter.headers.items())
        self._timeout = exporter.timeout

    async def export(self, request: bytes) -> int:
        try:
            response = await self._export(request, timeout=self._timeout, metadata=self._metadata)
        except grpc.aio.AioRpcError as error:
            raise _meaning(error) from None
        return dropped_by_protobuf(response)

    async def aclose(self) -> None:
        await self._channel.close(None)


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    if tls.key_password:
        raise SinkUnusable("sinks.otlp.tls.key_password does not work with gRPC; use a key with no password")
    authorities = tls.ca_file or ssl.get_default_verify_paths().cafile  # gRPC would use a list of its own.
    files = (authorities, tls.key_file or tls.cert_file, tls.cert_file)
    return grpc.ssl_channel_credentials(*(Path(file).read_bytes() if file else None for file in files))


def _meaning(error: grpc.aio.AioRpcError) -> Exception:
    code, details = error.code(), error.details() or ""
    said = f"gRPC {code.name}"
    if code is grpc.StatusCode.INVALID_ARGUMENT:
        return Rejected(said)
    if code in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.OUT_OF_RANGE) and _TOO_LARGE.search(
        details
    ):
        return Rejected(f"{said}: too large")
    if code in (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN):
        return Crashed(said)
    cause = next((cause for cause in _CAUSES if cause in details.lower()), None)
    return TryLater(f"{said} ({cause})" if cause else said, _retry_delay(error))


def _retry_delay(error: grpc.aio.AioRpcError) -> float:
    trailer = (error.trailing_metadata() or grpc.aio.Metadata()).get("grpc-status-details-bin")
    advice = error_details_pb2.RetryInfo()
    with suppress(DecodeError):
        for detail in status_pb2.Status.FromString(trailer or b"").details:
            detail.Unpack(advice)
    return float(advice.retry_delay.ToMilliseconds() / 1000)
