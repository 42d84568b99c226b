"""The windows of stored spans, for `eval` and `preview`.

Files have no log time. So a trace is all its spans in the input, and the spans' own times divide a session.
Items are sorted on disk and then assembled one key at a time, so no number of windows evicts any.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TypeAlias

from msgspec.structs import replace

from spanscore.spans.otlp import SpanGroup
from spanscore.spans.subject import Scope, Subject
from spanscore.tasks.plan import Plan, assembled_for
from spanscore.tasks.selection import Observer
from spanscore.windows.assembler import Assembler, Closed, Event
from spanscore.windows.closing import Closing, announcement, in_slices
from spanscore.windows.disk_sort import DiskSort
from spanscore.windows.items import Watermark, lone_record
from spanscore.windows.routing import Routing
from spanscore.windows.state import RulesFor, State
from spanscore.windows.store import BODIES_IN_MEMORY, Store
from spanscore.windows.trace import Trace

WindowObserver: TypeAlias = Callable[[Scope, Subject], None]
"""Is shown every window, whether or not a task takes it."""

_NEVER = 2**60


class FileWindows:
    def __init__(
        self,
        plan: Plan,
        rules_for: RulesFor,
        observer: Observer | None = None,
        window_observer: WindowObserver | None = None,
        *,
        keeps_spans: bool = False,
    ) -> None:
        """With `keeps_spans`, a session has its spans even if no task reads them."""
        self.routing = Routing(plan)
        self._plan = plan
        self._rules_for = rules_for
        self._observer = observer
        self._window_observer = window_observer
        self._keeps_spans = keeps_spans
        self._spools = {scope: DiskSort() for scope in assembled_for(plan.tasks)}
        self._batches = 0
        """Stands in for the time of a trace's items."""
        self._lacking: set[bytes] = set()
        """Sessions of which a trace was refused, so that its time is unknown."""

    def add(self, groups: Iterable[SpanGroup]) -> None:
        if spool := self._spools.get("trace"):
            self._batches += 1
            spool.add(self.routing.items_of(groups, self._batches, 0))

    def finish(self) -> Iterator[Closing]:
        """A few windows at a time: every trace, and then every session."""
        session_idle = self._rules_for("session").idle / 1000
        for scope in self._spools:
            with closing(Store(BODIES_IN_MEMORY)) as store:
                closed = (event for event in self._assemble(scope, store) if isinstance(event, Closed))
                for taken, _ in in_slices(closed):
                    selection = Closing(self._plan, scope, store, session_idle, self._observer)
                    selection.hands_on_spans |= self._keeps_spans
                    for event in taken:
                        self._take(scope, event, selection)
                    yield selection

    def close(self) -> None:
        for spool in self._spools.values():
            spool.close()

    def _assemble(self, scope: Scope, store: Store) -> Iterator[Event]:
        spool, rules, next_ref = self._spools[scope], self._rules_for(scope), 0
        if scope == "trace":
            rules = replace(rules, quiet=_NEVER, idle=_NEVER, max_age=_NEVER)
        for key in spool.windows():
            assembler = Assembler(rules, store, State(next_ref=next_ref))
            for items in spool.items_of(key):
                yield from assembler.add(lone_record(items, Watermark(items[-1].time, 0, {})))
            yield from assembler.flush("end")
            next_ref = assembler.state.next_ref

    def _take(self, scope: Scope, closed: Closed, selection: Closing) -> None:
        closed.damaged |= scope == "session" and closed.key in self._lacking
        subject = selection.take(closed)
        if subject and self._window_observer:
            self._window_observer(scope, subject)
        items, selection.for_sessions = selection.for_sessions, []
        if not isinstance(subject, Trace):
            self._lacking.update(item.key for item in items)
        elif items:  # They get the times that they would have had in the daemon.
            start, end = subject.start_ns // 10**6, subject.end_ns // 10**6 + self._rules_for("trace").quiet
            announced = announcement(items[-1].key, closed.key, min(start, end), 0, 0)
            self._spools["session"].add([announced, *(replace(item, time=end) for item in items)])
