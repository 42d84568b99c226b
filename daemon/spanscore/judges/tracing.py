"""Gives each call a trace context that we recognise, and can export the call as a GenAI span."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ALWAYS_ON
from opentelemetry.trace import Span, SpanKind, StatusCode

from spanscore.config.judges import Provider, SpanExport
from spanscore.spans.subject import OWN_NAME, OWN_TRACE_PREFIX


@contextmanager
def hidden_from_libraries(*prefixes: str) -> Iterator[None]:
    """Each SDK release reads more variables, so they are hidden by prefix while a client is made."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(prefixes)}
    try:
        yield
    finally:
        os.environ.update(hidden)


_PROVIDER_NAMES = {"openai": "openai", "azure": "azure.ai.openai", "anthropic": "anthropic"}


class _OwnIds(RandomIdGenerator):
    def generate_trace_id(self) -> int:
        return int.from_bytes(OWN_TRACE_PREFIX + os.urandom(16 - len(OWN_TRACE_PREFIX)))


class CallTracer:
    def __init__(self, settings: Provider) -> None:
        export = settings.export_spans
        with hidden_from_libraries("OTEL_SDK_DISABLED"):  # The mark on the trace id is not optional.
            self._traces = TracerProvider(
                ALWAYS_ON if export else ALWAYS_OFF,
                Resource.create({"service.name": OWN_NAME}),
                shutdown_on_exit=False,
                id_generator=_OwnIds(),
            )
        if export:
            self._traces.add_span_processor(BatchSpanProcessor(_exporter(export), schedule_delay_millis=1000))
        self._tracer = self._traces.get_tracer(OWN_NAME)
        self._attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDER_NAMES[settings.api],
        }

    @contextmanager
    def call(self, judge: str, model: str) -> Iterator[Span]:
        attributes = self._attributes | {"gen_ai.request.model": model, "spanscore.evaluator": judge}
        span = self._tracer.start_span(f"chat {model}", kind=SpanKind.CLIENT, attributes=attributes)
        try:
            yield span
        except Exception as error:  # Its message may quote the prompt.
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise
        finally:
            span.end()

    def close(self) -> None:
        self._traces.shutdown()


def context_headers(span: Span) -> dict[str, str]:
    """Always sampled, so that a gateway keeps its own record of the call."""
    context = span.get_span_context()
    return {"traceparent": f"00-{context.trace_id:032x}-{context.span_id:016x}-01"}


def _exporter(export: SpanExport) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    headers = {name: value.get_secret_value() for name, value in export.headers.items()}
    if export.endpoint is None:
        return OTLPSpanExporter(headers=headers, timeout=2)
    with hidden_from_libraries("OTEL_EXPORTER_OTLP_"):
        url = export.endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        return OTLPSpanExporter(url, headers=headers, timeout=2)
