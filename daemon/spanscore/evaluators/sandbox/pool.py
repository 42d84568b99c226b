"""Shares a limited number of worker processes among any number of evaluators.

The evaluator that has had the least time goes first, and gets further workers only while cores are idle.
A call cannot be paused, so while long calls hold every worker, each evaluator with none gets an extra one.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from operator import attrgetter
from time import monotonic
from typing import Any

from spanscore.evaluators.sandbox.worker import WorkerHandle

PATIENCE = 0.1
"""After a turn has run for this many seconds, the work that waits for it gets another worker."""
_UNWANTED_AFTER = 0.5
"""How long a worker must have been idle to make way for another evaluator's extra one."""
_SURPLUS_AFTER = 5.0
"""How long an evaluator's only worker may be idle while the pool is over its limit."""


@dataclass(eq=False)
class Seat:
    """The place of one worker process in the pool."""

    tenant: "Tenant"
    worker: WorkerHandle | None = None
    since: float = 0.0
    """When its turn began or, while it is idle, ended."""


class Tenant(ABC):
    """An evaluator, as the pool sees it."""

    served = 0.0
    """The seconds of workers' time that it has had. The lowest goes first."""
    head_start = 0.0
    """How far it may get ahead of others before it gives up a worker, which is costly to start again."""
    turns = 0
    """How many of its workers are busy."""
    weight = 1.0
    """How many workers each of its own counts as, by its memory limit."""
    needs_core = True
    """False if it mostly waits for another system."""

    @abstractmethod
    def has_work(self) -> bool: ...

    @abstractmethod
    def could_use_more_workers(self, core_is_idle: Callable[[], bool]) -> bool: ...

    @abstractmethod
    def next_turn(self, seat: Seat) -> Coroutine[Any, Any, None]:
        """Runs one batch. It must not raise."""


class Pool:
    """Owns each turn's task, until the turn ends or `evict` ends it."""

    def __init__(self, workers: int, cores: int) -> None:
        self._workers = workers
        self._cores = cores
        self._waiting: dict[Tenant, None] = {}
        self._idle: list[Seat] = []
        self._busy: dict[Seat, asyncio.Task[None]] = {}
        self._taken = 0.0
        self._clock = 0.0
        self._retry: asyncio.TimerHandle | None = None

    @property
    def workers_running(self) -> int:
        return sum(bool(seat.worker and seat.worker.alive) for seat in (*self._idle, *self._busy))

    def wake(self, tenant: Tenant) -> None:
        """Tells the pool that the tenant has work."""
        tenant.served = max(tenant.served, self._clock)  # Idleness earns no credit.
        self._waiting[tenant] = None
        self._schedule()

    async def evict(self, tenant: Tenant) -> None:
        """Ends the turns and workers of a tenant that has no more work."""
        seats = [seat for seat in (*self._idle, *self._busy) if seat.tenant is tenant]
        if turns := [self._busy[seat] for seat in seats if seat in self._busy]:
            await asyncio.sleep(0)  # A task that is cancelled before its first step never cleans up.
            for task in turns:
                task.cancel()
            await asyncio.wait(turns)
        for seat in [seat for seat in self._idle if seat.tenant is tenant]:
            self._retire(seat)
        if exits := [seat.worker.stop() for seat in seats if seat.worker]:
            await asyncio.wait(exits, timeout=1)

    def _schedule(self) -> None:
        self._waiting = {tenant: None for tenant in self._waiting if tenant.has_work()}
        queue = sorted(self._waiting, key=self._rank) if len(self._waiting) > 1 else list(self._waiting)
        for tenant in queue:
            if not tenant.turns and not self._seat(tenant):
                self._retry_when_overdue()
                return
        for tenant in queue:
            while tenant.could_use_more_workers(self._core_is_idle) and self._seat(tenant):
                pass

    def _rank(self, tenant: Tenant) -> float:
        resident = any(seat.tenant is tenant for seat in self._idle)
        return tenant.served - (tenant.head_start if resident else 0)

    def _core_is_idle(self) -> bool:
        return sum(seat.tenant.needs_core for seat in self._busy) < self._cores

    def _seat(self, tenant: Tenant) -> bool:
        if own := [seat for seat in self._idle if seat.tenant is tenant]:
            self._idle.remove(seat := own[-1])
        elif self._make_room(tenant):
            seat = Seat(tenant)
            self._taken += tenant.weight
        else:
            return False
        self._clock = max(self._clock, min(map(attrgetter("served"), self._waiting)))
        tenant.turns += 1
        seat.since = monotonic()
        self._busy[seat] = asyncio.create_task(self._run(seat, tenant.next_turn(seat)))
        return True

    def _make_room(self, tenant: Tenant) -> bool:
        now, lacking = monotonic(), self._taken + tenant.weight - self._workers - 1e-6
        if tenant.turns:
            spare = [seat for seat in self._idle if now - seat.since >= _UNWANTED_AFTER]
            may_exceed = False
        else:
            spare, lacking = list(self._idle), min(lacking, tenant.weight)
            may_exceed = all(now - seat.since >= PATIENCE for seat in self._busy)
        if sum(seat.tenant.weight for seat in spare) < lacking and not may_exceed:
            return False
        while lacking > 0 and spare:
            lacking -= spare[0].tenant.weight
            self._retire(spare.pop(0))
        return True

    def _retry_when_overdue(self) -> None:
        if self._retry:
            self._retry.cancel()
        delay = max(seat.since for seat in self._busy) + PATIENCE - monotonic()
        self._retry = asyncio.get_running_loop().call_later(max(delay, 0.001), self._schedule)

    async def _run(self, seat: Seat, turn: Coroutine[Any, Any, None]) -> None:
        tenant = seat.tenant
        try:
            await turn
        finally:
            now = monotonic()
            tenant.served += now - seat.since
            tenant.turns -= 1
            seat.since = now
            del self._busy[seat]
            self._idle.append(seat)
            if not (seat.worker and seat.worker.alive):
                self._retire(seat)
            self._shrink(now)
            self._waiting[tenant] = None
            self._schedule()

    def _shrink(self, now: float) -> None:
        for seat in list(self._idle):
            if self._taken <= self._workers + 1e-6:
                return
            if seat.tenant.turns or now - seat.since >= _SURPLUS_AFTER:
                self._retire(seat)

    def _retire(self, seat: Seat) -> None:
        self._idle.remove(seat)
        self._taken -= seat.tenant.weight
        if seat.worker:
            seat.worker.stop()
