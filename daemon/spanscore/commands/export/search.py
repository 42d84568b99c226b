"""Finds the spans behind some scores, in files or by seeking in the topics."""

import math
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, field
from datetime import datetime

import msgspec
from aiokafka import TopicPartition
from xxhash import xxh3_64_intdigest

from spanscore.analysis.provenance import is_score_of
from spanscore.analysis.score_lines import Score
from spanscore.config.kafka import Kafka
from spanscore.config.windows import Windows
from spanscore.kafka.stage import ConsumerRecord
from spanscore.sources.inputs import InputBatch, Inputs
from spanscore.sources.payloads import decode_payloads
from spanscore.sources.topics import TopicRanges, batch_of, length_of
from spanscore.spans import wire
from spanscore.spans.otlp import SpanGroup
from spanscore.spans.span import BadSpan, Span, trace_id_of
from spanscore.tasks.plan import Plan, assembled_for
from spanscore.tasks.scores import Origin
from spanscore.windows.routing import SpanLogs
from spanscore.windows.session import session_key
from spanscore.windows.store import BODIES_IN_MEMORY, Store

_FIRST_REACH_MS = 120_000
_GROWTH = 8
_LONGEST_DELAY_MS = 7_200_000
"""The longest that is allowed for between a span's end and its record's time."""
_EXPORT_DELAY_MS = 15_000
_LATER_IN_A_ROW = 8
_SMALL_TOPIC_RECORDS = 50_000
"""Such a topic is read whole if seeking fails, as it does for spans that were sent long after they ended."""


@dataclass
class _FoundTrace:
    spans: dict[bytes, tuple[int, int]] = field(default_factory=dict)
    """By span id, its place in the store and its end in microseconds."""
    logs: dict[int, int] = field(default_factory=dict)
    """Their places in the store, by their hashes."""
    start_ns: float = math.inf
    first: float = math.inf
    last: float = -math.inf
    """The record times between which its spans are likely to lie."""


