"""The calls that wait for one evaluator."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from spanscore.tasks.evaluator import NOT_STARTED, Arguments, Evaluated
from spanscore_sandbox.mailbox import MAX_PRINTED_BYTES
from spanscore_sandbox.results import Outcome

_MOST_PRINTED = 16 * MAX_PRINTED_BYTES
_SKIPPED_SHARE = 0.382
"""The golden section, so that repeated skips land far from each other."""


class CallRequest:
    """One `evaluate`, whose calls may finish in any order."""

    def __init__(self, calls: Sequence[Arguments], printed: str = "", has_deadline: bool = False) -> None:
        self.calls = calls
        self.has_deadline = has_deadline
        self.expired = False
        self.answer: asyncio.Future[Evaluated] = asyncio.get_running_loop().create_future()
        self._outcomes: list[Outcome] = [()] * len(calls)
        self._seconds: list[float] = []
        self._printed = printed
        self._unfinished = len(calls)

    def finish(
        self, start: int, outcomes: list[Outcome], seconds: Sequence[float], printed: str = ""
    ) -> None:
        self._outcomes[start : start + len(outcomes)] = outcomes
        self._seconds += seconds
        if len(self._printed) < _MOST_PRINTED:
            self._printed += printed
        self._unfinished -= len(outcomes)
        if not self._unfinished and not self.answer.done():
            self.answer.set_result(Evaluated(self._outcomes, self._seconds, self._printed))

    def abandon(self, error: BaseException) -> None:
        if not self.answer.done():
            self.answer.set_exception(error)


@dataclass(slots=True, eq=False)
class CallSlice:
    """Consecutive calls of one request."""

    request: CallRequest
    start: int
    stop: int
    last_chance: bool = False
    """A worker has died once during its only call, perhaps through no fault of that call."""

    @property
    def size(self) -> int:
        return self.stop - self.start

    def calls(self) -> list[Arguments]:
        return list(self.request.calls[self.start : self.stop])

    def after(self, count: int) -> "CallSlice":
        return CallSlice(self.request, self.start + count, self.stop, self.last_chance)

    def finish_all(self, outcome: Outcome) -> None:
        self.request.finish(self.start, [outcome] * self.size, ())


class Backlog:
    def __init__(self) -> None:
        self._batches: deque[CallSlice] = deque()
        self.calls = 0

    def __bool__(self) -> bool:
        while self._batches and self._batches[0].request.answer.done():  # Its caller was cancelled.
            self.calls -= self._batches.popleft().size
        return bool(self._batches)

    @property
    def needs_fresh_worker(self) -> bool:
        return bool(self) and self._batches[0].last_chance

    def add(self, request: CallRequest) -> None:
        self._batches.append(CallSlice(request, 0, len(request.calls)))
        self.calls += len(request.calls)

    def take(self, most: int) -> CallSlice:
        batch = self._batches.popleft()
        self.calls -= batch.size
        if batch.size > most:
            self.put_back(batch.after(most))
            batch.stop = batch.start + most
        return batch

    def put_back(self, batch: CallSlice) -> None:
        if not batch.size:
            return
        if batch.request.expired and not batch.last_chance:
            batch.finish_all(NOT_STARTED)
            return
        self.calls += batch.size
        following = self._batches[0] if self._batches else None
        if (
            following
            and following.request is batch.request
            and following.start == batch.stop
            and not (following.last_chance or batch.last_chance)
        ):
            following.start = batch.start
        else:
            self._batches.appendleft(batch)

    def expire(self, request: CallRequest) -> None:
        """Ends the request's waiting calls as NOT_STARTED, and any that are put back later."""
        request.expired = True
        for batch in [each for each in self._batches if each.request is request and not each.last_chance]:
            self._batches.remove(batch)
            self.calls -= batch.size
            batch.finish_all(NOT_STARTED)

    def skip_ahead(self) -> None:
        """Bad inputs come in runs, so after one the next call is taken from elsewhere."""
        skip = round(self.calls * _SKIPPED_SHARE)
        while skip:
            batch = self.take(skip)
            self._batches.append(batch)
            self.calls += batch.size
            skip -= batch.size
