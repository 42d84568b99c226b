"""Bounds the bytes that are being scored at once, for one taker at a time."""

import asyncio


class Budget:
    def __init__(self, size: int) -> None:
        self._left = size
        self._returned = asyncio.Event()

    async def take(self, size: int) -> None:
        """May overdraw, so that no window is too large to pass."""
        while self._left <= 0:
            self._returned.clear()
            await self._returned.wait()
        self._left -= size

    def give_back(self, size: int) -> None:
        self._left += size
        self._returned.set()
