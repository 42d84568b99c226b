"""OTLP over HTTP, in protobuf."""

import asyncio
import gzip

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from pydantic import SecretStr

from spanscore.sinks.http import HttpClient
from spanscore.sinks.otlp.settings import Exporter


class OtlpOverHttp:
    def __init__(self, exporter: Exporter) -> None:
        self._gzip = exporter.gzip
        headers: dict[str, str | SecretStr] = {**exporter.headers, "content-type": "application/x-protobuf"}
        if self._gzip:
            headers["content-encoding"] = "gzip"
        self._client = HttpClient(exporter.url, headers, exporter.tls, exporter.timeout)

    async def export(self, request: bytes) -> int:
        if self._gzip:
            request = await asyncio.to_thread(gzip.compress, request, compresslevel=1)
        answer = await self._client.post(request)
        answer.raise_for_status()
        return (dropped_by_json if "json" in answer.content_type else dropped_by_protobuf)(answer.body)

    async def aclose(self) -> None:
        await self._client.aclose()


class _PartialSuccess(msgspec.Struct, rename="camel"):
    rejected_spans: int = 0
    rejected_log_records: int = 0


class _Response(msgspec.Struct, rename="camel"):
    partial_success: _PartialSuccess = msgspec.field(default_factory=_PartialSuccess)


def dropped_by_protobuf(response: bytes) -> int:
    try:  # The response for logs is the same on the wire.
        return ExportTraceServiceResponse.FromString(response).partial_success.rejected_spans
    except DecodeError:
        return 0


def dropped_by_json(response: bytes) -> int:
    try:
        partial = msgspec.json.decode(response, type=_Response, strict=False).partial_success
    except msgspec.DecodeError:
        return 0
    return partial.rejected_spans + partial.rejected_log_records
