"""Takes closed windows out of the store: offers each to the tasks, and sends each trace to its session."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from spanscore.spans.errors import BadSpan
from spanscore.spans.subject import Scope
from spanscore.tasks.funnel import Skip
from spanscore.tasks.plan import Plan
from spanscore.tasks.records import StoredTarget
from spanscore.tasks.selection import Observer, Selection, TaskSelection, environment_of
from spanscore.windows.assembler import TOO_LARGE, Closed, Event, Joined
from spanscore.windows.gaps import NOTHING, coverage_of, keeper
from spanscore.windows.items import in_parts, joined
from spanscore.windows.records import Item, StoredTurn
from spanscore.windows.session import Session, Turn, reads_spans, session_key, turn_of
from spanscore.windows.store import Store
from spanscore.windows.trace import Trace, spans_from

_E = TypeVar("_E", bound=Event)

_SLICE_BYTES = 2 * 2**20
_EVENT_BYTES = 1000
_SPAN_ID_BYTES, _TRACE_ID_BYTES = 8, 16
_LOST_TURN = b"\xc0"
"""MessagePack's nil, in the partition of a trace that was refused."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(StoredTurn | None).decode


def in_slices(events: Iterable[_E]) -> Iterator[tuple[list[_E], int]]:
    """With their sizes. One watermark can close gigabytes of windows, too much to hold in memory."""
    taken: list[_E] = []
    size = 0
    for event in events:
        taken.append(event)
        size += _EVENT_BYTES + (event.window.size if isinstance(event, Closed) else 0)
        if size >= _SLICE_BYTES:
            yield taken, size
            taken, size = [], 0
    if taken:
        yield taken, size


def announcement(session: bytes, trace_id: bytes, time: int, offset: int, began: int) -> Item:
    """Keeps the session open until that trace's turn comes, however long it runs."""
    return Item(session, trace_id + b"?", time, offset, began, parent=trace_id)


class Closing(Selection):
    def __init__(
        self, plan: Plan, scope: Scope, store: Store, session_idle: float, observer: Observer | None = None
    ) -> None:
        super().__init__(plan.in_scope(scope), observer)
        self.for_sessions: list[Item] = []
        self._scope = scope
        self._rules = plan.fields
        self._notes_environment = any(task.notes_environment for task in plan.tasks)
        self._store = store
        self._session_idle = round(session_idle * 1000)
        self._reading_spans = {task for task in plan.in_scope("session") if reads_spans(task)}
        self.hands_on_spans = bool(self._reading_spans)
        """Whether a turn carries its trace's spans, or only what was said."""
        self._coverage = coverage_of(plan.in_scope("session"))
        self._keeps_session = keeper(self._coverage)

    def take(self, event: Event, *, scored: bool = True) -> Trace | Session | None:
        if isinstance(event, Joined):
            if self._keeps_session(event.session):
                began = event.began - self._session_idle
                self.for_sessions.append(
                    announcement(event.session, event.key, event.at, event.offset, began)
                )
            return None
        subject = self._trace(event) if self._scope == "trace" else self._session(event)
        self._store.drop(event.refs)
        if scored and (subject or event.damaged or self._scope == "trace"):
            self.seen += 1
            for share in self.shares:
                self._offer(share, event, subject)
        return subject

    def _offer(self, share: TaskSelection, closed: Closed, subject: Trace | Session | None) -> None:
        task = share.task
        lacks_spans = isinstance(subject, Session) and not subject.has_spans and task in self._reading_spans
        if subject and not lacks_spans and (task.scores_incomplete or not subject.incomplete):
            share.offer(subject)
        elif task.reads_unsampled or task.sampler.keeps(
            closed.key
        ):  # No filter can be trusted on a fragment.
            share.skipped[Skip.TOO_LARGE if closed.closed_by == TOO_LARGE else Skip.INCOMPLETE] += 1
        else:
            share.not_sampled += 1

    def _trace(self, closed: Closed) -> Trace | None:
        bodies = self._bodies(closed, _SPAN_ID_BYTES)
        try:
            spans = spans_from(bodies, self._rules)
        except (msgspec.DecodeError, BadSpan):  # A limit or a loss took some parts of a large span.
            spans = []
        trace = Trace(spans, closed.closed_by, closed.damaged or not closed.window.whole) if spans else None
        if closed.window.session and self._coverage != NOTHING:
            self._to_session(closed, trace, bodies)
        return trace

    def _to_session(self, closed: Closed, trace: Trace | None, bodies: list[bytes]) -> None:
        announced, began = closed.window.session, closed.window.began - self._session_idle
        session = (trace and session_key(trace.field("session_id"))) or announced
        if session != announced and self._keeps_session(announced):  # The root named another: wait no more.
            self.for_sessions.append(Item(announced, closed.key, closed.at, closed.offset, began))
        if self._keeps_session(session):
            body = self._turn(trace, bodies) if trace else _LOST_TURN
            self.for_sessions += in_parts(
                Item(session, closed.key, closed.at, closed.offset, began, body=body)
            )

    def _turn(self, trace: Trace, bodies: list[bytes]) -> bytes:
        turn = turn_of(trace, bodies if self.hands_on_spans else [])
        if self._notes_environment:
            turn.target.environment = environment_of(trace)
        return _encode_turn(turn)

    def _session(self, closed: Closed) -> Session | None:
        try:
            found = list(map(_decode_turn, self._bodies(closed, _TRACE_ID_BYTES)))
        except msgspec.DecodeError:
            found = [None]
        closed.damaged |= None in found
        turns = [turn for turn in found if turn]
        return Session(closed.key, turns, closed.closed_by, closed.damaged, self._rules) if turns else None

    def _bodies(self, closed: Closed, id_bytes: int) -> list[bytes]:
        if closed.closed_by == TOO_LARGE:
            return []
        get = self._store.get
        return list(joined([(name, get(ref)) for name, ref in closed.window.refs.items()], id_bytes))


def _encode_turn(turn: Turn) -> bytes:
    return _encode(StoredTurn(StoredTarget.of(turn.target), turn.start_ns, turn.fields, turn.bodies))


def _decode_turn(body: bytes) -> Turn | None:
    stored = _decode(body)
    return Turn(stored.target.load(), stored.start_ns, stored.fields, stored.bodies) if stored else None
