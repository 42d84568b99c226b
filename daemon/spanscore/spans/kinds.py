"""Tells a span's kind, by OpenInference's names."""

import re

from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from spanscore.spans.conventions import CONVENTIONS
from spanscore.spans.values import decode_value, unquote
from spanscore.spans.view import SpanView

_OWN_KINDS = (
    "LLM",
    "EMBEDDING",
    "CHAIN",
    "RETRIEVER",
    "RERANKER",
    "TOOL",
    "AGENT",
    "GUARDRAIL",
    "EVALUATOR",
    "PROMPT",
)
KINDS = (*_OWN_KINDS, "UNKNOWN")


def _by_encoding(kinds: dict[str, str]) -> dict[bytes, str]:
    """The usual spellings, so that the usual span's kind needs no decoding."""
    return {
        AnyValue(string_value=spelling).SerializeToString(): kind
        for value, kind in kinds.items()
        for spelling in (value, f'"{value.upper()}"')
    }


_MARKERS = [
    (
        key,
        _by_encoding(dict(kinds or zip(_OWN_KINDS, _OWN_KINDS, strict=True))),
        kinds,
        convention.doubted_kinds,
    )
    for convention in CONVENTIONS
    for key, kinds in convention.kinds.items()
]
_LLM_KEYS = [key for convention in CONVENTIONS for key in convention.llm_keys]
_NAMES = [pair for convention in CONVENTIONS for pair in convention.names.items()]
_match_name = re.compile("|".join(f"({pattern})" for pattern, _ in _NAMES)).fullmatch


def span_kind(span: SpanView) -> str | None:
    """None for a span that no LLM instrumentation has marked."""
    if (kind := span.kind) == "":
        kind = span.kind = (span.rules and span.mapped("span_kind")) or _marked_kind(span)
    return kind


def _marked_kind(span: SpanView) -> str | None:
    raw, unknown = span.raw, None
    for key, usual, kinds, doubted in _MARKERS:
        if key in raw:
            kind = usual.get(raw[key])
            if kind is None and type(value := unquote(decode_value(raw[key]))) is str and value:
                kind, unknown = value.upper() if kinds is None else kinds.get(value.lower()), "UNKNOWN"
            if kind and kind != "UNKNOWN":
                return doubted[kind](span) if kind in doubted else kind
    if named := _match_name(span.message.name):
        return _NAMES[(named.lastindex or 1) - 1][1]
    if not raw:  # Google's ADK writes a call's attributes only once it has succeeded.
        return "LLM" if span.message.name == "call_llm" and span.status_code == "ERROR" else None
    return "LLM" if span.has_any(_LLM_KEYS) else unknown
