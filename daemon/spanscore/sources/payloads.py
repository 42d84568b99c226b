"""Opens stored OTLP payloads, whether they come from files, from topics or from the status page."""

import math
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from google.protobuf.message import DecodeError

from spanscore.config.kafka import Kafka
from spanscore.spans import wire
from spanscore.spans.otlp import BadPayload, SpanGroup, shallow_decode
from spanscore.spans.span import BadSpan, trace_id_of
from spanscore.spans.view import are_valid_ids
from spanscore.windows.gaps import keeps_all
from spanscore.windows.routing import Decoded, SpanLogs, decode_logs

if TYPE_CHECKING:
    from spanscore.kafka.stage import ConsumerRecord

_T = TypeVar("_T")


def decode_payloads(
    payloads: Iterable[bytes], passed_over: Counter[str] | None = None, max_size: float = math.inf
) -> list[SpanGroup]:
    """A bad payload is counted in `passed_over`, as the daemon would count it. Without that, it raises."""
    return _decode_each(partial(shallow_decode, max_size=max_size), payloads, passed_over)


def decode_log_payloads(
    payloads: Iterable[bytes], passed_over: Counter[str] | None = None, max_size: float = math.inf
) -> list[SpanLogs]:
    """The log records that hold model calls' content."""
    return _decode_each(partial(decode_logs, wanted=keeps_all, max_size=max_size), payloads, passed_over)


def decode_record(record: "ConsumerRecord", kafka: Kafka, passed_over: Counter[str]) -> Decoded:
    decode = decode_log_payloads if record.topic in kafka.log_topics else decode_payloads
    return decode([record.value], passed_over, kafka.max_record_size)


def _decode_each(
    decode: Callable[[bytes], list[_T]], payloads: Iterable[bytes], passed_over: Counter[str] | None
) -> list[_T]:
    parts = []
    for payload in payloads:
        try:
            parts += decode(payload)
        except BadPayload as error:
            if passed_over is None:
                raise
            passed_over[f"bad records ({error.reason})"] += 1
    return parts


class RepeatFilter:
    """Drops spans that have come before, as they do when an exporter retries.

    Ids are kept in a temporary file, and only for the traces that are `wanted`, so that a long range at a
    low sample rate needs little room.
    """

    def __init__(self, wanted: Callable[[bytes], bool]) -> None:
        self.dropped = self._count = 0
        self._wanted = wanted
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -32768;"
            "CREATE TABLE seen (id BLOB PRIMARY KEY, number INTEGER) WITHOUT ROWID"
        )

    def without_repeats(self, groups: Sequence[SpanGroup]) -> Sequence[SpanGroup]:
        first = self._count
        ids = [self._id_of(encoded) for group in groups for encoded in group.spans]
        rows = [(each, number) for number, each in enumerate(ids, first) if each]
        self._count += len(ids)
        new = self._database.executemany("INSERT OR IGNORE INTO seen VALUES (?, ?)", rows).rowcount
        if not rows or new == len(rows):
            return groups
        self.dropped += len(rows) - new
        is_kept = (not each or self._first_with(each) == number for number, each in enumerate(ids, first))
        return [SpanGroup([s for s in g.spans if next(is_kept)], g.encoded_resource, g.own) for g in groups]

    def close(self) -> None:
        self._database.close()

    def _first_with(self, span_id: bytes) -> int:
        return int(self._database.execute("SELECT number FROM seen WHERE id = ?", [span_id]).fetchone()[0])

    def _id_of(self, encoded: bytes) -> bytes | None:
        """None for a span that is not wanted, or that selection will count as bad or unfinished."""
        try:
            if self._wanted is not keeps_all and not self._wanted(trace_id_of(encoded)):
                return None
            head = wire.SpanHead.FromString(encoded)
        except (BadSpan, DecodeError):
            return None
        trace_id, span_id = head.trace_id, head.span_id
        has_ended = head.end_time_unix_nano or not head.start_time_unix_nano
        return trace_id + span_id if has_ended and are_valid_ids(trace_id, span_id) else None