class SpanSearch:
    """Collects the spans and log records behind the scores. Close it to free its temporary file."""

    def __init__(self, scores: Sequence[Score], origin: Origin, plan: Plan) -> None:
        self.read_all = False
        """Whether the topics were read from end to end."""
        self._scores, self._origin, self._plan = scores, origin, plan
        self._traces = {_id(score.trace_id): _FoundTrace() for score in scores}
        self._sessions: dict[str | None, set[bytes]] = {
            s.session_id: set() for s in scores if s.scope == "session"
        }
        self._store, self._stored = Store(BODIES_IN_MEMORY), 0

    def read_files(self, inputs: Inputs) -> None:
        for take in self._passes():
            with closing(inputs.batches()) as batches:
                for batch in batches:
                    take(batch, 0)

    async def read_topics(self, topics: TopicRanges, windows: Windows, kafka: Kafka) -> None:
        """Reads around each score's time, and then further around those whose spans may not all be found."""
        longest = sum(windows.rules(scope).max_age for scope in assembled_for(self._plan.tasks))
        slack = _EXPORT_DELAY_MS + windows.rules("trace").quiet
        pending, reach = list(self._scores), _FIRST_REACH_MS
        while pending and reach < _GROWTH * max(longest, _LONGEST_DELAY_MS):
            ahead = min(reach, _LONGEST_DELAY_MS)
            times = sorted(time_of(score) // 1000 for score in pending if score.time)
            await self._read(topics, _merged((time - reach, time + ahead) for time in times), kafka)
            pending = [s for s in pending if not self._lies_within(s, reach - slack, ahead - slack)]
            # A trace of which nothing lies near its score is gone, however far back one looks.
            if reach >= _LONGEST_DELAY_MS and not any(map(self._has_spans, pending)):
                break
            reach *= _GROWTH
        if pending and length_of(await topics.retained()) <= _SMALL_TOPIC_RECORDS:
            self.read_all = True
            await self._read(topics, [(0, 2**62)], kafka)

    def spans_of(self, score: Score) -> InputBatch:
        """A score's spans and log records, without the spans that came too late to be scored."""
        traces = self._traces_of(score)
        spans = [span for trace in traces for span in trace.spans.values()]
        end = time_of(score)
        if score.scope != "span" and any(abs(ended - end) <= 1 for _, ended in spans):
            spans = [(ref, ended) for ref, ended in spans if ended <= end + 1]
        logs = (self._store.get(ref) for trace in traces for ref in trace.logs.values())
        groups = decode_payloads(self._store.get(ref) for ref, _ in spans)
        return InputBatch(groups, logs=[msgspec.msgpack.decode(each, type=SpanLogs) for each in logs])

    def began_at(self, score: Score) -> float:
        """When the score's earliest span began, in record time (epoch ms)."""
        return min((trace.first for trace in self._traces_of(score)), default=math.inf)

    def close(self) -> None:
        self._store.close()

    def _passes(self) -> list[Callable[[InputBatch, int], None]]:
        """Often only a trace's last span names its session, so sessions take a pass of their own."""
        return [self._find_turns, self._keep_spans] if self._sessions else [self._keep_spans]

    async def _read(self, topics: TopicRanges, periods: Sequence[tuple[int, int]], kafka: Kafka) -> None:
        for take in self._passes():
            for since, until in periods:
                async for record in _records_between(topics, since, until):
                    take(batch_of([record], kafka, Counter()), record.timestamp)

    def _find_turns(self, batch: InputBatch, _time: int) -> None:
        for _, span in self._spans_in(batch.groups, lambda _: True):
            if (turns := self._sessions.get(span.field("session_id"))) is not None:
                turns.add(span.trace_id)
                self._traces.setdefault(span.trace_id, _FoundTrace())

    def _keep_spans(self, batch: InputBatch, time: int) -> None:
        for group, span in self._spans_in(batch.groups, self._traces.__contains__):
            trace = self._traces[span.trace_id]
            if span.span_id not in trace.spans:
                part = {"resource": group.encoded_resource, "scope_spans": [{"spans": [span.encoded]}]}
                ref = self._keep(wire.Request(resource_spans=[part]).SerializeToString())
                trace.spans[span.span_id] = ref, span.end_ns // 1000
                duration = (span.end_ns - span.start_ns) // 10**6 if 0 < span.start_ns <= span.end_ns else 0
                trace.start_ns = min(trace.start_ns, span.start_ns or math.inf)
                trace.first, trace.last = min(trace.first, time - duration), max(trace.last, time)
        for logs in (each for each in batch.logs if each.trace_id in self._traces):
            kept, body = self._traces[logs.trace_id].logs, msgspec.msgpack.encode(logs)
            if (digest := xxh3_64_intdigest(body)) not in kept:
                kept[digest] = self._keep(body)

    def _keep(self, body: bytes) -> int:
        self._stored += 1
        self._store.put(self._stored, body)
        return self._stored

    def _spans_in(
        self, groups: Iterable[SpanGroup], is_wanted: Callable[[bytes], bool]
    ) -> Iterator[tuple[SpanGroup, Span]]:
        for group in groups:
            for encoded in () if group.own else group.spans:
                try:
                    if is_wanted(trace_id_of(encoded)):
                        yield group, Span(encoded, group.resource, self._plan.fields)
                except BadSpan:
                    continue

    def _has_spans(self, score: Score) -> bool:
        return bool(self._traces[_id(score.trace_id)].spans)

    def _traces_of(self, score: Score) -> list[_FoundTrace]:
        """A session's score names its last trace, and its id tells which trace was the first."""
        last = self._traces[_id(score.trace_id)]
        if _id(score.span_id) not in last.spans:
            return []
        if score.scope != "session":
            return [last]
        turns = self._sessions[score.session_id]
        first = next((self._traces[each] for each in turns if self._starts(each, score)), None)
        traces = map(self._traces.__getitem__, turns)
        return [each for each in traces if first and first.start_ns <= each.start_ns <= last.start_ns]

    def _starts(self, trace_id: bytes, score: Score) -> bool:
        return is_score_of(score, self._origin.name, trace_id + session_key(score.session_id))

    def _lies_within(self, score: Score, before: int, after: int) -> bool:
        traces, time = self._traces_of(score), time_of(score) // 1000
        if traces and not assembled_for(self._plan.tasks):
            return True
        return bool(traces) and all(
            time - before <= each.first and each.last <= time + after for each in traces
        )


def time_of(score: Score) -> int:
    """In epoch microseconds."""
    return round(datetime.fromisoformat(score.time).timestamp() * 10**6) if score.time else 0


def _id(text: str | None) -> bytes:
    with suppress(ValueError):
        return bytes.fromhex(text or "")
    return b""


def _merged(periods: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Joins the periods that overlap. They must be sorted."""
    merged: list[tuple[int, int]] = []
    for since, until in periods:
        start = merged.pop()[0] if merged and since <= merged[-1][1] else max(0, since)
        merged.append((start, until))
    return merged


async def _records_between(topics: TopicRanges, since: int, until: int) -> AsyncIterator[ConsumerRecord]:
    """A partition is read until several records in a row are later, since one timestamp may be wrong."""
    passed: set[TopicPartition] = set()
    later: Counter[TopicPartition] = Counter()
    ranges, _ = await topics.since(since)
    async with aclosing(topics.read(ranges, lambda _: passed)) as batches:
        async for records, left in batches:
            for record in records:
                key = TopicPartition(record.topic, record.partition)
                later[key] = later[key] + 1 if record.timestamp > until else 0
                if not later[key]:
                    yield record
            passed.update(key for key, count in later.items() if count >= _LATER_IN_A_ROW)
            if passed.issuperset(each.key for each in left):
                return
