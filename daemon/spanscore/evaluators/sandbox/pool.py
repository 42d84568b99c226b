"""Shares a fixed number of worker processes among any number of evaluators.

The evaluator that has had the least time goes first. One gets further workers only while cores are idle,
and loses them as soon as another has none.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from time import monotonic

from spanscore.evaluators.sandbox.worker import WorkerHandle

_PATIENCE = 0.1
"""How long an evaluator with no worker waits before another's extra one is interrupted."""
_UNWANTED_AFTER = 0.5
"""How long a worker must have been idle to make way for another evaluator's extra one."""


@dataclass(eq=False)
class Seat:
    """The right to run one worker."""

    tenant: "Tenant"
    worker: WorkerHandle | None = None
    idle_since: float = 0.0

    async def vacate(self) -> None:
        if self.worker:
            await self.worker.stop()
            self.worker = None


class Tenant(ABC):
    served = 0.0
    """Seconds of workers' time, as if it had always been busy."""
    head_start = 0.0
    """How far it may get ahead of others before it gives up a worker, which is costly to start again."""
    turns = 0

    @abstractmethod
    def has_work(self) -> bool: ...

    @abstractmethod
    def could_use_more_workers(self) -> bool: ...

    @abstractmethod
    def next_turn(self) -> Callable[[Seat], Awaitable[None]]:
        """Sets some work aside, and gives what does it."""


class Pool:
    def __init__(self, workers: int, cores: int) -> None:
        self._workers = workers
        self._cores = cores
        self._waiting: dict[Tenant, None] = {}
        self._idle: list[Seat] = []
        self._busy: dict[Seat, asyncio.Task[None]] = {}
        self._clock = 0.0
        self._impatience: asyncio.TimerHandle | None = None

    @property
    def workers_running(self) -> int:
        return sum(bool(seat.worker and seat.worker.alive) for seat in (*self._idle, *self._busy))

    def wake(self, tenant: Tenant) -> None:
        """The tenant has work."""
        tenant.served = max(tenant.served, self._clock)  # Idleness earns no credit.
        self._waiting[tenant] = None
        self._schedule()

    async def evict(self, tenant: Tenant) -> None:
        """Ends the turns and workers of a tenant that has no more work."""
        if turns := [task for seat, task in self._busy.items() if seat.tenant is tenant]:
            await asyncio.sleep(0)  # A task that is cancelled before its first step never cleans up.
            for task in turns:
                task.cancel()
            await asyncio.wait(turns)
        seats = [seat for seat in self._idle if seat.tenant is tenant]
        await asyncio.gather(*(seat.worker.stop() for seat in seats if seat.worker))
        self._idle = [seat for seat in self._idle if seat.tenant is not tenant]

    def _schedule(self) -> None:
        self._waiting = {tenant: None for tenant in self._waiting if tenant.has_work()}
        if not self._waiting:
            return
        queue = sorted(self._waiting, key=self._rank) if len(self._waiting) > 1 else list(self._waiting)
        for tenant in queue:
            if not tenant.turns and not self._seat(tenant, evict_idle_for=0):
                if not self._impatience:
                    self._impatience = asyncio.get_running_loop().call_later(_PATIENCE, self._interrupt_extra)
                return
        for tenant in queue:
            while len(self._busy) < self._cores and tenant.could_use_more_workers():
                if not self._seat(tenant, evict_idle_for=_UNWANTED_AFTER):
                    break

    def _rank(self, tenant: Tenant) -> float:
        resident = any(seat.tenant is tenant for seat in self._idle)
        return tenant.served - (tenant.head_start if resident else 0)

    def _seat(self, tenant: Tenant, evict_idle_for: float) -> bool:
        seat = next((seat for seat in reversed(self._idle) if seat.tenant is tenant), None)
        if seat:
            self._idle.remove(seat)
        elif len(self._idle) + len(self._busy) < self._workers:
            seat = Seat(tenant)
        elif self._idle and monotonic() - self._idle[0].idle_since >= evict_idle_for:
            seat = self._idle.pop(0)
        else:
            return False
        inherited, seat.tenant = seat.tenant is not tenant, tenant
        self._clock = max(self._clock, min(waiting.served for waiting in self._waiting))
        tenant.turns += 1
        self._busy[seat] = asyncio.create_task(self._run(seat, tenant.next_turn(), inherited))
        return True

    async def _run(self, seat: Seat, turn: Callable[[Seat], Awaitable[None]], inherited: bool) -> None:
        tenant, started = seat.tenant, monotonic()
        try:
            if inherited:
                await seat.vacate()
            await turn(seat)
        finally:
            seat.idle_since = monotonic()
            tenant.served += seat.idle_since - started
            tenant.turns -= 1
            del self._busy[seat]
            if seat.worker:
                self._idle.append(seat)
            self._waiting[tenant] = None
            self._schedule()

    def _interrupt_extra(self) -> None:
        self._impatience = None
        if any(not tenant.turns and tenant.has_work() for tenant in self._waiting):
            extras = [seat.worker for seat in self._busy if seat.tenant.turns > 1 and seat.worker]
            if extras:
                extras[-1].interrupt()
                self._impatience = asyncio.get_running_loop().call_later(_PATIENCE, self._interrupt_extra)
