"""The daemon's end of one worker process."""

import asyncio
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from time import perf_counter

from spanscore.evaluators.sandbox.replies import read_loaded, read_outcomes, read_seconds
from spanscore.evaluators.sandbox.template import IMPORT_SECONDS, TemplateProcess
from spanscore.tasks.evaluator import Arguments
from spanscore_sandbox.mailbox import CUT_SHORT, Mailbox, new_memory
from spanscore_sandbox.protocol import (
    OUT_OF_MEMORY,
    READY,
    SPENT,
    TURN_SECONDS,
    Isolation,
    Loaded,
    LoadProblem,
)
from spanscore_sandbox.results import Failure, Outcome

_LONGEST_TICK = 0.25
_REAP_SECONDS = 30


class Watchdog:
    """A time limit that leaves out a frozen container, a stalled event loop and the queue for a CPU."""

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


@dataclass(frozen=True)
class WorkerLimits:
    timeout: float
    load_timeout: float
    memory: int
    isolation: Isolation


class _WorkerEvent(Enum):
    READY = auto()
    SPENT = auto()
    TIMED_OUT = auto()
    DIED = auto()
    GARBAGE = auto()


_RINGS = {READY: _WorkerEvent.READY, SPENT: _WorkerEvent.SPENT, b"": _WorkerEvent.DIED}


class CannotStart(Exception):
    def __init__(self, problems: Sequence[LoadProblem], failure_type: str = "exception") -> None:
        self.problems = problems
        self.failure_type = failure_type


@dataclass(slots=True)
class TurnResult:
    outcomes: list[Outcome]
    """The outcomes of the batch's first calls. The others are still to do."""
    seconds: list[float]
    printed: str
    bytes_per_call: float
    fault: Failure | None = None
    """Why the worker was lost during the next call, if it was."""


