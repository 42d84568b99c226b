"""An amount that is under way, and that others wait on."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Load:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._amount = 0
        self._has_room = asyncio.Event()

    async def room(self) -> None:
        while self._amount >= self._limit:
            self._has_room.clear()
            await self._has_room.wait()

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        self._amount += amount
        try:
            yield
        finally:
            self._amount -= amount
            if self._amount < self._limit:
                self._has_room.set()
