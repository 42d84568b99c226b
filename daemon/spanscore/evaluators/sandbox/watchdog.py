"""A time limit that counts only the time in which a worker could run."""

import asyncio
from collections.abc import Callable
from pathlib import Path

_LONGEST_TICK = 0.25


class Watchdog:
    """A frozen container, a stalled event loop or a queue for the CPU is no fault of the call."""

    def __init__(self, pid: int | None, seconds: float, expire: Callable[[], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._pid = pid
        self._left = seconds
        self._expire = expire
        self._tick = min(seconds / 8, _LONGEST_TICK)
        self._most_per_tick = seconds / 4
        self._checked_at = self._loop.time()
        self._queued: float | None = None
        self._timer = self._loop.call_later(self._tick, self._check)

    def cancel(self) -> None:
        self._timer.cancel()

    def _check(self) -> None:
        now, queued = self._loop.time(), _seconds_queued_for_cpu(self._pid)
        passed = now - self._checked_at - (0 if self._queued is None else max(queued - self._queued, 0))
        self._left -= min(passed, self._most_per_tick)
        self._checked_at, self._queued = now, queued
        if self._left <= 0:
            self._expire()
        else:
            self._timer = self._loop.call_later(min(self._tick, self._left + 0.002), self._check)


def _seconds_queued_for_cpu(pid: int | None) -> float:
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    except OSError:
        return 0
