"""Lets calls out to one provider in order: within its limits, and sparingly while it fails."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog

from spanscore.judges.attempt import Unavailable
from spanscore.util.waiting import Throttle

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0
_LONGEST_RETRY_AFTER = 3600.0
_SLACK = 0.05
"""How far the even spacing of calls may catch up, since timers are coarser than it can be."""


class TooLate(Exception):
    """The caller's turn did not come in time."""


class Revoked(Exception):
    """The work is about to pass to another replica, so no further call may begin."""


class RateLimiter:
    def __init__(self, provider: str, concurrency: int, per_minute: float | None) -> None:
        self._log = structlog.get_logger(provider=provider)
        self._complaints = Throttle(per_second=1 / 30, burst=4)
        self._window = math.inf
        """Halves when the provider is overloaded, and grows with each success."""
        self.trouble: str | None = None
        """Why the latest call failed, until one succeeds."""
        self.failing_since = math.inf
        self.worked_at = -math.inf
        """When the latest of the calls that succeeded began. A slow answer proves nothing about later."""
        self.active = 0
        self._concurrency, self._per_minute = concurrency, per_minute
        self._share = 1.0
        self._next_by_rate = self._not_before = self._next_try = self._pause = 0.0
        self._waiting: deque[tuple[asyncio.Future[None], Callable[[], float]]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_failing(self) -> bool:
        return self.trouble is not None and bool(self._waiting or self.active)

    def take_share(self, share: float) -> None:
        """This replica's part of the provider's limits. 0 closes the gate."""
        self._share = share
        self._dispatch()

    @asynccontextmanager
    async def turn(self, deadline: Callable[[], float]) -> AsyncIterator[None]:
        turn: asyncio.Future[None] = asyncio.Future()
        self._waiting.append((turn, deadline))
        self._dispatch()
        try:
            await turn
            yield
        finally:
            if turn.done() and not turn.cancelled() and not turn.exception():
                self.active -= 1
                self._dispatch()

    async def stand_by(self, seconds: float, deadline: Callable[[], float]) -> None:
        """Waits outside the queue, and ends as a turn would."""
        await asyncio.sleep(seconds)
        if not self._share:
            raise Revoked
        if deadline() <= time.monotonic():
            raise TooLate

    def unused(self) -> None:
        """The turn made no call, so the next one need not keep its distance."""
        self._next_by_rate -= self._spacing()
        self._next_try = 0.0

    def succeeded(self, began: float) -> None:
        if self.trouble and self._complaints.allows():
            self._log.info("a provider answers again")
        self.trouble, self.failing_since = None, math.inf
        self._pause = self._next_try = 0.0
        self._window += 1 / math.sqrt(self._window)
        self.worked_at = max(self.worked_at, began)

    def failed(self, failure: Unavailable) -> None:
        now = time.monotonic()
        if not self.trouble and self._complaints.allows():
            self._log.warning("a provider is failing; its jobs wait", reason=str(failure))
        if failure.is_overload and not self.trouble:
            self._window = max(1, self.active / 2)
        self._not_before = max(self._not_before, now + min(failure.wait, _LONGEST_RETRY_AFTER))
        self.trouble = str(failure)
        self.failing_since = min(self.failing_since, now + min(failure.wait, _LONGEST_PAUSE))
        self._pause = self._pause or _FIRST_PAUSE
        self._next_try = max(self._next_try, now + self._pause)

    def _spacing(self) -> float:
        return 60 / (self._per_minute * self._share) if self._per_minute and self._share else 0.0

    def _dispatch(self) -> None:
        """Lets through all who can go at once, since one for each turn of a busy loop would be too few."""
        if self._timer:
            self._timer.cancel()
        while self._waiting:
            (turn, deadline), now = self._waiting[0], time.monotonic()
            is_full = self.active >= max(1, int(min(self._window, self._concurrency * self._share)))
            opens = math.inf if is_full else max(self._next_by_rate, self._not_before, self._next_try)
            if turn.cancelled():
                pass
            elif not self._share:
                turn.set_exception(Revoked())
            elif opens <= now:
                self._depart()
                turn.set_result(None)
            elif deadline() <= now:
                turn.set_exception(TooLate())
            else:
                pause = min(opens, deadline(), now + _LONGEST_PAUSE) - now
                self._timer = asyncio.get_running_loop().call_later(pause, self._dispatch)
                return
            self._waiting.popleft()

    def _depart(self) -> None:
        now = time.monotonic()
        self.active += 1
        self._next_by_rate = max(self._next_by_rate, now - _SLACK) + self._spacing()
        if self._pause:  # Every attempt costs budget, so a provider that is down is only probed.
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)
            self._next_try = now + self._pause
