"""A judge's daily cap. Spending is claimed in an ordered log before a call, and never given back.

Whoever reads the same claims in the same order grants the same amounts, so replicas need no lock or leader.
"""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, Protocol

from msgspec import Struct

_DAY = 86_400
_BURST = 0.1
"""The share of a day's budget that pacing lets go at once."""
_LEAST_BURST_CALLS = 10
_PLENTY = 2**53


class Amounts(NamedTuple):
    calls: int = 0
    tokens: int = 0

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts(self.calls + other.calls, self.tokens + other.tokens)

    def minus(self, other: "Amounts") -> "Amounts":
        return Amounts(max(0, self.calls - other.calls), max(0, self.tokens - other.tokens))

    def covers(self, other: "Amounts") -> bool:
        return self.calls >= other.calls and self.tokens >= other.tokens


class Limits(Struct, frozen=True):
    calls: int | None = None
    tokens: int | None = None
    pace: bool = True

    def charge(self, tokens: int) -> Amounts:
        """What one call counts for."""
        return Amounts(int(self.calls is not None), 0 if self.tokens is None else tokens)


class Claim(Struct, frozen=True):
    judge: str
    at: float
    limits: Limits
    wanted: Amounts
    one_call: Amounts
    """Pacing always lets a call of this size through in the end."""


class Meter(Struct, frozen=True):
    """One judge's spending, as of the latest claim."""

    at: float = 0.0
    today: Amounts = Amounts()
    recent: tuple[float, float] = (0.0, 0.0)
    """Spending that drains away at the even rate."""

    def advanced(self, now: float, limits: Limits) -> "Meter":
        now = max(now, self.at)
        days = (now - self.at) / _DAY
        calls, tokens = self.recent
        return Meter(
            now,
            self.today if now // _DAY == self.at // _DAY else Amounts(),
            (
                max(0, calls - days * (limits.calls or _PLENTY)),
                max(0, tokens - days * (limits.tokens or _PLENTY)),
            ),
        )

    def room(self, limits: Limits, one_call: Amounts) -> Amounts:
        def left(limit: int | None, spent: int, recent: float, least_burst: int) -> int:
            if limit is None:
                return _PLENTY
            paced = max(limit * _BURST, least_burst) - recent if limits.pace else limit
            return max(0, int(min(limit - spent, paced)))

        return Amounts(
            left(limits.calls, self.today.calls, self.recent[0], _LEAST_BURST_CALLS),
            left(limits.tokens, self.today.tokens, self.recent[1], one_call.tokens),
        )


def settle(meters: dict[str, Meter], claim: Claim) -> Amounts:
    """Enters a claim, and returns the part of it that is granted."""
    meter = meters.get(claim.judge, Meter()).advanced(claim.at, claim.limits)
    granted = Amounts(*map(min, claim.wanted, meter.room(claim.limits, claim.one_call)))
    recent = (meter.recent[0] + granted.calls, meter.recent[1] + granted.tokens)
    meters[claim.judge] = Meter(meter.at, meter.today.plus(granted), recent)
    return granted


class ClaimLog(Protocol):
    meters: dict[str, Meter]
    """May lag, and so may show more room than there is."""

    async def enter(self, claim: Claim, /) -> Amounts: ...


class MemoryLog:
    def __init__(self) -> None:
        self.meters: dict[str, Meter] = {}

    async def enter(self, claim: Claim) -> Amounts:
        return settle(self.meters, claim)


class Purse:
    """What this process has been granted for one judge and has not spent. A crash forfeits it."""

    def __init__(self, judge: str, log: ClaimLog, clock: Callable[[], float]) -> None:
        self._judge, self._log, self._clock = judge, log, clock
        self._credit = self._queued = self._in_flight = Amounts()
        self._day = 0.0
        self._turn = asyncio.Lock()
        self._returned = asyncio.Event()

    def may_afford(self, limits: Limits, charge: Amounts) -> bool:
        """False only where `reserve` would surely fail."""
        return self._within_reach(limits, charge).plus(Amounts(0, self._in_flight.tokens)).covers(charge)

    async def reserve(self, limits: Limits, charge: Amounts) -> bool:
        """Takes the most that a call can cost. One claim serves all who are queueing."""
        self._queued = self._queued.plus(charge)
        try:
            async with self._turn:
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
        if charge.tokens and reserved_at // _DAY == self._clock() // _DAY:
            credit = self._credit_today()
            self._credit = Amounts(credit.calls, credit.tokens + charge.tokens - tokens_used)
        self._returned.set()

    async def _top_up(self, limits: Limits, charge: Amounts) -> None:
        if self._within_reach(limits, charge).covers(charge):
            claim = Claim(self._judge, self._clock(), limits, self._queued.minus(self._credit), charge)
            granted = await self._log.enter(claim)
            self._credit = self._credit.plus(granted)
        else:  # Calls under way hold more tokens than they will use.
            self._returned.clear()
            await self._returned.wait()

    def _credit_today(self) -> Amounts:
        if (day := self._clock() // _DAY) != self._day:
            self._day, self._credit = day, Amounts()
        return self._credit

    def _within_reach(self, limits: Limits, charge: Amounts) -> Amounts:
        meter = self._log.meters.get(self._judge, Meter()).advanced(self._clock(), limits)
        return self._credit_today().plus(meter.room(limits, charge))
