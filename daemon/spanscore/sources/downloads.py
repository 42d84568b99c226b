"""Traces as other products export them in JSON: Jaeger's and Tempo's become OTLP, and others are named."""

import re

import msgspec

from spanscore.spans.errors import BadPayload
from spanscore.spans.messages import listed, pick
from spanscore.spans.subject import Value
from spanscore.spans.values import parse_json

HEAD_BYTES = 64 * 2**10

_TEMPO = re.compile(
    rb'\W*(?:batches"\s*:\s*\[\s*\{\s*"(?:resource|scopeSpans|instrumentationLibrarySpans)"'
    rb'|(?:trace|result)"\s*:\s*\{\s*"resourceSpans")'
)
_JAEGER = ("traceID", "spanID", "operationName")
_CONTEXT = r'context"\s*:\s*\{\s*"trace_id'
_KEYS_OF_OTHERS = {
    "Zipkin": ("traceId", "localEndpoint|remoteEndpoint"),
    "Langfuse": ("observations|parentObservationId", "startTime|htmlPath", "traceId|projectId"),
    "LangSmith": ("run_type", "dotted_order|parent_run_id|child_run_ids"),
    "MLflow": ("info", "trace_location|experiment_id", "spans"),
    "Phoenix": (_CONTEXT, "span_kind"),
    "OpenTelemetry's console exporter": (_CONTEXT, "trace_state"),
    "Datadog": ("trace_id", "span_id", 'resource_name|ml_app|_dd[^"]*'),
    "AWS X-Ray": ("Segments", "Document"),
    "Braintrust": ("root_span_id", "span_attributes|span_parents"),
}
_JAEGER_TYPES = {"bool": "boolValue", "int64": "intValue", "float64": "doubleValue", "binary": "bytesValue"}


def is_convertible(document: bytes) -> bool:
    """Whether the JSON starts as a download from Jaeger or Tempo does."""
    return bool(_TEMPO.match(document)) or _has_keys(document, _JAEGER)


def refusal_of(document: bytes) -> BadPayload | None:
    """The error for JSON that starts as another product's export of traces does."""
    for product, keys in _KEYS_OF_OTHERS.items():
        if _has_keys(document, keys):
            return BadPayload(
                "not_otlp",
                f"it is an export from {product}, whose format cannot be read; "
                "give OTLP, Jaeger's or Tempo's JSON, or a dataset with a column for each variable",
            )
    return None


def _has_keys(document: bytes, patterns: tuple[str, ...]) -> bool:
    return all(re.search(rf'[{{,]\s*"(?:{key})"\s*:'.encode(), document[:HEAD_BYTES]) for key in patterns)


def as_otlp(download: bytes) -> bytes:
    """The same spans in OTLP/JSON. Raises BadPayload."""
    document = parse_json(download.decode("utf-8-sig", errors="replace"))
    if document is None:
        raise BadPayload("cut_short", "the download from Jaeger or Tempo is cut short, or is not valid JSON")
    try:
        batches = pick(document, "batches") or pick(pick(document, "trace", "result"), "resourceSpans")
        if batches:
            resources = list(map(_from_tempo, batches))
        else:
            traces = listed(pick(document, "data") or document)
            resources = [_from_jaeger(span, trace) for trace in traces for span in trace["spans"]]
    except (KeyError, TypeError, AttributeError, ValueError):
        raise BadPayload(
            "not_otlp", "it starts as a download from Jaeger or Tempo does, but is not one"
        ) from None
    return msgspec.json.encode({"resourceSpans": resources})


def _from_tempo(batch: Value) -> Value:
    scopes = listed(pick(batch, "scopeSpans", "instrumentationLibrarySpans"))
    for scope in scopes:
        scope["scope"] = pick(scope, "scope", "instrumentationLibrary")
        for span in listed(scope.get("spans")):
            if not span["traceId"].endswith("="):  # Grafana leaves out leading zeros.
                span["traceId"] = span["traceId"].zfill(32)
    return {"resource": batch.get("resource"), "scopeSpans": scopes}


def _from_jaeger(span: Value, trace: Value) -> Value:
    process = span.get("process") or trace["processes"][span["processID"]]
    service = {"key": "service.name", "value": process.get("serviceName")}
    tags = {tag["key"]: tag.get("value") for tag in listed(span.get("tags"))}
    references = [each for each in listed(span.get("references")) if each["traceID"] == span["traceID"]]
    parent = next((each["spanID"] for each in references if each["refType"] == "CHILD_OF"), None)
    status = "ERROR" if tags.get("error") in (True, "true") else tags.get("otel.status_code", "UNSET")
    converted = {
        "traceId": span["traceID"].zfill(32),
        "spanId": span["spanID"].zfill(16),
        "parentSpanId": (parent or span.get("parentSpanID") or "").zfill(16),
        "name": span.get("operationName"),
        "kind": f"SPAN_KIND_{tags.get('span.kind') or 'internal'}".upper(),
        "startTimeUnixNano": int(span["startTime"]) * 1000,
        "endTimeUnixNano": (int(span["startTime"]) + int(span.get("duration", 0))) * 1000,
        "attributes": _attributes(listed(span.get("tags"))),
        "droppedAttributesCount": tags.get("otel.dropped_attributes_count"),
        "events": list(map(_event, listed(span.get("logs")))),
        "droppedEventsCount": tags.get("otel.dropped_events_count"),
        "status": {"code": f"STATUS_CODE_{status}", "message": tags.get("otel.status_description")},
    }
    return {
        "resource": {"attributes": _attributes([service, *listed(process.get("tags"))])},
        "scopeSpans": [
            {"scope": {"name": pick(tags, "otel.scope.name", "otel.library.name")}, "spans": [converted]}
        ],
    }


def _event(log: Value) -> Value:
    fields = listed(log.get("fields"))
    return {
        "timeUnixNano": int(log["timestamp"]) * 1000,
        "name": next((field["value"] for field in fields if field["key"] == "event"), None),
        "attributes": _attributes([field for field in fields if field["key"] != "event"]),
    }


def _attributes(tags: list[Value]) -> list[Value]:
    return [
        {"key": tag["key"], "value": {_JAEGER_TYPES.get(tag.get("type"), "stringValue"): tag.get("value")}}
        for tag in tags
    ]
