"""Drops spans that have come before, as they do when an exporter retries."""

import sqlite3
from collections.abc import Iterable

from spanscore.spans.otlp import SpanGroup
from spanscore.spans.span import BadSpan, Span


class Repeats:
    """The ids are kept in a temporary file, so that memory stays flat."""

    def __init__(self) -> None:
        self.count = 0
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -32768;"
            "CREATE TABLE seen (id BLOB PRIMARY KEY) WITHOUT ROWID"
        )

    def without(self, groups: Iterable[SpanGroup]) -> list[SpanGroup]:
        return [SpanGroup(list(filter(self._is_new, g.spans)), g.encoded_resource, g.own) for g in groups]

    def close(self) -> None:
        self._database.close()

    def _is_new(self, encoded: bytes) -> bool:
        try:
            span = Span(encoded, {})
        except BadSpan:
            return True  # Selection counts it.
        insert = "INSERT OR IGNORE INTO seen VALUES (?)"
        is_new = self._database.execute(insert, [span.trace_id + span.span_id]).rowcount == 1
        self.count += not is_new
        return is_new
