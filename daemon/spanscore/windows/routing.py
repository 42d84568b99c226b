"""Turns the spans of source records into items, leaving out the traces that no task samples."""

from collections.abc import Iterable

import msgspec

from spanscore.spans.fields import session_id
from spanscore.spans.otlp import SpanGroup
from spanscore.spans.span import BadSpan, Span, UnfinishedSpan, trace_id_of
from spanscore.tasks.plan import Plan
from spanscore.windows.gaps import keeper, wanted_traces
from spanscore.windows.items import in_parts
from spanscore.windows.records import Item
from spanscore.windows.session import session_key

_LONGEST_EXPORT_MS = 300_000
"""A span that seems to have taken longer to reach Kafka has a clock that cannot be trusted."""

_encode = msgspec.msgpack.Encoder().encode


class Routing:
    """Routes one batch under one plan."""

    def __init__(self, plan: Plan) -> None:
        self._has_sessions = bool(plan.in_scope("session"))
        self.coverage = wanted_traces([task for task in plan.tasks if task.scope != "span"])
        self.routed = self.not_sampled = self.bad = 0
        self._rules = plan.fields
        self._keeps = keeper(self.coverage)
        self._last_left_out = 0

    def items_of(self, groups: Iterable[SpanGroup], time: int, offset: int) -> list[Item]:
        items: list[Item] = []
        keeps = self._keeps
        for group in groups:
            for encoded in () if group.own else group.spans:
                try:
                    if keeps(trace_id_of(encoded)):
                        items += in_parts(self._item(encoded, group, time, offset))
                        self.routed += 1
                    else:
                        self.not_sampled += 1
                        self._last_left_out = max(self._last_left_out, time)
                except UnfinishedSpan:
                    pass  # It comes again once it has ended.
                except BadSpan:
                    self.bad += 1
        return items

    def take_last_left_out(self) -> int:
        """The time of the latest span that sampling has left out since the last call, or 0."""
        time, self._last_left_out = self._last_left_out, 0
        return time

    def _item(self, encoded: bytes, group: SpanGroup, time: int, offset: int) -> Item:
        span = Span(encoded, group.resource, self._rules)
        start, end = span.start_ns // 10**6, span.end_ns // 10**6
        if not 0 < start <= end:
            began = time
        else:
            began = start if 0 <= time - end <= _LONGEST_EXPORT_MS else time - (end - start)
        session = session_key(session_id(span)) if self._has_sessions else b""
        parent, body = span.parent_id, _encode((group.encoded_resource, encoded))
        return Item(
            span.trace_id, span.span_id, time, offset, began, parent, span.has_remote_parent, session, body
        )
