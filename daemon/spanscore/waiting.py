"""Waits with a limit. Python 3.11's `asyncio.wait_for` can swallow a cancellation, so it is never used."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

_T = TypeVar("_T")


async def within(seconds: float | None, work: Awaitable[_T]) -> _T | None:
    """None if the time runs out."""
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        return None
