"""Takes closed windows out of the store: offers each to the tasks, and sends each trace to its session."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from spanscore.spans.errors import BadSpan, UnfinishedSpan
from spanscore.spans.logs import with_logs
from spanscore.spans.span import Span
from spanscore.spans.subject import Scope
from spanscore.tasks.funnel import Skip
from spanscore.tasks.plan import Plan, Task
from spanscore.tasks.records import StoredTarget
from spanscore.tasks.selection import Observer, Selection, TaskSelection, environment_of
from spanscore.tasks.variables import SpanInTrace
from spanscore.windows.assembler import TOO_LARGE, Closed, Event, Joined
from spanscore.windows.gaps import NOTHING, coverage_of, keeper, keeps_all
from spanscore.windows.items import SPAN_ID_BYTES, TRACE_ID_BYTES, in_parts, is_span_key, joined
from spanscore.windows.records import (
    IS_LOGS,
    IS_ONE_SESSION,
    LOGS_MARK,
    Item,
    StoredTurn,
    decode_logs_body,
    decode_span_body,
)
from spanscore.windows.session import Session, Turn, reads_spans, session_key, turn_of
from spanscore.windows.store import Store
from spanscore.windows.trace import Trace, spans_from

_E = TypeVar("_E", bound=Event)
_SLICE_BYTES = 2 * 2**20
_EVENT_BYTES = 1000
_LOST_TURN = b"\xc0"
"""MessagePack's nil, in the place of a trace that was refused."""

_encode = msgspec.msgpack.Encoder().encode
_decode_turn = msgspec.msgpack.Decoder(StoredTurn | None).decode


def in_slices(events: Iterable[_E]) -> Iterator[tuple[list[_E], int]]:
    """The events a few MB at a time, with each slice's size. One watermark can close gigabytes of windows."""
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
    """Selects from one slice of closed windows, and collects the turns that go on to sessions.

    Its tasks see different subjects (windows, or the spans in them), so each counts what it has seen.
    """

    def __init__(
        self,
        plan: Plan,
        scope: Scope,
        store: Store,
        session_idle: float,
        observer: Observer | None = None,
        *,
        only_sampled: bool = False,
    ) -> None:
        """With `only_sampled`, `take` does not decode or return a trace that no task samples."""
        awaiting = [task for task in plan.tasks if task.awaits_logs and scope == "trace"]
        super().__init__([*plan.in_scope(scope), *awaiting], observer)
        self.for_sessions: list[Item] = []
        self._plan = plan
        self._scope = scope
        self._store = store
        self._session_idle = round(session_idle * 1000)
        self._reading_spans = {task for task in plan.in_scope("session") if reads_spans(task)}
        self.sends_spans = bool(self._reading_spans)
        """Whether a turn carries its trace's spans, or only what was said."""
        self._notes_environment = any(task.notes_environment for task in plan.tasks)
        self._coverage = coverage_of(plan.in_scope("session"))
        self._keeps_session = keeper(self._coverage)
        self._keeps_trace = keeper(coverage_of(plan.in_scope("trace"))) if only_sampled else keeps_all

    def take(self, event: Event, *, scored: bool = True) -> Trace | Session | None:
        subject = None
        if isinstance(event, Joined):
            if self._keeps_session(event.session):
                began = event.began - self._session_idle
                self.for_sessions.append(
                    announcement(event.session, event.key, event.at, event.offset, began)
                )
        elif event.window.flags & IS_LOGS:
            pass  # Their span never came.
        elif self._scope == "trace" and is_span_key(event.key):
            if scored:
                self._offer_call(event)
        else:
            subject = self._trace(event) if self._scope == "trace" else self._session(event)
            if scored and (subject or event.damaged or self._scope == "trace"):
                self._offer_window(event, subject)
        self._store.drop(event.refs)
        return subject

    def _offer_window(self, closed: Closed, subject: Trace | Session | None) -> None:
        for share in self.shares:
            task = share.task
            if task.awaits_logs:
                continue
            if task.scope == "span" and isinstance(subject, Trace):
                _offer_members(share, subject)
                continue
            share.seen += 1
            lacks_spans = (
                isinstance(subject, Session) and not subject.has_spans and task in self._reading_spans
            )
            if subject and not lacks_spans and (task.scores_incomplete or not subject.incomplete):
                share.offer(subject)
            else:
                _skip_fragment(share, closed, closed.key)

    def _offer_call(self, closed: Closed) -> None:
        """A model call that has waited for its log records."""
        spans, trace_id = self._spans(self._bodies(closed, SPAN_ID_BYTES)), closed.key[:TRACE_ID_BYTES]
        for share in self.shares:
            task = share.task
            if task.awaits_logs and _may_score(task, trace_id):  # The span stage has counted the others.
                share.seen += 1
                if spans and (task.scores_incomplete or not closed.damaged):
                    share.offer(spans[0])
                else:
                    _skip_fragment(share, closed, trace_id)

    def _trace(self, closed: Closed) -> Trace | None:
        if not self._may_be_sampled(closed):
            return None
        bodies = self._bodies(closed, SPAN_ID_BYTES)
        incomplete = closed.damaged or not closed.window.whole
        spans = self._spans(bodies)
        trace = Trace(spans, closed.closed_by, incomplete, self._plan.root) if spans else None
        if closed.window.session and self._coverage != NOTHING:
            self._to_session(closed, trace, bodies)
        return trace

    def _may_be_sampled(self, closed: Closed) -> bool:
        """A session task has every trace assembled, and most need not be decoded."""
        session, is_certain = closed.window.session, closed.window.flags & IS_ONE_SESSION
        return self._keeps_trace(closed.key) or bool(
            session and (self._keeps_session(session) or not is_certain)
        )

    def _spans(self, bodies: list[bytes]) -> list[Span]:
        """Decodes the spans, with any log records put on them. `bodies` is updated to match."""
        try:
            if any(body.startswith(LOGS_MARK) for body in bodies):
                bodies[:] = _with_their_logs(bodies)
            return spans_from(bodies, self._plan.fields)
        except (msgspec.DecodeError, BadSpan):  # A limit or a loss took some parts of a large item.
            return []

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
        turn = turn_of(trace, bodies if self.sends_spans else [])
        if self._notes_environment:
            turn.target.environment = environment_of(trace)
        return _encode(StoredTurn(StoredTarget.of(turn.target), turn.start_ns, turn.fields, turn.bodies))

    def _session(self, closed: Closed) -> Session | None:
        try:
            found = list(map(_decode_turn, self._bodies(closed, TRACE_ID_BYTES)))
        except msgspec.DecodeError:
            found = [None]
        closed.damaged |= None in found
        turns = [Turn(turn.target.load(), turn.start_ns, turn.fields, turn.bodies) for turn in found if turn]
        if not turns:
            return None
        return Session(
            closed.key, turns, closed.closed_by, closed.damaged, self._plan.fields, self._plan.root
        )

    def _bodies(self, closed: Closed, id_bytes: int) -> list[bytes]:
        if closed.closed_by == TOO_LARGE:
            return []
        get = self._store.get
        return list(joined([(name, get(ref)) for name, ref in closed.window.refs.items()], id_bytes))


