"""The one assembler, for traces and for sessions.

Items wait until every source has passed their time, and are then taken in order of time. So the windows
depend on the source's log alone: not on how sources interleave, on repeats, or on how fast the log is read.
"""

from collections import Counter
from collections.abc import Iterable
from heapq import heapify, heappop, heappush
from typing import ClassVar, TypeAlias

from msgspec import Struct

from spanscore.config.windows import Rules
from spanscore.windows.gaps import NOTHING, may_have_lost, widened
from spanscore.windows.items import is_span_key, source_name
from spanscore.windows.records import IS_LEFT_OUT, IS_LOGS, IS_NO_CALL, Item, RepartitionRecord
from spanscore.windows.state import KEY_BYTES, OpenWindow, State
from spanscore.windows.store import Store

TOO_LARGE, EVICTED = "too_large", "evicted"
_SHARE_FOR_CLOSED_KEYS = 0.25
_FILL_AFTER_EVICTING = 0.9


class Closed(Struct, gc=False):
    key: bytes
    window: OpenWindow
    at: int
    closed_by: str
    damaged: bool
    """A limit or a gap may have cost it items, even if no parent is missing."""
    offset: int = 0
    """Of the record that caused it."""

    @property
    def refs(self) -> Iterable[int]:
        """Whoever takes the event must drop these from the store."""
        return self.window.refs.values()


class Joined(Struct, gc=False):
    """An open trace has named its session."""

    key: bytes
    session: bytes
    at: int
    began: int
    offset: int = 0
    refs: ClassVar[Iterable[int]] = ()


Event: TypeAlias = Closed | Joined


