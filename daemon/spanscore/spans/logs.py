"""A model call's content that is sent as log records: finds those records, and puts them on their span."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from spanscore.spans import chat, otlp_json, wire
from spanscore.spans.conventions.genai import DETAILS_EVENT
from spanscore.spans.conventions.genai_events import BODY_KEY, CHOICE_EVENT, MESSAGE_EVENTS
from spanscore.spans.kinds import span_kind
from spanscore.spans.otlp import encoded_log_records, is_json, too_large
from spanscore.spans.values import decode_value
from spanscore.spans.view import SpanView, are_valid_ids

_SPRING_TITLES = {"Chat Model Prompt Content:\n": "prompt", "Chat Model Completion:\n": "completion"}
_NAMES = frozenset(name.encode() for name in (*MESSAGE_EVENTS, CHOICE_EVENT, DETAILS_EVENT))
_MAY_HOLD_CONTENT = re.compile(b"|".join(map(re.escape, sorted({*_NAMES, b"Chat Model "})))).search
_INDEX_KEYS = (b"gen_ai.message.index", b"CHAT_MESSAGE_INDEX")


def content_records(
    payload: bytes, keeps: Callable[[bytes], bool], max_size: float = math.inf
) -> list[tuple[bytes, bytes, bytes]]:
    """The trace id, span id and bytes of each record that holds content, in the traces that `keeps` passes.

    The payload is an ExportLogsServiceRequest in protobuf or OTLP/JSON. Raises BadPayload if it is not.
    """
    if len(payload) > max_size:
        raise too_large(payload, max_size)
    return [found for scope in _candidates(payload) for found in _with_content(scope, keeps)]


def with_logs(encoded_span: bytes, records: Iterable[bytes]) -> bytes:
    """The span with an event for each of its `content_records`, which may be in any order and repeated."""
    distinct = {}
    for record in sorted(filter(None, map(_decoded, records)), key=_order):
        if (
            time_ns_of(record) % 10**6
        ):  # On a clock of milliseconds, only the position tells equal messages apart.
            record.position = 0
        distinct[record.SerializeToString()] = record
    span = wire.Span.FromString(encoded_span)
    own = {event.name for encoded in span.events if (event := _decoded(encoded, wire.Event))}
    events = [event for event in map(_as_event, distinct.values()) if event and event.name not in own]
    return encoded_span + bytes(wire.Span(events=[e.SerializeToString() for e in events]).SerializeToString())


def is_model_call(span: SpanView) -> bool:
    return span_kind(span) == "LLM"


def has_all_content(span: SpanView, needs_prompt: bool = True) -> bool:
    """Whether a model call has its prompt and, unless it failed, its reply, and so awaits no logs."""
    return (span.status_code == "ERROR" or _has_reply(span)) and (not needs_prompt or _has_prompt(span))


def _has_prompt(span: SpanView) -> bool:
    return bool((span.rules and span.mapped("input")) or chat.user_text(span) or chat.prompt_of(span))


def _has_reply(span: SpanView) -> bool:
    return bool((span.rules and span.mapped("output")) or chat.reply_text(span) or chat.reply_of(span))


def _candidates(payload: bytes) -> list[Iterable[bytes]]:
    if is_json(payload):
        scopes = otlp_json.read_logs_request(payload)
        return [map(otlp_json.convert_log_record, filter(_MAY_HOLD_CONTENT, scope)) for scope in scopes]
    return [filter(_MAY_HOLD_CONTENT, scope) for scope in encoded_log_records(payload)]


def _with_content(
    scope: Iterable[bytes], keeps: Callable[[bytes], bool]
) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Records of one span often share a time, so each is given its position among those."""
    positions: Counter[tuple[bytes, int]] = Counter()
    for record in filter(None, map(_decoded, scope)):
        trace_id, span_id = record.trace_id, record.span_id
        if (
            are_valid_ids(trace_id, span_id)
            and keeps(trace_id)
            and (_name(record) in _NAMES or _spring_event(record))
        ):
            moment = span_id, time_ns_of(record)
            record.position = positions[moment]
            positions[moment] += 1
            yield trace_id, span_id, record.SerializeToString()


def _decoded(encoded: bytes, kind: Any = wire.LogRecord) -> Any:
    try:
        return kind.FromString(encoded)
    except DecodeError:
        return None


def _attribute(record: Any, *keys: bytes) -> Any:
    return next((decode_value(pair.value) for pair in record.attributes[:] if pair.key in keys), None)


def _name(record: Any) -> bytes:
    return record.event_name or str(_attribute(record, b"event.name")).encode()


def time_ns_of(record: Any) -> int:
    return int(record.time_unix_nano or record.observed_time_unix_nano)


def _order(record: Any) -> tuple[int, int, int]:
    index = _attribute(record, *_INDEX_KEYS)
    return index if type(index) is int else 2**63, time_ns_of(record), record.position


def _as_event(record: Any) -> Any:
    if (name := _name(record)) not in _NAMES:
        return _spring_event(record)
    event = wire.Event(time_unix_nano=time_ns_of(record), name=name, attributes=record.attributes)
    if record.body:
        event.attributes.add(key=BODY_KEY.encode(), value=record.body)
    return event


def _spring_event(record: Any) -> Any:
    """Spring AI logs as text, under a title, what its earlier versions put in span events."""
    body = decode_value(record.body)
    for title, side in _SPRING_TITLES.items():
        if type(body) is str and body.startswith(title):
            event = wire.Event(time_unix_nano=time_ns_of(record), name=f"gen_ai.content.{side}".encode())
            text = AnyValue(string_value=body.removeprefix(title))
            event.attributes.add(key=f"gen_ai.{side}".encode(), value=text.SerializeToString())
            return event
    return None
