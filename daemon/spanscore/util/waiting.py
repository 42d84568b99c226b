"""Timeouts, background tasks and rate limits that asyncio lacks."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")


def now_ms() -> int:
    return time.time_ns() // 10**6


async def within(seconds: float | None, work: Awaitable[_T]) -> _T | None:
    """None if the time runs out. Python 3.11's `asyncio.wait_for` can swallow a cancellation."""
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        return None


async def all_of(works: Iterable[Coroutine[Any, Any, object]]) -> None:
    """Runs them all at once. Unlike a bare task group, it raises if one of them is cancelled."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
    for task in tasks:
        task.result()


class Load:
    """Counts bytes or calls in flight. It may pass the limit, so that nothing is too large to start."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._amount = 0
        self._has_room = asyncio.Event()

    async def room(self) -> None:
        while self._amount >= self._limit:
            self._has_room.clear()
            await self._has_room.wait()

    def add(self, amount: int) -> None:
        self._amount += amount

    def remove(self, amount: int) -> None:
        self._amount -= amount
        if self._amount < self._limit:
            self._has_room.set()

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        self.add(amount)
        try:
            yield
        finally:
            self.remove(amount)


class Throttle:
    """A token bucket."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._left = burst
        self._counted_at = time.monotonic()

    def allows(self) -> bool:
        now = time.monotonic()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self._per_second)
        self._counted_at = now
        if self._left < 1:
            return False
        self._left -= 1
        return True


@asynccontextmanager
async def in_background(*works: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Runs the works for as long as the block does. If one fails, so does the block."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        if len(errors.exceptions) > 1:
            raise
        raise errors.exceptions[0] from errors.exceptions[0].__cause__  # Callers catch it by its own type.
