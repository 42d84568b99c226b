"""Draws on a judge's budget for the calls of one process."""

import asyncio
import os
from collections.abc import Callable

from msgspec.structs import replace

from spanscore.judges.budget import DAY, Amounts, Limits, Meter, Refund, Reservation, ReservationLog

_WORTH_GIVING_BACK = 0.005
"""Of a day's tokens."""


class QuotaLease:
    """What this process has been granted for one judge and has not spent. A crash forfeits it."""

    def __init__(self, judge: str, log: ReservationLog, clock: Callable[[], float]) -> None:
        self._judge, self._log, self._clock = judge, log, clock
        self._credit = self._queued = self._in_flight = Amounts()
        self._day = 0.0
        self._is_reserving = False
        self._changed = asyncio.Event()

    def may_afford(self, limits: Limits, charge: Amounts) -> bool:
        """As far as is known without a claim."""
        reach = self._within_reach(limits, charge).plus(Amounts(0, self._in_flight.tokens))
        return self._is_reserving or reach.covers(charge)

    async def reserve(self, limits: Limits, charge: Amounts) -> bool:
        """Takes the most that a call can cost. One claim serves all who are queueing."""
        self._queued = self._queued.plus(charge)
        try:
            while not self._credit_today().covers(charge):
                if not self.may_afford(limits, charge):
                    return False
                await self._top_up(limits, charge)
            self._credit, self._in_flight = self._credit.minus(charge), self._in_flight.plus(charge)
            return True
        finally:
            self._queued = self._queued.minus(charge)

    def release(self, charge: Amounts, tokens_used: int, reserved_at: float) -> None:
        """The call stays counted. Tokens that it did not use serve later calls of the same day."""
        self._in_flight = self._in_flight.minus(charge)
        if charge.tokens and reserved_at // DAY == self._clock() // DAY:
            credit = self._credit_today()
            self._credit = Amounts(credit.calls, credit.tokens + charge.tokens - tokens_used)
        self._wake()

    def refills_today(self, limits: Limits, charge: Amounts) -> bool:
        """Whether only pacing stands in the way."""
        return (
            limits.pace
            and not self.may_afford(limits, charge)
            and self.may_afford(replace(limits, pace=False), charge)
        )

    async def give_back(self, limits: Limits) -> None:
        """Once it is idle, so that other replicas and the next start can use what was claimed in excess."""
        calls, tokens = self._credit_today()
        if (
            not any(self._queued + self._in_flight)
            and limits.tokens
            and tokens > limits.tokens * _WORTH_GIVING_BACK
        ):
            self._credit, refund = Amounts(calls, 0), Refund(os.urandom(8), tokens)
            await self._log.enter(
                Reservation(self._judge, self._day * DAY, limits, Amounts(), Amounts(), refund)
            )

    async def _top_up(self, limits: Limits, charge: Amounts) -> None:
        if self._is_reserving or not self._within_reach(limits, charge).covers(charge):
            await (
                self._changed.wait()
            )  # For that claim, or for a call to give back the tokens it did not use.
            return
        self._is_reserving = True
        try:
            await asyncio.sleep(0)  # Lets those who set out together join the queue.
            reservation = Reservation(
                self._judge, self._clock(), limits, self._queued.minus(self._credit_today()), charge
            )
            granted = await self._log.enter(reservation)
            if reservation.at // DAY == self._clock() // DAY:
                self._credit = self._credit_today().plus(granted)
        finally:
            self._is_reserving = False
            self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _credit_today(self) -> Amounts:
        if (day := self._clock() // DAY) != self._day:
            self._day, self._credit = day, Amounts()
        return self._credit

    def _within_reach(self, limits: Limits, charge: Amounts) -> Amounts:
        meter = self._log.meters.get(self._judge, Meter()).advanced(self._clock(), limits)
        return self._credit_today().plus(meter.room(limits, charge))
