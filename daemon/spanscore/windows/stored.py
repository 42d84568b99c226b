"""Assembles traces and sessions from stored spans in one process, for every command but `run` and `dev`.

Spans take the daemon's path: routing, the trace assembler, closing, the session assembler, closing.
Records of a topic carry their time, so they stream through as they do in the daemon. Spans from files come
in any order and have no record time, so each is given its own end time and they are sorted on disk first.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from google.protobuf.message import DecodeError
from msgspec.structs import replace

from spanscore.config.windows import Rules
from spanscore.spans import wire
from spanscore.spans.logs import time_ns_of
from spanscore.spans.otlp import SpanGroup
from spanscore.spans.subject import Scope, Subject
from spanscore.tasks.plan import Plan, assembled_for
from spanscore.tasks.selection import Observer
from spanscore.windows.assembler import Assembler, Closed, Event
from spanscore.windows.closing import Closing, in_slices
from spanscore.windows.disk_sort import DiskSort
from spanscore.windows.gaps import onward
from spanscore.windows.items import lone_record, source_name
from spanscore.windows.records import Item, RepartitionRecord, Watermark
from spanscore.windows.routing import Decoded, Routing, SpanLogs
from spanscore.windows.state import State
from spanscore.windows.store import BODIES_IN_MEMORY, Store

if TYPE_CHECKING:
    from aiokafka import TopicPartition

    from spanscore.kafka.stage import ConsumerRecord
    from spanscore.windows.stream.router import Progress

WindowObserver: TypeAlias = Callable[[Scope, Subject], None]
"""Is shown every trace and session, whether or not a task takes it."""

_NEVER = 2**60


class SortingAssembler:
    """Keeps items on disk until `flush`, and then assembles one key at a time, so that nothing is evicted."""

    def __init__(self, rules: Rules, store: Store) -> None:
        self.rules = rules
        self.store = store
        self.items = DiskSort()

    def add(self, record: RepartitionRecord) -> Iterable[Event]:
        for items in record.items.values():
            self.items.add(items)
        return ()

    def flush(self, reason: str) -> Iterator[Event]:
        for event in self._assemble(reason):
            if isinstance(event, Closed) and not self.rules.resumes:
                # Its session gets it at the time at which the daemon would have closed it.
                event.at = max(event.window.deadline(self.rules)[0], event.window.last)
            yield event

    def _assemble(self, reason: str) -> Iterator[Event]:
        rules, next_ref = self.rules, 0
        if not rules.resumes:  # Services' clocks differ, so no span of a trace is taken to be late.
            rules = replace(rules, quiet=_NEVER, idle=_NEVER, max_age=_NEVER)
        for key in self.items.keys_in_order():
            assembler = Assembler(rules, self.store, State(next_ref=next_ref))
            for items in self.items.items_of(key):
                yield from assembler.add(lone_record(items, Watermark(items[-1].time, 0, {})))
            yield from assembler.flush(reason)
            next_ref = assembler.state.next_ref


@dataclass
class StoredWindows:
    plan: Plan
    rules_for: Callable[[Scope], Rules]
    observer: Observer | None = None
    window_observer: WindowObserver | None = None
    keeps_spans: bool = False
    """A session has its spans even if no task reads them."""
    partitions: Mapping["TopicPartition", "Progress"] = field(default_factory=dict)
    """Those whose records are to be added. With none, the spans come through `add_untimed`."""
    is_scored: Callable[[Scope, Closed], bool] = lambda _scope, _closed: True

    def __post_init__(self) -> None:
        self.routing = Routing(self.plan)
        kind = Assembler if self.partitions else SortingAssembler
        self._assemblers: dict[Scope, Assembler | SortingAssembler] = {
            scope: kind(self.rules_for(scope), Store(BODIES_IN_MEMORY))
            for scope in assembled_for(self.plan.tasks)
        }

    @property
    def streaming(self) -> Mapping[Scope, Assembler]:
        return {scope: each for scope, each in self._assemblers.items() if isinstance(each, Assembler)}

    def add_untimed(self, groups: Iterable[SpanGroup], logs: Iterable[SpanLogs]) -> None:
        if traces := self._assemblers.get("trace"):
            items: list[Item] = []
            for group in groups:
                for span in group.spans:
                    alone = SpanGroup([span], group.encoded_resource, group.own)
                    items += self.routing.items_of([alone], _end_time(span), 0)
            for each in logs:
                time_ns = time_ns_of(wire.LogRecord.FromString(each.records[-1]))
                items += self.routing.items_of([each], time_ns // 10**6, 0)
            traces.add(lone_record(items))

    def add_records(
        self, records: Sequence["ConsumerRecord"], decoded: Sequence[Decoded]
    ) -> Iterator[Closing]:
        """`decoded` has the content of each record. Yields what closes as the partitions' times move on."""
        if not (traces := self.streaming.get("trace")):
            return
        indexes: dict[tuple[str, int], list[int]] = defaultdict(list)
        for index, record in enumerate(records):
            indexes[record.topic, record.partition].append(index)
        items, watermarks = {}, {}
        for partition, progress in self.partitions.items():
            name = source_name(*partition)
            if own := indexes.get(partition):
                items[name] = progress.route(
                    [records[i] for i in own], [decoded[i] for i in own], self.routing
                )
            watermarks[name] = progress.watermark(0)
        sources = Counter(partition.topic for partition in self.partitions)
        yield from self._close("trace", traces.add(RepartitionRecord(items, watermarks, sources, 1)))
        yield from self._to_sessions([], Watermark(traces.state.now, 0, onward(traces.state.gaps)))

    def finish(self) -> Iterator[Closing]:
        """Closes all that is open: every trace, and then every session."""
        for scope, assembler in self._assemblers.items():
            yield from self._close(scope, assembler.flush("end"))

    def close(self) -> None:
        for assembler in self._assemblers.values():
            assembler.store.close()
            if isinstance(assembler, SortingAssembler):
                assembler.items.close()

    def _close(self, scope: Scope, events: Iterable[Event]) -> Iterator[Closing]:
        store, session_idle = self._assemblers[scope].store, self.rules_for("session").idle / 1000
        for taken, _ in in_slices(events):
            closing = Closing(self.plan, scope, store, session_idle, self.observer)
            closing.sends_spans |= self.keeps_spans
            for event in taken:
                is_scored = isinstance(event, Closed) and self.is_scored(scope, event)
                subject = closing.take(event, scored=is_scored)
                if subject and self.window_observer:
                    self.window_observer(scope, subject)
            yield closing
            if closing.for_sessions:
                yield from self._to_sessions(closing.for_sessions)

    def _to_sessions(self, items: list[Item], watermark: Watermark | None = None) -> Iterator[Closing]:
        if sessions := self._assemblers.get("session"):
            yield from self._close("session", sessions.add(lone_record(items, watermark)))


def _end_time(span: bytes) -> int:
    with suppress(DecodeError):  # Routing counts it.
        head = wire.SpanHead.FromString(span)
        return int(head.end_time_unix_nano or head.start_time_unix_nano) // 10**6
    return 0
