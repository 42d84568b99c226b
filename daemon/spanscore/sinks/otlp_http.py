"""OTLP over HTTP, in protobuf."""

import asyncio
import gzip

from pydantic import SecretStr

from spanscore.sinks.http import HttpClient
from spanscore.sinks.otlp_responses import dropped_by_json, dropped_by_protobuf
from spanscore.sinks.otlp_settings import Exporter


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
        answer.require_success()
        return (dropped_by_json if "json" in answer.content_type else dropped_by_protobuf)(answer.body)

    async def aclose(self) -> None:
        await self._client.aclose()
