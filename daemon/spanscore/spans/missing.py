"""Says why a field has no value, in fixed sentences that hold nothing of the span."""

from spanscore.spans.view import SpanView


def why_missing(span: SpanView, field: str) -> str | None:
    if span.dropped_attributes:
        return "attributes were dropped; raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT in the application"
    return None
