"""Both assemblers in one process, for `backfill`: it finds the daemon's windows with no internal topic."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from spanscore.spans.subject import Scope
from spanscore.tasks.plan import Plan, assembled_for
from spanscore.windows.assembler import Assembler, Closed
from spanscore.windows.closing import Closing, in_slices
from spanscore.windows.gaps import onward
from spanscore.windows.items import RepartitionRecord, Watermark, lone_record
from spanscore.windows.routing import Routing
from spanscore.windows.state import RulesFor
from spanscore.windows.store import BODIES_IN_MEMORY, Store

IsScored: TypeAlias = Callable[[Scope, Closed], bool]


class LogWindows:
    def __init__(self, plan: Plan, rules_for: RulesFor) -> None:
        self.routing = Routing(plan)
        self.assemblers: Mapping[Scope, Assembler] = {
            scope: Assembler(rules_for(scope), Store(BODIES_IN_MEMORY)) for scope in assembled_for(plan.tasks)
        }
        self._plan = plan
        self._session_idle = rules_for("session").idle / 1000

    def take(self, parcel: RepartitionRecord, is_scored: IsScored) -> Iterator[Closing]:
        for closing in self._add("trace", parcel, is_scored):
            yield closing
            yield from self._add("session", lone_record(closing.for_sessions), is_scored)
        traces = self.assemblers["trace"].state
        yield from self._add(
            "session", lone_record([], Watermark(traces.now, 0, onward(traces.gaps))), is_scored
        )

    def close(self) -> None:
        for assembler in self.assemblers.values():
            assembler.store.close()

    def _add(self, scope: Scope, parcel: RepartitionRecord, is_scored: IsScored) -> Iterator[Closing]:
        if not (assembler := self.assemblers.get(scope)):
            return
        for taken, _ in in_slices(assembler.add(parcel)):
            closing = Closing(self._plan, scope, assembler.store, self._session_idle)
            for event in taken:
                closing.take(event, scored=isinstance(event, Closed) and is_scored(scope, event))
            yield closing
