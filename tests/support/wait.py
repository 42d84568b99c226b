"""Waiting on a condition instead of on the clock."""

import asyncio
import inspect
import time

_POLL_SECONDS = 0.02


def wait_until(condition, timeout=30):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        _check(deadline, condition, timeout)
        time.sleep(_POLL_SECONDS)
    return value


async def eventually(condition, timeout=30):  # noqa: ASYNC109
    """`wait_until` for a running event loop. The condition may be async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        _check(deadline, condition, timeout)
        await asyncio.sleep(_POLL_SECONDS)


def _check(deadline, condition, timeout):
    if time.monotonic() > deadline:
        raise TimeoutError(f"{getattr(condition, '__qualname__', condition)} was not true within {timeout} s")
