"""One sink's queue in memory: it gathers chunks into requests, and sees each score through to its end.

An error does not say whether the sink or a score is at fault. So until the sink accepts another request, it
is only probed, and nothing is dropped. Once it has, a request that fails again is halved. A lone score is
then dropped if it is rejected, and otherwise parked and retried now and then.
"""

import asyncio
import math
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from spanscore.sinks.chunks import ExportChunk, Receipt, Wait
from spanscore.sinks.contract import Crashed, Encoded, Rejected, Sink, TooEarly, TryLater
from spanscore.sinks.status import SinkReporter
from spanscore.spans.subject import Target
from spanscore.tasks.scores import Scores
from spanscore.util.waiting import in_background, within

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_LONGEST_RETRY_AFTER = 600
_PAUSE_FOR_UNTRIED = 1.0
"""The longest that new scores are held back by a failure that may be one bad score's fault."""
_HALVINGS = 3
"""Failures in a row after which single scores are tried, as those are the likeliest to be taken."""
_FREE_REJECTIONS = 7
"""Finding a few bad scores takes some rejections in a row. More mean that the sink is failing."""
_FAILURES_PER_PROBE = 32
_SHORTEST_PARKING, _LONGEST_PARKING = 0.25, 10.0
_SLOW_SECONDS = 1.0
_TICK_SECONDS, _SWEEP_SECONDS = 0.05, 0.2
_MOST_ACCEPTED_LATE = 50_000


@dataclass(eq=False)
class _Request:
    chunks: list[ExportChunk]
    failed_after: int | None = None
    """How many requests had been sent when these scores first failed."""
    was_rejected_alone: bool = False
    is_probe: bool = False
    due: float = 0.0
    """When to retry it, if it is parked."""
    trouble: str | None = None
    """The error that it keeps getting, if its own scores may be the cause."""
    sent_at: float = 0.0
    is_overdue: bool = False
    """Some of its scores were taken back while it was in flight."""