class WorkerHandle:
    def __init__(self, template: TemplateProcess, limits: WorkerLimits, program: bytes) -> None:
        self._loop = asyncio.get_running_loop()
        self._template = template
        self._limits = limits
        self._doorbell, theirs = socket.socketpair()
        with theirs, open(new_memory(), "rb", buffering=0) as memory:
            self._mailbox = Mailbox(memory.fileno())
            self._mailbox.put_request(program)
            self._forked = template.fork(theirs.fileno(), memory.fileno())
        self._doorbell.setblocking(False)
        self._pid: int | None = None
        self._event: asyncio.Future[_WorkerEvent] | None = None
        self._stopped: asyncio.Future[int | None] | None = None
        self._calls = 0
        self.used = False

    @property
    def alive(self) -> bool:
        return self._stopped is None

    async def start(self) -> tuple[Loaded, str]:
        """Loads the evaluator, and also returns what it printed meanwhile. Raises CannotStart."""
        self._loop.add_reader(self._doorbell.fileno(), self._answer_doorbell)
        await self._loaded(await self._wait(IMPORT_SECONDS), IMPORT_SECONDS)
        self._pid = await asyncio.shield(self._forked)
        if not self._limit_memory():
            await self._loaded(_WorkerEvent.DIED, 0)
        seconds = self._limits.load_timeout
        return await self._loaded(await self._ring(seconds), seconds), self._mailbox.printed()

    async def run(self, calls: list[Arguments]) -> TurnResult:
        """Raises RequestTooLarge."""
        size = self._mailbox.put_value(calls)
        self._calls, self.used = len(calls), True
        started = perf_counter()
        # No call starts after TURN_SECONDS, so one deadline serves them all and no progress can extend it.
        event = await self._ring(TURN_SECONDS + self._limits.timeout)
        exit_code = None if event is _WorkerEvent.READY else await self._exit_code()
        outcomes = read_outcomes(self._mailbox, self._calls)
        fault = None
        if event is _WorkerEvent.SPENT and outcomes:
            fault = next((result.error for result in outcomes.pop()), None)
        seconds = read_seconds(self._mailbox, len(outcomes), perf_counter() - started)
        if event is _WorkerEvent.READY and not outcomes:
            event, exit_code = _WorkerEvent.GARBAGE, await self._exit_code()
        batch_had_ended = len(outcomes) == self._calls or sum(seconds) > TURN_SECONDS
        if not (fault or event is _WorkerEvent.READY or batch_had_ended):
            fault = self._failure(event, exit_code, self._limits.timeout)
        return TurnResult(outcomes, seconds, self._mailbox.printed(), size / len(calls), fault)

    def cut_short(self) -> int:
        """Tells it to start no further call of its batch. Returns how many it may have started."""
        self._mailbox.header[CUT_SHORT] = 1
        self._calls = min(self._calls, self._mailbox.reply().count(b"\n") + 1)
        return self._calls

    def stop(self) -> asyncio.Future[int | None]:
        """Kills it at once. Gives the exit code, unless the template died too."""
        if self._stopped is None:
            self._loop.remove_reader(self._doorbell.fileno())
            self._stopped = self._template.end(self._forked)
            self._doorbell.close()
        return self._stopped

    async def _exit_code(self) -> int | None:
        if not (await asyncio.wait([self.stop()], timeout=_REAP_SECONDS))[0]:
            self._template.kill()  # A package has made it stop answering.
        return await asyncio.shield(self.stop())

    def _limit_memory(self) -> bool:
        """Sets the limit on top of what the worker holds now, so that its libraries do not count."""
        if self._pid is None or not self._template.owns(self._pid):
            return False
        if sys.platform == "linux":
            # Each thread reserves far more address space than it uses, and only unjailed code has threads.
            unjailed = self._limits.isolation == "none"
            kind, column = (resource.RLIMIT_DATA, 5) if unjailed else (resource.RLIMIT_AS, 0)
            try:
                pages = int(Path(f"/proc/{self._pid}/statm").read_text().split()[column])
                limit = pages * os.sysconf("SC_PAGE_SIZE") + self._limits.memory
                resource.prlimit(self._pid, kind, (limit, limit))
            except OSError:
                return False
        return True

    async def _loaded(self, event: _WorkerEvent, seconds: float) -> Loaded:
        loaded = read_loaded(self._mailbox) if event is _WorkerEvent.READY else None
        if loaded and not loaded.problems:
            return loaded
        exit_code = await self._exit_code()
        if loaded:
            raise CannotStart(loaded.problems)
        failure = self._failure(event, exit_code, seconds)
        raise CannotStart([LoadProblem(f"while loading, {failure.message}")], failure.type)

    def _failure(self, event: _WorkerEvent, exit_code: int | None, seconds: float) -> Failure:
        if event is _WorkerEvent.TIMED_OUT:
            return Failure(
                "timeout", f"it ran for over {seconds:g}s; make it faster, or raise sandbox.timeout"
            )
        if exit_code == OUT_OF_MEMORY:
            return Failure("memory", "it ran out of memory; allocate less, or raise sandbox.memory")
        if event is not _WorkerEvent.DIED:
            return Failure("crash", "its process sent a reply that makes no sense")
        cause = ""
        with suppress(TypeError, ValueError):
            cause = f" of {signal.Signals(-exit_code).name}"  # type: ignore[operator]
        return Failure("crash", f"its process died{cause}")

    async def _ring(self, seconds: float) -> _WorkerEvent:
        try:
            if self.alive:
                self._doorbell.send(READY)
        except OSError:
            return _WorkerEvent.DIED
        return await self._wait(seconds)

    async def _wait(self, seconds: float) -> _WorkerEvent:
        if not self.alive:
            return _WorkerEvent.DIED
        self._event = self._loop.create_future()
        watchdog = Watchdog(self._pid, seconds, lambda: self._happened(_WorkerEvent.TIMED_OUT))
        try:
            return await self._event
        finally:
            watchdog.cancel()

    def _answer_doorbell(self) -> None:
        try:
            event = _RINGS.get(self._doorbell.recv(2), _WorkerEvent.GARBAGE)
        except BlockingIOError:
            return
        except OSError:
            event = _WorkerEvent.DIED
        if not self._happened(event) or event is not _WorkerEvent.READY:
            self.stop()

    def _happened(self, event: _WorkerEvent) -> bool:
        """Hands the event to whoever waits for one. Returns False if nobody does."""
        if self._event is None or self._event.done():
            return False
        self._event.set_result(event)
        return True
