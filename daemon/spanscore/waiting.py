"""Ways to wait that asyncio lacks, or gets wrong."""

import asyncio
from collections.abc import Awaitable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

_T = TypeVar("_T")


async def within(seconds: float | None, work: Awaitable[_T]) -> _T | None:
    """None if the time runs out. Python 3.11's `asyncio.wait_for` can swallow a cancellation."""
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        return None


async def all_of(works: Iterable[Coroutine[Any, Any, object]]) -> None:
    """Returns only if every one has finished. A task group alone passes over a cancelled child."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(work) for work in works]
    for task in tasks:
        task.result()


class Load:
    """An amount that is under way. It may pass the limit, so that nothing is too large to be let in."""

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
