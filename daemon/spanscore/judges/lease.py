"""One process's use of one evaluator's budget."""

import asyncio
import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from spanscore.judges.audit import Audits, Guess
from spanscore.judges.budget import DAY, Amounts, Limits, Meter, Refund, Reservation, ReservationLog, decayed
from spanscore.judges.thinning import affordable_share, thinned
from spanscore.spans.subject import Target

_WORTH_GIVING_BACK = 0.005
"""Unspent tokens are refunded once they pass this share of a day's budget."""
_MANY_CALLS, _MOST_AHEAD = 100, 0.001
"""With this many calls under way, up to this share of a day's budget is reserved in advance."""
_REFRESH_SECONDS = 10
_CALLS_AVERAGED = 50
_MOST_QUEUED, _LEAST_QUEUED = 0.25, 1000
"""The jobs that are worth queueing in DEMAND_SECONDS: this share of a day's calls, and at least so many."""
_ADMITTED_AT_ONCE = 32


class QuotaLease:
    """Holds what this process has been granted and has not spent. A crash forfeits it."""

    def __init__(self, evaluator: str, log: ReservationLog) -> None:
        self._evaluator, self._log = evaluator, log
        self._credit = self._waiting = self._in_flight = Amounts()
        """Granted and unspent; wanted by callers that wait for a reservation; held by calls under way."""
        self._unfinished_calls = self._unreported_demand = 0
        self._day, self._read_at = 0.0, -math.inf
        self._reserving = asyncio.Lock()
        self._changed = asyncio.Event()
        self._tokens_a_call, self._calls_averaged = 0.0, 0
        self._offered, self._offered_at = 0.0, 0.0
        """A moving sum of the jobs offered to the queue, and when it was last brought up to date."""
        self._queued_share = self._called_share = 1.0
        self._audits = Audits("", 0.0, b"")

    @property
    def kept_share(self) -> float:
        """The share of the sample that the latest thinning kept."""
        return self._queued_share * self._called_share

    def meter(self, limits: Limits) -> Meter:
        return self._log.meters.get(self._evaluator, Meter()).advanced(time.time(), limits)

    def share_to_queue(self, limits: Limits, likely_tokens: int) -> float:
        """The share of jobs to queue, so that Kafka is spared those that the budget could never pay for."""
        now = time.time()
        self._offered, self._offered_at = decayed(self._offered, now - self._offered_at) + 1, now
        by_tokens = (
            math.inf if limits.tokens is None else limits.tokens / (self._tokens_a_call or likely_tokens)
        )
        calls = min(by_tokens, math.inf if limits.calls is None else limits.calls)
        self._queued_share = min(1.0, max(calls * _MOST_QUEUED, _LEAST_QUEUED) / self._offered)
        return self._queued_share

    async def share_to_call(self, limits: Limits, charge: Amounts, likely_tokens: int = 0) -> float:
        """The share of calls to make, counting this one as demand.

        Reserve straight after it, or a burst overshoots.
        """
        await self.refresh(limits)
        self._unreported_demand += 1
        meter, held, share = self.meter(limits), self._credit_today().plus(self._in_flight), 1.0
        demand, costs = meter.demand + self._unreported_demand, (1, self._tokens_a_call or likely_tokens)
        for unit, limit in enumerate((limits.calls, limits.tokens)):
            if limit is not None:
                # Calls under way hold their greatest cost, and are counted at their likely one.
                cost = costs[unit]
                excess = held[unit] - cost * self._unfinished_calls
                spent, recent = max(0, meter.today[unit] - excess), max(0, meter.recent[unit] - excess)
                calls = (limit - charge[unit]) / cost + 1
                share = min(share, affordable_share(calls, spent / cost, recent / cost, demand, meter.at))
        self._called_share = share
        return share

    async def refresh(self, limits: Limits) -> None:
        """Reports our demand and reads the other replicas' spending, unless a reservation just did."""
        if time.monotonic() - self._read_at > _REFRESH_SECONDS:
            async with self._reserving:
                if time.monotonic() - self._read_at > _REFRESH_SECONDS:
                    await self._enter(Reservation(self._evaluator, time.time(), limits, Amounts()))

    def has_stopped(self, student: str) -> bool:
        meter = self._log.meters.get(self._evaluator)
        return meter is not None and meter.drift.stops(student)

    async def report_audit(self, limits: Limits, guess: Guess, agreed: bool) -> None:
        """Writes the result to the log, so that a student stops on every replica and across restarts."""
        earlier = self._audits.agreed if self._audits.student == guess.student else b""
        self._audits = Audits(guess.student, guess.agreement, earlier + bytes([agreed]))
        if not agreed and not self.has_stopped(guess.student):
            await self._enter(Reservation(self._evaluator, time.time(), limits, Amounts()))
        await self.refresh(limits)

    def may_afford(self, limits: Limits, charge: Amounts) -> bool:
        """False if the budget is known not to cover the charge. It makes no reservation."""
        reach = self._within_reach(limits).plus(Amounts(0, self._in_flight.tokens))
        return self._reserving.locked() or reach.covers(charge)

    async def reserve(self, limits: Limits, charge: Amounts) -> bool:
        """Holds the most that a call can cost, or returns False. Callers that wait share one reservation."""
        self._waiting, self._unfinished_calls = self._waiting.plus(charge), self._unfinished_calls + 1
        is_granted = False
        try:
            while not self._credit_today().covers(charge):
                if not self.may_afford(limits, charge):
                    return False
                await self._top_up(limits, charge)
            self._credit, self._in_flight = self._credit.minus(charge), self._in_flight.plus(charge)
            is_granted = True
            return True
        finally:
            self._waiting = self._waiting.minus(charge)
            self._unfinished_calls -= not is_granted

    def release(self, charge: Amounts, used: Amounts, reserved_at: float) -> None:
        """Ends a call. The tokens that it did not use go back to the day's credit."""
        self._in_flight, self._unfinished_calls = self._in_flight.minus(charge), self._unfinished_calls - 1
        self._add_credit(Amounts(0, charge.tokens - used.tokens), reserved_at)
        if used.tokens:
            self._calls_averaged = min(self._calls_averaged + 1, _CALLS_AVERAGED)
            self._tokens_a_call += (used.tokens - self._tokens_a_call) / self._calls_averaged
        self._wake()

    def _add_credit(self, amounts: Amounts, reserved_at: float) -> None:
        if reserved_at // DAY == time.time() // DAY:
            self._credit = self._credit_today().plus(amounts)

    async def give_back(self, limits: Limits) -> None:
        """Refunds spare tokens once the process is idle, for other replicas and the next start."""
        calls, tokens = self._credit_today()
        if not self._unfinished_calls and limits.tokens and tokens > limits.tokens * _WORTH_GIVING_BACK:
            self._credit, refund = Amounts(calls, 0), Refund(os.urandom(8), tokens)
            await self._enter(Reservation(self._evaluator, self._day * DAY, limits, Amounts(), refund=refund))

    async def _top_up(self, limits: Limits, charge: Amounts) -> None:
        if self._reserving.locked() or not self._within_reach(limits).covers(charge):
            await self._changed.wait()  # For that reservation, or for a call to release its unused tokens.
            return
        async with self._reserving:
            await asyncio.sleep(0)  # Lets callers that started together share the reservation.
            wanted = self._waiting.plus(self._ahead(limits, charge)).minus(self._credit_today())
            reservation = Reservation(self._evaluator, time.time(), limits, wanted)
            self._add_credit(await self._enter(reservation), reservation.at)

    def _ahead(self, limits: Limits, charge: Amounts) -> Amounts:
        """With many calls under way, it reserves for the next ones too, so that few wait for the log."""
        calls = self._unfinished_calls if self._unfinished_calls >= _MANY_CALLS else 0
        most = (int((limit or 0) * _MOST_AHEAD) for limit in (limits.calls, limits.tokens))
        return Amounts(*(min(calls * each, bound) for each, bound in zip(charge, most, strict=True)))

    async def _enter(self, reservation: Reservation) -> Amounts:
        """Writes a reservation, with our demand and audits. It is unpaced, since thinning does the pacing."""
        demand, unpaced = self._unreported_demand, replace(reservation.limits, pace=False)
        audits = self._audits if self._audits.agreed else None
        self._audits = self._audits._replace(agreed=b"")
        try:
            granted = await self._log.enter(
                replace(reservation, limits=unpaced, demand=demand, audits=audits)
            )
            self._unreported_demand = max(0, self._unreported_demand - demand)
            self._read_at = time.monotonic()
            return granted
        finally:
            self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _credit_today(self) -> Amounts:
        if (day := time.time() // DAY) != self._day:
            self._day, self._credit = day, Amounts()
        return self._credit

    def _within_reach(self, limits: Limits) -> Amounts:
        return self._credit_today().plus(self.meter(limits).room(replace(limits, pace=False), Amounts()))


@dataclass
class LeasedCalls:
    """The budget of a Python evaluator that calls out. The scorer asks it just before it evaluates."""

    lease: QuotaLease
    limits: Limits

    async def admit(self, targets: Sequence[Target], /) -> list[Target | None]:
        admitted: list[Target | None] = []
        # In small groups, since each reservation brings news of the other replicas' spending.
        for start in range(0, len(targets), _ADMITTED_AT_ONCE):
            async with asyncio.TaskGroup() as group:
                tasks = [
                    group.create_task(self._admit(t)) for t in targets[start : start + _ADMITTED_AT_ONCE]
                ]
            admitted += [task.result() for task in tasks]
        return admitted

    async def _admit(self, target: Target) -> Target | None:
        charge = self.limits.charge(0)
        share = await self.lease.share_to_call(self.limits, charge) if self.limits.is_paced else 1.0
        kept = thinned(target, share)
        if kept is None or not await self.lease.reserve(self.limits, charge):
            return None
        self.lease.release(charge, charge, time.time())
        return kept
