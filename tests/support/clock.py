"""A clock that jumps to the next timer whenever the event loop has nothing else to do."""

import asyncio
import time


def fake_clock(monkeypatch, epoch=1_700_000_000.0):
    """For the running loop, and for the functions of `time`. Nothing may wait for a socket or a thread."""
    selector, began = asyncio.get_running_loop()._selector, time.monotonic()
    select, elapsed = selector.select, [0.0]

    def jump(timeout):
        assert timeout is not None, "every task waits, and no timer is set"
        elapsed[0] += timeout
        return select(0) if timeout else []

    monkeypatch.setattr(selector, "select", jump)
    monkeypatch.setattr(time, "monotonic", lambda: began + elapsed[0])
    monkeypatch.setattr(time, "time", lambda: epoch + elapsed[0])
    monkeypatch.setattr(time, "time_ns", lambda: int((epoch + elapsed[0]) * 1e9))