class Outbox:
    def __init__(self, name: str, sink: Sink) -> None:
        self.name = name
        self.sink = sink
        self.status = SinkReporter(name)
        self._untried: deque[ExportChunk] = deque()
        self._retries: deque[_Request] = deque()
        self._parked: list[_Request] = []
        self._in_flight: set[_Request] = set()
        self._receipts: set[Receipt] = set()
        self._changed = asyncio.Event()
        self._sent = self._newest_accepted = 0
        """Requests are numbered as they are sent."""
        self._failures = 0
        """Failed requests since the sink last answered."""
        self._is_rejecting = False
        self._last_accepted: ExportChunk | None = None
        self._trouble: str | None = None
        self._outage_ended = 0.0
        self._not_before = self._untried_not_before = self._swept_at = 0.0
        self._sent_at = self._slow_at = -math.inf
        self._spacing = sink.linger[0]
        self._accepted_late: set[str] = set()
        """The ids of scores that the sink took after their caller had taken them back."""

    @property
    def is_behind(self) -> bool:
        """A score that was posted now would most likely have to wait."""
        now = time.monotonic()
        was_slow = now - self._slow_at < 2 * _LONGEST_PAUSE
        lingers_long = self._sent_at + self._spacing - now > self.sink.linger[0] + _SLOW_SECONDS
        return was_slow or lingers_long or (self._trouble is not None and bool(self._receipts))

    async def still_lacking(self, scores: Scores) -> Scores:
        """Leaves out the queued scores that a slow request delivered after they were taken back."""
        while any(request.is_overdue for request in self._in_flight):  # noqa: ASYNC110
            await asyncio.sleep(_SWEEP_SECONDS)
        if not self._accepted_late:
            return scores
        targets, outcomes = [], []
        for target, outcome, ids in zip(scores.targets, scores.outcomes, _score_ids(scores), strict=True):
            if ids <= self._accepted_late:
                self._accepted_late -= ids
            else:
                targets.append(target)
                outcomes.append(outcome)
        return scores.holding(targets, outcomes)

    def post(self, parts: Sequence[Encoded], receipt: Receipt) -> None:
        """The caller must hand the receipt to `release`, however its wait ends."""
        for part in parts:
            self._untried.extend(ExportChunk(part.scores, part.body, receipt).fitted(self.sink))
            receipt.outstanding += part.count
        self._receipts.add(receipt)
        self.status.stats.pending += receipt.outstanding
        self._changed.set()

    def release(self, receipt: Receipt) -> None:
        self._receipts.discard(receipt)
        self.status.stats.pending -= receipt.outstanding
        receipt.outstanding = 0

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """Sends for as long as the block runs. Whoever still waits for a receipt after it is cancelled."""
        try:
            async with in_background(self._dispatch()):
                yield
        finally:
            for receipt in self._receipts:
                receipt.complete.cancel()
            await self.sink.aclose()

    async def _dispatch(self) -> None:
        async with asyncio.TaskGroup() as senders:
            while True:
                self._changed.clear()
                if (now := time.monotonic()) >= self._swept_at + _SWEEP_SECONDS or not self._receipts:
                    self._sweep(now)
                while request := self._next_request(now):
                    request.sent_at, request.is_overdue = now, False
                    self._in_flight.add(request)
                    senders.create_task(self._attempt(request))
                await within(_TICK_SECONDS if self._receipts else None, self._changed.wait())

    def _sweep(self, now: float) -> None:
        """Hands back scores that have waited too long, and unparks requests that are due."""
        self._swept_at = now
        wait = Wait.RECOVERY if self._trouble else Wait.TURN
        self._untried = deque(self._still_waiting(self._untried, wait, now))
        for request in self._in_flight:
            awaited = _awaited(request.chunks)
            request.chunks = self._still_waiting(awaited, Wait.ANSWER, now, since=request.sent_at)
            if len(request.chunks) < len(awaited):
                request.is_overdue, self._slow_at = True, now
        for request in self._retries:
            request.chunks = self._still_waiting(request.chunks, Wait.RECOVERY, now)
        self._retries = deque(request for request in self._retries if request.chunks)
        parked, self._parked = self._parked, []
        for request in parked:
            request.chunks = self._still_waiting(request.chunks, Wait.RETRY, now)
            if request.due > now and request.chunks:
                self._parked.append(request)
            elif request.trouble and request.chunks:
                self._retries.append(request)
            else:
                self._untried += request.chunks
        issued = (receipt.issued_at for receipt in self._receipts if receipt.outstanding)
        self.status.stats.waiting_since = min(issued, default=None)
        self._report()

    def _still_waiting(
        self, chunks: Iterable[ExportChunk], wait: Wait, now: float, since: float | None = None
    ) -> list[ExportChunk]:
        waiting = []
        for chunk in _awaited(chunks):
            receipt = chunk.receipt
            if receipt.takes_back and receipt.takes_back(wait, now - (since or receipt.posted_at)):
                receipt.returned.append(chunk.scores)
                self._settle([chunk])
            else:
                waiting.append(chunk)
        return waiting

    def _next_request(self, now: float) -> _Request | None:
        if len(self._in_flight) >= (1 if self._failures else self.sink.concurrency):
            return None
        may_retry = self._retries and now >= self._not_before
        may_begin = self._untried and now >= self._untried_not_before and self._has_lingered(now)
        if may_retry and not (may_begin and self._failures % 2):  # While it fails, they take turns.
            return self._probe() or self._retries.popleft()
        if not may_begin:
            return None
        least, most = self.sink.linger
        self._spacing = min(self._spacing * 2, most) if now < self._sent_at + 2 * self._spacing else least
        self._sent_at, chunks = now, [self._untried.popleft()]
        room = self.sink.max_request_size - len(chunks[0].body)
        while self._untried and (room := room - len(self._untried[0].body)) >= 0:
            chunks.append(self._untried.popleft())
        return _Request(chunks)

    def _has_lingered(self, now: float) -> bool:
        if now >= self._sent_at + self._spacing:
            return True
        return sum(len(chunk.body) for chunk in self._untried) >= self.sink.max_request_size

    def _probe(self) -> _Request | None:
        """Resends a score that the sink accepted, to learn whether it rejects everything or only the rest.

        That sends a score twice, so it is done as the sink starts to look failing, and then seldom.
        """
        is_time = self._failures % _FAILURES_PER_PROBE == _FREE_REJECTIONS + 1 and self._is_rejecting
        if not (is_time and self._last_accepted) or self._untried or self.sink.is_digest:
            return None
        taken, *_ = self._last_accepted.cut(self.sink, 1) or [self._last_accepted]
        return _Request([ExportChunk(taken.scores, taken.body, Receipt())], is_probe=True)

    async def _attempt(self, request: _Request) -> None:
        self._sent += 1
        number = self._sent
        chunks = request.chunks = request.chunks if request.is_probe else _awaited(request.chunks)
        try:
            if chunks:
                if (dropped := await self.sink.send(chunks)) >= sum(chunk.count for chunk in chunks):
                    raise Rejected("a partial success that left out every score")
                self._newest_accepted = max(self._newest_accepted, number)
                self._was_accepted(request, chunks, dropped)
        except TooEarly as early:
            self._has_answered()
            self._untried.extendleft([part for c in request.chunks for part in self._park_missing(c, early)])
        except (Rejected, TryLater) as error:
            self._has_failed(request, error)
        except Exception as error:  # What a sink did not foresee must not lose scores either.
            self._has_failed(request, Crashed(type(error).__name__))
        finally:
            self._in_flight.discard(request)
            self._changed.set()
        self._report()

    def _was_accepted(self, request: _Request, sent: list[ExportChunk], dropped: int) -> None:
        self._has_answered()
        now, chunks, self._last_accepted = time.monotonic(), request.chunks, sent[-1]
        self._slow_at = now if now - request.sent_at > _SLOW_SECONDS else -math.inf
        if request.is_overdue and not dropped:
            kept = set(map(id, chunks))
            self._remember([chunk for chunk in sent if id(chunk) not in kept])
        unplaced = dropped  # The answer does not say which.
        for chunk in chunks if dropped else ():
            chunk.receipt.rejected += (share := min(unplaced, len(chunk.scores)))
            unplaced -= share
        if dropped:
            self.status.rejected(dropped, "partial success")
        self.status.stats.delivered += max(0, self._settle(chunks) - dropped)

    def _remember(self, accepted: list[ExportChunk]) -> None:
        if len(self._accepted_late) > _MOST_ACCEPTED_LATE:  # Other replicas have read them from the queue.
            self._accepted_late.clear()
        for chunk in accepted:
            self._accepted_late.update(*_score_ids(chunk.scores))
            self.status.stats.delivered += chunk.count

    def _has_answered(self) -> None:
        if self._trouble:
            self._outage_ended = time.time()
        self._failures, self._trouble = 0, None

    def _has_failed(self, request: _Request, error: Rejected | TryLater) -> None:
        if request.is_probe or not request.chunks:
            self._back_off(error)
            return
        if request.failed_after is None or (request.trouble and isinstance(error, Rejected)):
            request.failed_after, request.trouble = self._sent, None
        blames_data = isinstance(error, Rejected | Crashed)
        others_pass = request.failed_after < self._newest_accepted and not self._trouble
        if (blames_data or others_pass) and (parts := self._divided(request)):
            self._back_off(error)
            self._retries.appendleft(parts[0])
            self._retries.append(parts[1])
        elif not others_pass:
            self._back_off(error)
            request.was_rejected_alone = isinstance(error, Rejected)
            request.trouble = str(error) if isinstance(error, Crashed) else None
            self._retries.append(request)
        elif not isinstance(error, Rejected):
            self._park(request, str(error))
            if blames_data:
                self.status.stats.retries += 1
            else:
                self._back_off(error)
        elif request.was_rejected_alone:
            self._drop(request.chunks, str(error))
        else:
            request.was_rejected_alone = True
            self._retries.append(request)

    def _divided(self, request: _Request) -> list[_Request]:
        chunks, wants_single = request.chunks, self._failures >= _HALVINGS
        if self.sink.is_digest:
            return []
        if len(chunks) == 1 or wants_single:
            chunks = (chunks[0].cut(self.sink, 1 if wants_single else None) or chunks[:1]) + chunks[1:]
        at = 1 if wants_single else len(chunks) // 2
        return [
            _Request(part, request.failed_after) for part in (chunks[:at], chunks[at:]) if len(chunks) > 1
        ]

    def _back_off(self, error: Rejected | TryLater) -> None:
        self._failures += 1
        self._is_rejecting = isinstance(error, Rejected)
        doublings = self._failures - (_FREE_REJECTIONS if self._is_rejecting else 0) - 1
        if doublings < 0:
            return
        self._trouble, now = str(error), time.monotonic()
        self.status.stats.retries += 1
        pause = min(_FIRST_PAUSE * 2 ** min(doublings, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1)
        asked = min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, TryLater) else 0
        for_untried = min(pause, _PAUSE_FOR_UNTRIED) if isinstance(error, Rejected | Crashed) else pause
        self._not_before = max(self._not_before, now + max(pause, asked))
        self._untried_not_before = max(self._untried_not_before, now + max(for_untried, asked))

    def _drop(self, chunks: list[ExportChunk], reason: str) -> None:
        for chunk in chunks:
            chunk.receipt.rejected += len(chunk.scores)
        self.status.rejected(self._settle(chunks), reason)

    def _park(self, request: _Request, trouble: str | None = None) -> None:
        waited = time.time() - request.chunks[0].receipt.issued_at
        request.due = time.monotonic() + min(max(waited / 2, _SHORTEST_PARKING), _LONGEST_PARKING)
        request.trouble = trouble
        self._parked.append(request)

    def _park_missing(self, chunk: ExportChunk, early: TooEarly) -> list[ExportChunk]:
        """Parks the scores whose targets may yet reach the sink, and returns those that can go now."""
        now, scope, issued_at = time.time(), chunk.scores.origin.scope, chunk.receipt.issued_at

        def is_overdue(target: Target) -> bool:
            # After an outage the spans are late too, and a clock that runs ahead must not lengthen the wait.
            return now - max(min(target.end_ns / 1e9, issued_at), self._outage_ended) >= early.patience

        for missing in chunk.only(lambda target: early.is_missing(scope, target), self.sink):
            if overdue := missing.only(is_overdue, self.sink):
                self.status.orphaned(self._settle(overdue))
            if waiting := missing.only(lambda target: not is_overdue(target), self.sink):
                self._park(_Request(waiting))
        return chunk.only(lambda target: not early.is_missing(scope, target), self.sink)

    def _settle(self, chunks: Iterable[ExportChunk]) -> int:
        settled = 0
        for chunk in _awaited(chunks):
            receipt, count = chunk.receipt, chunk.count
            settled += count
            receipt.outstanding -= count
            if not receipt.outstanding and not receipt.complete.done():
                receipt.complete.set_result(None)
        self.status.stats.pending -= settled
        return settled

    def _report(self) -> None:
        """Reports the sink as failing for as long as any of its requests is."""
        troubles = (r.trouble for held in (self._parked, self._retries, self._in_flight) for r in held)
        self.status.report(self._trouble or next(filter(None, troubles), None))


def _score_ids(scores: Scores) -> list[set[str]]:
    calls = zip(scores.targets, scores.outcomes, strict=True)
    return [{scores.origin.score_id(target, result) for result in outcome} for target, outcome in calls]


def _awaited(chunks: Iterable[ExportChunk]) -> list[ExportChunk]:
    return [chunk for chunk in chunks if chunk.receipt.outstanding]
