"""Turns the spans and log records of source records into items, leaving out what no task samples."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from spanscore.spans.fields import session_id
from spanscore.spans.logs import content_records, is_model_call
from spanscore.spans.otlp import SpanGroup
from spanscore.spans.span import BadSpan, Span, UnfinishedSpan, trace_id_of
from spanscore.tasks.plan import Plan, awaits_prompts, widest_sampler
from spanscore.tasks.span_selection import awaits_logs
from spanscore.windows.gaps import NONE_SAMPLED, coverage_of, keeper, keeps_all, wanted_traces
from spanscore.windows.items import in_parts
from spanscore.windows.records import IS_LEFT_OUT, IS_LOGS, IS_NO_CALL, IS_TOP, LOGS_MARK, Item
from spanscore.windows.session import session_key

_LONGEST_EXPORT_MS = 300_000
"""A span that seems to have taken longer to reach Kafka has a clock that cannot be trusted."""

_encode = msgspec.msgpack.Encoder().encode


class SpanLogs(NamedTuple):
    """The log records of one payload that hold one span's content."""

    trace_id: bytes
    span_id: bytes
    records: list[bytes]


Decoded: TypeAlias = list[SpanGroup] | list[SpanLogs]
"""What one source record holds."""


def decode_logs(
    payload: bytes, wanted: Callable[[bytes], bool], max_size: float = math.inf
) -> list[SpanLogs]:
    """Only of the traces that are `wanted`. Raises BadPayload."""
    by_span: dict[tuple[bytes, bytes], list[bytes]] = defaultdict(list)
    for trace_id, span_id, record in content_records(payload, wanted, max_size):
        by_span[trace_id, span_id].append(record)
    return [SpanLogs(*ids, records) for ids, records in by_span.items()]


class Routing:
    """Routes one batch under one plan."""

    def __init__(self, plan: Plan, *, only_sampled: bool = False) -> None:
        """A session task may want any trace. With `only_sampled`, a root can show that it does not."""
        of_windows = [task for task in plan.tasks if task.stage != "span"]
        awaiting = [task for task in plan.tasks if task.awaits_logs]
        self.coverage = wanted_traces(of_windows) if of_windows else NONE_SAMPLED
        self.routed = self.not_sampled = self.bad = 0
        self._plan = plan
        self._has_sessions = bool(plan.in_scope("session"))
        self._keeps_trace = keeper(self.coverage)
        self._keeps_call = keeper(coverage_of(awaiting)) if awaiting else None
        self._needs_prompt = awaits_prompts(awaiting)
        self._sampler = None if self._has_sessions else widest_sampler([*of_windows, *awaiting])
        self._last_left_out = 0
        self._keeps_session = keeper(coverage_of(plan.in_scope("session")))
        self._keeps_for_itself = keeper(coverage_of(plan.in_scope("trace")))
        keeps_every = keeps_all in (self._keeps_session, self._keeps_for_itself)
        self._asks_roots = only_sampled and self._has_sessions and not keeps_every

    def items_of(self, decoded: Iterable[SpanGroup | SpanLogs], time: int, offset: int) -> list[Item]:
        """Of one record."""
        items: list[Item] = []
        for part in decoded:
            if isinstance(part, SpanLogs):
                items += self._of_logs(part, time, offset)
            elif not part.own:
                items += self._of_spans(part, time, offset)
        if self._asks_roots:
            self._leave_out_bodies(items)
        return [part for item in items for part in in_parts(item)]

    def take_last_left_out(self) -> int:
        """The time of the latest span that sampling has left out since the last call, or 0."""
        time, self._last_left_out = self._last_left_out, 0
        return time

    def _leave_out_bodies(self, items: list[Item]) -> None:
        """Of the traces whose root names a session that is not sampled.

        Their items are still sent, so that their windows close when they otherwise would. A root keeps its
        body, which settles the session where an earlier span has named another.
        """
        is_wanted: dict[bytes, bool] = {}
        for item in items:
            if not item.parent:
                by_session = not item.session or self._keeps_session(item.session)
                is_wanted[item.key] = by_session or item.key in is_wanted or self._keeps_for_itself(item.key)
        for item in items:
            if item.parent and not is_wanted.get(item.key, True):
                item.body = b""
                item.flags |= IS_LEFT_OUT

    def _of_spans(self, group: SpanGroup, time: int, offset: int) -> list[Item]:
        items: list[Item] = []
        keeps_trace, keeps_call = self._keeps_trace, self._keeps_call
        spans = self._sampler.sift(group.spans) if self._sampler else group.spans
        left_out = len(group.spans) - len(spans)
        for encoded in spans:
            try:
                trace_id = trace_id_of(encoded)
                is_kept, may_wait = keeps_trace(trace_id), keeps_call and keeps_call(trace_id)
                span = Span(encoded, group.resource, self._plan.fields) if is_kept or may_wait else None
            except BadSpan as error:
                self.bad += not isinstance(error, UnfinishedSpan)  # That one comes again once it has ended.
                continue
            if span and is_kept:
                items.append(self._item(span, _encode((group.encoded_resource, encoded)), time, offset))
                self.routed += 1
            else:
                left_out += 1
            if span and may_wait and awaits_logs(span, self._needs_prompt):
                key, body = trace_id + span.span_id, _encode((group.encoded_resource, encoded))
                items.append(Item(key, span.span_id, time, offset, _began(span, time), body=body))
        if left_out:
            self.not_sampled += left_out
            self._last_left_out = max(self._last_left_out, time)
        return items

    def _item(self, span: Span, body: bytes, time: int, offset: int) -> Item:
        session, root = session_key(session_id(span)) if self._has_sessions else b"", self._plan.root
        flags = (0 if is_model_call(span) else IS_NO_CALL) | (IS_TOP if root and root.matches(span) else 0)
        parent = span.parent_id, span.has_remote_parent
        return Item(
            span.trace_id, span.span_id, time, offset, _began(span, time), *parent, session, body, flags
        )

    def _of_logs(self, logs: SpanLogs, time: int, offset: int) -> list[Item]:
        """They wait for their span as for a remote parent, since it may have been dropped on the way."""
        trace_id, span_id, records = logs
        body = LOGS_MARK + _encode((span_id, records))
        item = Item(trace_id, xxh3_64_digest(body), time, offset, time, span_id, True, b"", body, IS_LOGS)
        keys = [trace_id] if self._keeps_trace(trace_id) else []
        keys += [trace_id + span_id] if self._keeps_call and self._keeps_call(trace_id) else []
        return [replace(item, key=key) for key in keys]


def _began(span: Span, time: int) -> int:
    start, end = span.start_ns // 10**6, span.end_ns // 10**6
    if not 0 < start <= end:
        return time
    return start if 0 <= time - end <= _LONGEST_EXPORT_MS else time - (end - start)
