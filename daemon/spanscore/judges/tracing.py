"""Gives each call a trace context that we recognise, and can export the call as a GenAI span."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import structlog
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from spanscore.config.judges import SpanExport
from spanscore.config.sinks import OtlpSink
from spanscore.judges.dialects import JudgeReply
from spanscore.sinks.contract import Rejected, TryLater
from spanscore.sinks.otlp.http import OtlpOverHttp
from spanscore.sinks.otlp.settings import resolve
from spanscore.spans.subject import OWN_NAME, OWN_TRACE_PREFIX
from spanscore.util.waiting import Throttle, within

_BATCH_SECONDS = 1
_EXPORT_TIMEOUT = "2s"


@dataclass
class CallSpan:
    trace_id: bytes = field(default_factory=lambda: (OWN_TRACE_PREFIX + os.urandom(16))[:16])
    span_id: bytes = field(default_factory=lambda: os.urandom(8))
    reply: JudgeReply | None = None

    @property
    def traceparent(self) -> str:
        """Always sampled, so that a gateway keeps its own record of the call."""
        return f"00-{self.trace_id.hex()}-{self.span_id.hex()}-01"


class CallTracer:
    """Spans that cannot be sent are dropped, since no score depends on them."""

    def __init__(self, export: SpanExport | None, provider_name: str) -> None:
        self._exporter = _exporter(export) if export else None
        self._provider_name = provider_name
        self._spans: list[Span] = []
        self._sender: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self._complaints = Throttle(per_second=1 / 300, burst=1)

    @contextmanager
    def call(self, judge: str, model: str) -> Iterator[CallSpan]:
        call, began_ns, error_type = CallSpan(), time.time_ns(), None
        try:
            yield call
        except Exception as error:
            error_type = type(error).__name__  # Its message may quote the prompt.
            raise
        finally:
            if self._exporter:
                self._spans.append(self._span(call, judge, model, began_ns, error_type))
                if not self._sender or self._sender.done():
                    self._sender = asyncio.create_task(self._send(self._exporter))

    async def aclose(self) -> None:
        self._closing.set()
        if self._sender:
            await self._sender
        if self._exporter:
            await self._exporter.aclose()

    def _span(self, call: CallSpan, judge: str, model: str, began_ns: int, error_type: str | None) -> Span:
        tokens = (call.reply and call.reply.tokens) or (None, None)
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self._provider_name,
            "gen_ai.request.model": model,
            "gen_ai.response.model": call.reply.model if call.reply else None,
            "gen_ai.usage.input_tokens": tokens[0],
            "gen_ai.usage.output_tokens": tokens[1],
            "spanscore.evaluator": judge,
            "error.type": error_type,
        }
        return Span(
            trace_id=call.trace_id,
            span_id=call.span_id,
            name=f"chat {model}",
            kind=Span.SPAN_KIND_CLIENT,
            start_time_unix_nano=began_ns,
            end_time_unix_nano=time.time_ns(),
            attributes=[_attribute(key, value) for key, value in attributes.items() if value is not None],
            status=Status(code=Status.STATUS_CODE_ERROR if error_type else Status.STATUS_CODE_UNSET),
        )

    async def _send(self, exporter: OtlpOverHttp) -> None:
        while self._spans:
            await within(_BATCH_SECONDS, self._closing.wait())
            request, spans, self._spans = ExportTraceServiceRequest(), self._spans, []
            resource_spans = request.resource_spans.add()
            resource_spans.resource.attributes.append(_attribute("service.name", OWN_NAME))
            resource_spans.scope_spans.add(scope={"name": OWN_NAME}, spans=spans)
            try:
                await exporter.export(request.SerializeToString())
            except (TryLater, Rejected) as error:
                if self._complaints.allows():
                    structlog.get_logger().warning("export_spans has dropped spans", reason=str(error))


def _attribute(key: str, value: str | int) -> KeyValue:
    written = AnyValue(string_value=value) if isinstance(value, str) else AnyValue(int_value=value)
    return KeyValue(key=key, value=written)


def _exporter(export: SpanExport) -> OtlpOverHttp:
    """The standard variables, and the credentials in them, apply only where the config names no endpoint."""
    written = export.model_dump(exclude_none=True) | {"protocol": "http/protobuf", "timeout": _EXPORT_TIMEOUT}
    return OtlpOverHttp(
        resolve(OtlpSink.model_validate(written), "traces", {} if export.endpoint else os.environ)
    )
