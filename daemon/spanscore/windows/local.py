"""Both assemblers in one process, for the commands that have no internal topics."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeAlias

from msgspec.structs import replace

from spanscore.spans.otlp import SpanGroup
from spanscore.subject import Scope, Subject
from spanscore.tasks.plan import Plan
from spanscore.tasks.selection import Witness
from spanscore.windows.assembler import Assembler, Closed, Event
from spanscore.windows.closing import Closing, announcement, in_slices
from spanscore.windows.gaps import onward
from spanscore.windows.items import Item, Mark, Parcel, source_name
from spanscore.windows.routing import Routing
from spanscore.windows.scopes import assembled_for
from spanscore.windows.state import Rules
from spanscore.windows.store import BODIES_IN_MEMORY, Store
from spanscore.windows.trace import Trace

RulesFor: TypeAlias = Callable[[Scope], Rules]
Observer: TypeAlias = Callable[[Scope, Subject], None]
"""Is shown every window, whether or not a task takes it."""

_NEVER = 2**60
_ONLY = source_name("", 0)


def _parcel(items: list[Item], mark: Mark | None = None) -> Parcel:
    return Parcel({_ONLY: items}, {_ONLY: mark} if mark else {}, {"": 1}, 1)


class _Local:
    def __init__(self, plan: Plan, rules_for: RulesFor) -> None:
        self.routing = Routing(plan)
        self.assemblers: Mapping[Scope, Assembler] = {
            scope: Assembler(rules_for(scope), Store(BODIES_IN_MEMORY)) for scope in assembled_for(plan.tasks)
        }
        self._plan = plan
        self._session_idle = rules_for("session").idle / 1000

    def close(self) -> None:
        for assembler in self.assemblers.values():
            assembler.store.close()

    def _closing(self, scope: Scope, witness: Witness | None = None) -> Closing:
        return Closing(self._plan, scope, self.assemblers[scope].store, self._session_idle, witness)


class LogWindows(_Local):
    """For records of a topic: it finds the windows that the daemon finds."""

    def take(self, parcel: Parcel, is_scored: Callable[[Scope, Closed], bool]) -> Iterator[Closing]:
        traces = self.assemblers["trace"]
        for closing in self._closings("trace", traces.add(parcel), is_scored):
            yield closing
            yield from self._to_sessions(_parcel(closing.for_sessions), is_scored)
        yield from self._to_sessions(
            _parcel([], Mark(traces.state.now, 0, onward(traces.state.gaps))), is_scored
        )

    def _to_sessions(self, parcel: Parcel, is_scored: Callable[[Scope, Closed], bool]) -> Iterator[Closing]:
        if sessions := self.assemblers.get("session"):
            yield from self._closings("session", sessions.add(parcel), is_scored)

    def _closings(
        self, scope: Scope, events: list[Event], is_scored: Callable[[Scope, Closed], bool]
    ) -> Iterator[Closing]:
        for taken, _ in in_slices(events):
            closing = self._closing(scope)
            for event in taken:
                closing.take(event, scored=isinstance(event, Closed) and is_scored(scope, event))
            yield closing


class FileWindows(_Local):
    """Files have no log time. So a trace is all its spans, and the spans' own times divide sessions."""

    def __init__(
        self, plan: Plan, rules_for: RulesFor, witness: Witness | None, observer: Observer | None
    ) -> None:
        def untimed_traces(scope: Scope) -> Rules:
            rules = rules_for(scope)
            return replace(rules, quiet=_NEVER, idle=_NEVER, max_age=_NEVER) if scope == "trace" else rules

        super().__init__(plan, untimed_traces)
        self._quiet = rules_for("trace").quiet
        self._witness = witness
        self._observer = observer
        self._events: dict[Scope, list[Event]] = {scope: [] for scope in self.assemblers}
        self._lacking: set[bytes] = set()
        """Sessions of which a trace was refused, so that its time is unknown."""

    def add(self, groups: Iterable[SpanGroup]) -> None:
        if traces := self.assemblers.get("trace"):
            now = traces.state.now
            self._events["trace"] += traces.add(
                _parcel(self.routing.items_of(groups, now, 0), Mark(now + 1, 0, {}))
            )

    def finish(self) -> Iterator[Closing]:
        for scope, assembler in self.assemblers.items():
            closed = (
                event for event in self._events[scope] + assembler.flush("end") if isinstance(event, Closed)
            )
            for taken, _ in in_slices(closed):
                closing = self._closing(scope, self._witness)
                for event in taken:
                    self._take(scope, event, closing)
                yield closing

    def _take(self, scope: Scope, closed: Closed, closing: Closing) -> None:
        closed.damaged |= scope == "session" and closed.key in self._lacking
        subject = closing.take(closed)
        if subject and self._observer:
            self._observer(scope, subject)
        items, closing.for_sessions = closing.for_sessions, []
        if not isinstance(subject, Trace):
            self._lacking.update(item.key for item in items)
        elif items:
            start, end = subject.start_ns // 10**6, subject.end_ns // 10**6 + self._quiet
            timed = [announcement(items[-1].key, closed.key, min(start, end), 0, 0)]
            timed += [replace(item, time=end) for item in items]
            self._events["session"] += self.assemblers["session"].add(_parcel(timed))
