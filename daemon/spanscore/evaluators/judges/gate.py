"""Lets calls out to one provider in order: within its limits, and sparingly while it fails."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_LONGEST_RETRY_AFTER = 3600.0
_SLACK = 0.05
"""How far the even spacing of calls may catch up, since timers are coarser than it can be."""


class TooLate(Exception):
    """The caller's turn did not come in time."""


class Closed(Exception):
    """The work is about to pass to another replica, so no further call may begin."""


class Gate:
    def __init__(self, concurrency: int, per_minute: float | None) -> None:
        self.trouble: str | None = None
        """Why the latest call failed, until one succeeds."""
        self.failing_since = math.inf
        self.successes = 0
        self.active = 0
        self._concurrency, self._per_minute = concurrency, per_minute
        self._share = 1.0
        self._next_by_rate = self._not_before = self._next_try = self._pause = 0.0
        self._queue = asyncio.Lock()
        self._changed = asyncio.Event()

    def take_share(self, share: float) -> None:
        """This replica's part of the provider's limits. 0 closes the gate."""
        self._share = share
        self._changed.set()

    @asynccontextmanager
    async def turn(self, deadline: Callable[[], float]) -> AsyncIterator[None]:
        async with self._queue:
            await self._wait(deadline)
            self._depart()
        try:
            yield
        finally:
            self.active -= 1
            self._changed.set()

    def succeeded(self) -> None:
        self.trouble, self.failing_since, self._pause, self._next_try = None, math.inf, 0.0, 0.0
        self.successes += 1

    def failed(self, reason: str, retry_after: float) -> None:
        now = time.monotonic()
        if retry_after:
            self._not_before = max(self._not_before, now + min(retry_after, _LONGEST_RETRY_AFTER))
        self.trouble, self.failing_since = reason, min(self.failing_since, max(now, self._not_before))
        self._pause = self._pause or _FIRST_PAUSE
        self._next_try = max(self._next_try, now + self._pause)

    async def _wait(self, deadline: Callable[[], float]) -> None:
        while self._share:
            now = time.monotonic()
            is_full = self.active >= max(1, int(self._concurrency * self._share))
            opens = math.inf if is_full else max(self._next_by_rate, self._not_before, self._next_try)
            if opens <= now:
                return
            if deadline() <= now:
                raise TooLate
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), min(opens, deadline(), now + 60) - now)
        raise Closed

    def _depart(self) -> None:
        now = time.monotonic()
        self.active += 1
        if self._per_minute:
            self._next_by_rate = max(self._next_by_rate, now - _SLACK) + 60 / (self._per_minute * self._share)
        if self._pause:  # Every attempt costs budget, so a provider that is down is only probed.
            self._pause = min(self._pause * 2, _LONGEST_PAUSE)
            self._next_try = now + self._pause
