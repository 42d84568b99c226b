"""The OTLP sink."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from spanscore.config.sinks import OtlpSink
from spanscore.sinks.contract import Encoded, Encoding, Sink, joined
from spanscore.sinks.otlp.log_records import encode_log_records
from spanscore.sinks.otlp.settings import Exporter, resolve
from spanscore.sinks.otlp.spans import encode_evaluation_spans, encode_evaluation_spans_with_feedback


class _Transport(Protocol):
    async def export(self, request: bytes) -> int:
        """Returns how many spans or log records a partial success left out."""

    async def aclose(self) -> None: ...


class Otlp(Sink):
    concurrency = 4

    def __init__(self, exporter: Exporter, encoding: Encoding, max_request_size: int) -> None:
        self.encoding = encoding
        self.max_request_size = max_request_size
        self.keeps_outcomes_whole = exporter.signal == "traces"
        self._transport = _transport(exporter)

    async def send(self, request: Sequence[Encoded]) -> int:
        dropped = max(0, await self._transport.export(joined(request)))
        if dropped and self.keeps_outcomes_whole:  # The answer does not say which spans, so take the mean.
            scores, spans = sum(part.count for part in request), sum(len(part.scores) for part in request)
            return math.ceil(dropped * scores / spans)
        return dropped

    async def aclose(self) -> None:
        await self._transport.aclose()


def otlp_sinks(settings: OtlpSink, environ: Mapping[str, str]) -> Iterator[tuple[str, Sink]]:
    """Each signal is acknowledged, retried and counted apart."""
    encoding = (
        encode_evaluation_spans_with_feedback if settings.feedback_attributes else encode_evaluation_spans
    )
    size = settings.max_request_size
    yield "otlp", Otlp(resolve(settings, "traces", environ), encoding, size)
    if settings.log_records:
        yield "otlp_logs", Otlp(resolve(settings, "logs", environ), encode_log_records, size)


def _transport(exporter: Exporter) -> _Transport:
    if exporter.grpc:
        # gRPC reads these on import. It would write unstructured logs, and act whenever a worker is spawned.
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
        from spanscore.sinks.otlp.grpc import OtlpOverGrpc

        return OtlpOverGrpc(exporter)
    from spanscore.sinks.otlp.http import OtlpOverHttp

    return OtlpOverHttp(exporter)
