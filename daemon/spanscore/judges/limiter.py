"""Starts one provider's calls in order, within its limits, and backs off while it fails."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import structlog

from spanscore.judges.failures import Unavailable
from spanscore.util.waiting import Throttle, within

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 60.0
_SLACK = 0.05
"""Seconds by which evenly spaced calls may catch up, since timers are coarser than the spacing."""


class TooLate(Exception):
    """The caller's turn did not come in time."""


class Revoked(Exception):
    """The work is about to pass to another replica, so no further call may begin."""


class RateLimiter:
    def __init__(self, provider: str, concurrency: int, per_minute: float | None) -> None:
        self._log = structlog.get_logger(provider=provider)
        self._complaints = Throttle(per_second=1 / 30, burst=4)
        self._window = math.inf
        """A limit on concurrency that halves when the provider is overloaded, and grows with each success."""
        self.trouble: str | None = None
        """Why the latest call failed, until one succeeds."""
        self.failing_since = math.inf
        self.worked_at = -math.inf
        """When the latest successful call began. An outage may have started before that call ended."""
        self._active = 0
        self._concurrency, self._per_minute = concurrency, per_minute
        self._share, self._revoked = 1.0, asyncio.Event()
        self._next_by_rate = self._not_before = self._next_try = self._pause = 0.0
        self._waiting: deque[tuple[asyncio.Future[None], Callable[[], float]]] = deque()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def is_failing(self) -> bool:
        return self.trouble is not None and bool(self._waiting or self._active)

    def take_share(self, share: float) -> None:
        """Sets this replica's share of the provider's limits. At 0, waiting callers get Revoked."""
        self._share = share
        if share:
            self._revoked.clear()
        else:
            self._revoked.set()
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
                self._active -= 1
                self._dispatch()

    async def back_off(self, seconds: float) -> None:
        """Delays one caller and no other. Raises Revoked."""
        await within(seconds, self._revoked.wait())
        if self._revoked.is_set():
            raise Revoked

    def unused(self) -> None:
        """Gives back the rate that a turn took, because it made no call."""
        self._next_by_rate -= self._spacing()
        if self._pause:
            self._pause, self._next_try = max(FIRST_PAUSE, self._pause / 2), 0.0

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
        # A longer wait may be meant for one large prompt, so that job alone obeys it.
        if failure.wait <= LONGEST_PAUSE:
            self._not_before = max(self._not_before, now + failure.wait)
            if failure.is_overload and not self.trouble:
                self._window = max(1, self._active / 2)
        self.trouble = str(failure)
        self.failing_since = min(self.failing_since, now + min(failure.wait, LONGEST_PAUSE))
        self._pause = self._pause or FIRST_PAUSE
        self._next_try = max(self._next_try, now + self._pause)

    def _spacing(self) -> float:
        return 60 / (self._per_minute * self._share) if self._per_minute and self._share else 0.0

    def _dispatch(self) -> None:
        """Starts all callers that the limits allow. One per pass of a busy event loop would be too slow."""
        if self._timer:
            self._timer.cancel()
        while self._waiting:
            (turn, deadline), now = self._waiting[0], time.monotonic()
            is_full = self._active >= max(1, int(min(self._window, self._concurrency * self._share)))
            opens = math.inf if is_full else max(self._next_by_rate, self._not_before, self._next_try)
            if turn.cancelled():
                pass
            elif self._revoked.is_set():
                turn.set_exception(Revoked())
            elif opens <= now:
                self._start_call()
                turn.set_result(None)
            elif deadline() <= now:
                turn.set_exception(TooLate())
            else:
                pause = min(opens, deadline(), now + LONGEST_PAUSE) - now
                self._timer = asyncio.get_running_loop().call_later(pause, self._dispatch)
                return
            self._waiting.popleft()

    def _start_call(self) -> None:
        now = time.monotonic()
        self._active += 1
        self._next_by_rate = max(self._next_by_rate, now - _SLACK) + self._spacing()
        if self._pause:  # Every attempt costs budget, so a provider that is down is only probed.
            self._pause = min(self._pause * 2, LONGEST_PAUSE)
            self._next_try = now + self._pause
