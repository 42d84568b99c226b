"""An asyncio loop with timers and no I/O, which is all that the jail allows."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any


class _Sleeper:
    def select(self, timeout: float | None) -> list[object]:
        time.sleep(3600 if timeout is None else timeout)
        return []


class _Loop(asyncio.BaseEventLoop):
    _selector = _Sleeper()

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """There are no threads, so `asyncio.to_thread` runs its function on the loop."""

        async def run() -> Any:
            return func(*args)

        return self.create_task(run())

    def _process_events(self, events: object) -> None:
        pass

    def _write_to_self(self) -> None:
        pass


def install() -> Callable[[Awaitable[Any]], Any]:
    """Makes `asyncio.run` work too. Returns what runs an awaitable to its end."""
    asyncio.new_event_loop = asyncio.events.new_event_loop = _Loop
    loop = _Loop()
    asyncio.set_event_loop(loop)
    return loop.run_until_complete