def _may_score(task: Task, sampling_key: bytes) -> bool:
    return task.reads_unsampled or task.sampler.keeps(sampling_key)


def _offer_members(share: TaskSelection, trace: Trace) -> None:
    """For a span task whose variables come `from` the rest of the trace."""
    task, matching = share.task, dict[str | None, Sequence[Span]]()
    for span in trace.members:
        share.seen += 1
        if task.scores_incomplete or not trace.incomplete:
            share.offer(SpanInTrace(span, trace.members, matching))
        elif not _may_score(task, span.sampling_key):
            share.not_sampled += 1
        elif task.filter and not task.filter.matches(span):
            share.filtered += 1
        else:
            share.skipped[Skip.INCOMPLETE] += 1


def _skip_fragment(share: TaskSelection, closed: Closed, sampling_key: bytes) -> None:
    """Counts an incomplete window as skipped, without running the filter, which a part could mislead."""
    if _may_score(share.task, sampling_key):
        share.skipped[Skip.TOO_LARGE if closed.closed_by == TOO_LARGE else Skip.INCOMPLETE] += 1
    else:
        share.not_sampled += 1


def _with_their_logs(bodies: list[bytes]) -> list[bytes]:
    logs: dict[bytes, list[bytes]] = defaultdict(list)
    for span_id, records in (decode_logs_body(body[1:]) for body in bodies if body.startswith(LOGS_MARK)):
        logs[span_id] += records
    spans = []
    for body in bodies:
        if not body.startswith(LOGS_MARK):
            resource, encoded = decode_span_body(body)
            with suppress(UnfinishedSpan):  # Release 0.1.0 stored them.
                records = logs.get(Span(encoded, {}).span_id, [])
                spans.append(_encode((resource, with_logs(encoded, records))) if records else body)
    return spans