class Assembler:
    def __init__(self, rules: Rules, store: Store, state: State | None = None) -> None:
        self.rules = rules
        self.store = store
        self.state = state or State()
        self.counts: Counter[str] = Counter()
        """Items that were `repeated`, `late` or `late_logs`, and times that its topic was found `emptied`."""
        self.slowest = self._slowest_source()
        """The time and the name of the source that holds the watermark back."""
        self.without_call = sum(bool(window.flags & IS_NO_CALL) for window in self.state.open.values())
        """How many open windows have no model call."""
        self._events: list[Event] = []
        self._schedule_all()

    def add(self, record: RepartitionRecord) -> list[Event]:
        """Queues its items, advances to the slowest watermark, and returns what happened up to then."""
        self._notice_breaks(record)
        state = self.state
        for source, items in record.items.items():
            self._queue(source, items)
        for source, watermark in record.watermarks.items():
            time, offset = state.watermarks.get(source, (-1, -1))
            if watermark.time >= time:  # Otherwise it is from a replay, or from a former owner.
                state.watermarks[source] = (
                    watermark.time,
                    max(watermark.offset, offset) if watermark.time == time else watermark.offset,
                )
            state.gaps = widened(state.gaps, watermark.gaps)
        if record.watermarks:
            state.sources = record.sources
            self.slowest = self._slowest_source()
        state.blind &= not self.slowest[0]  # The gap lasts until every source has sent a watermark.
        self._advance(self.slowest[0])
        self._evict()
        return self._take_events()

    def flush(self, reason: str) -> list[Event]:
        """Closes every window, as if no more could come."""
        state = self.state
        while state.waiting:
            self._advance(state.waiting[0][0] + 1)
        for key, window in list(state.open.items()):
            self._close(key, max(state.now, window.last + self.rules.quiet), reason)
        return self._take_events()

    @property
    def fill(self) -> float:
        """The share of its limits that is in use."""
        state, rules = self.state, self.rules
        return max(state.size / max(rules.max_disk, 1), state.memory / max(rules.max_memory, 1))

    def _slowest_source(self) -> tuple[int, str]:
        state = self.state
        names = (source_name(topic, n) for topic, count in state.sources.items() for n in range(count))
        return min(((state.watermarks.get(name, (0, 0))[0], name) for name in names), default=(0, ""))

    def _notice_breaks(self, record: RepartitionRecord) -> None:
        """Lost records, or keys that have moved to other partitions, leave a gap up to this record."""
        state = self.state
        if record.continues and not state.fanout and not state.blind:
            self.counts["emptied"] += 1
            state.blind = True
        if state.blind or state.fanout not in (0, record.fanout):
            times = [item.time for items in record.items.values() for item in items]
            times += [watermark.time for watermark in record.watermarks.values()]
            state.gaps = widened(state.gaps, {NOTHING: max(times, default=state.now)})
        state.fanout = record.fanout

    def _queue(self, source: str, items: list[Item]) -> None:
        state = self.state
        passed, sent_through = state.watermarks.get(source, (-1, -1))
        for item in items:
            if item.offset < sent_through and item.time <= passed:
                self.counts["repeated"] += 1
                continue
            ref, size = state.next_ref, len(item.body)
            self.store.put(ref, item.body)
            item.body = b""
            heappush(state.waiting, (max(item.time, passed), source, item.offset, ref, size, item))
            state.next_ref += 1
            state.size += size

    def _advance(self, clock: int) -> None:
        """Goes through all that happens before that time."""
        state, waiting = self.state, self.state.waiting
        while waiting and waiting[0][0] < clock:
            if (time := waiting[0][0]) > state.now:
                self._close_before(time)
            self._admit_next()
        self._close_before(clock)

    def _close_before(self, time: int) -> None:
        """The schedule is not updated when a deadline moves on, so each is checked as it comes up."""
        state, schedule = self.state, self._schedule
        while schedule and schedule[0][0] < time:
            due, key = heappop(schedule)
            if (window := state.open.get(key)) and window.due == due:
                window.due, reason = window.deadline(self.rules)
                if window.due > due:
                    heappush(schedule, (window.due, key))
                else:
                    self._close(key, max(due, state.now), reason)
        state.now = max(state.now, time)
        if len(schedule) > 2 * len(state.open) + 1000:
            self._schedule_all()

    def _admit_next(self) -> None:
        state, rules = self.state, self.rules
        _, _, _, ref, size, item = heappop(state.waiting)
        window = state.open.get(item.key) or self._open(item)
        if window is None or item.id in window.refs:
            self.counts["repeated" if window else _kind_of_late(item)] += 1
            self.store.drop([ref])
            state.size -= size
            return
        self.without_call -= bool(window.flags & IS_NO_CALL and not item.flags & IS_NO_CALL)
        window.admit(item, ref, size, state.now)
        state.members += 1
        if item.session and not window.session:
            window.session = item.session
            self._events.append(Joined(item.key, item.session, state.now, window.began))
        if len(window.refs) > rules.max_items or window.size > rules.max_size:
            self._close(item.key, state.now, TOO_LARGE)
        elif (due := window.deadline(rules)[0]) < window.due:
            window.due = due
            heappush(self._schedule, (due, item.key))

    def _open(self, item: Item) -> OpenWindow | None:
        """None if the item is late."""
        state, key = self.state, item.key
        if cut := key in state.closed or key in state.closed_before:
            if not self.rules.resumes:
                return None
            state.closed.discard(key)
            state.closed_before.discard(key)
        never = state.now + self.rules.max_age + 1
        window = state.open[key] = OpenWindow(state.now, state.now, item.began, never, cut=cut)
        self.without_call += 1
        return window

    def _close(self, key: bytes, at: int, reason: str) -> None:
        state, by_limit = self.state, reason in (TOO_LARGE, EVICTED)
        window = state.open.pop(key)
        state.members -= len(window.refs)
        state.size -= window.size
        self.without_call -= bool(window.flags & IS_NO_CALL)
        may_reopen = self.rules.resumes or window.flags & IS_LOGS  # After logs alone, spans may yet come.
        if by_limit or not may_reopen:
            self._remember(key, at)
        # A span and its logs are sampled apart from traces, so only a loss can have taken any.
        is_span = not self.rules.resumes and is_span_key(key)
        gaps = {NOTHING: state.gaps.get(NOTHING, -1)} if is_span else state.gaps
        is_part = by_limit or window.cut or bool(window.flags & IS_LEFT_OUT)
        damaged = is_part or may_have_lost(gaps, key, window.began)
        self._events.append(Closed(key, window, at, reason, damaged))

    def _remember(self, key: bytes, at: int) -> None:
        """Keeps a closed key, to tell its late items, for at least `max_age` unless memory runs out."""
        state, rules = self.state, self.rules
        is_full = 2 * len(state.closed) * KEY_BYTES > rules.max_memory * _SHARE_FOR_CLOSED_KEYS
        if is_full or at - state.closed_since > rules.max_age:
            state.closed, state.closed_before, state.closed_since = set(), state.closed, at
        state.closed.add(key)

    def _evict(self) -> None:
        """Closes the oldest windows once the limits are passed."""
        # Pausing instead would deadlock: the watermarks that close windows are further down the same log.
        if self.fill <= 1:
            return
        for key in list(self.state.open):
            if self.fill > _FILL_AFTER_EVICTING:
                self._close(key, self.state.now, EVICTED)
        while self.fill > _FILL_AFTER_EVICTING and self.state.waiting:
            self._admit_next()
            for key in list(self.state.open):
                self._close(key, self.state.now, EVICTED)

    def _schedule_all(self) -> None:
        for window in self.state.open.values():
            window.due = window.deadline(self.rules)[0]
        self._schedule = [(window.due, key) for key, window in self.state.open.items()]
        heapify(self._schedule)

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        return events


def _kind_of_late(item: Item) -> str:
    if item.flags & IS_LOGS:
        return "late_logs"
    return "repeated" if is_span_key(item.key) else "late"  # Only that same span can have closed such a key.
