"""An evaluator's daily cap. Each call is first reserved in an ordered log.

Replicas that read the same reservations in the same order grant the same amounts, so they need no leader.
"""

import math
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from spanscore.judges.audit import Audits, Drift

DAY = 86_400
BURST = 0.1
"""The share of a day's budget by which paced spending may run ahead of the even rate."""
LEAST_BURST_CALLS = 10
DEMAND_SECONDS = 600
"""The time constant of the moving sum of calls that were asked for."""
_UNLIMITED = 2**53
_REFUNDS_REMEMBERED = 64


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

    @property
    def is_paced(self) -> bool:
        return self.pace and (self.calls, self.tokens) != (None, None)

    def charge(self, tokens: int) -> Amounts:
        """What one call of that many tokens takes from the budget. A unit with no limit is not counted."""
        return Amounts(int(self.calls is not None), 0 if self.tokens is None else tokens)


class Refund(NamedTuple):
    id: bytes
    """A write may be repeated, and a refund must count once."""
    tokens: int


class Reservation(Struct, frozen=True):
    judge: str
    at: float
    limits: Limits
    wanted: Amounts
    one_call: Amounts = Amounts()
    """The smallest burst that pacing allows. Only 0.1.0 sets it, but every reader must grant the same."""
    refund: Refund | None = None
    demand: int = 0
    """The calls that this replica wanted to make since its last reservation, before thinning."""
    audits: Audits | None = None
    """The results of the student's audits since this replica's last reservation."""


class Meter(Struct, frozen=True):
    """One evaluator's spending over all replicas, as of the latest reservation."""

    at: float = 0.0
    today: Amounts = Amounts()
    recent: tuple[float, float] = (0.0, 0.0)
    """Calls and tokens in a leaky bucket, which drains at the budget's even rate."""
    refunds: tuple[bytes, ...] = ()
    demand: float = 0.0
    drift: Drift = Drift()

    def advanced(self, now: float, limits: Limits) -> "Meter":
        now = max(now, self.at)
        days = (now - self.at) / DAY
        calls, tokens = self.recent
        return Meter(
            now,
            self.today if now // DAY == self.at // DAY else Amounts(),
            (
                max(0, calls - days * (limits.calls or _UNLIMITED)),
                max(0, tokens - days * (limits.tokens or _UNLIMITED)),
            ),
            self.refunds,
            decayed(self.demand, now - self.at),
            self.drift,
        )

    def refunded(self, refund: Refund) -> "Meter":
        if refund.id in self.refunds:
            return self
        recent = (self.recent[0], max(0, self.recent[1] - refund.tokens))
        refunds = (*self.refunds, refund.id)[-_REFUNDS_REMEMBERED:]
        return replace(
            self, today=self.today.minus(Amounts(0, refund.tokens)), recent=recent, refunds=refunds
        )

    def room(self, limits: Limits, one_call: Amounts) -> Amounts:
        def left(limit: int | None, spent: int, recent: float, least_burst: int) -> int:
            if limit is None:
                return _UNLIMITED
            paced = max(limit * BURST, least_burst) - recent if limits.pace else limit
            return max(0, int(min(limit - spent, paced)))

        return Amounts(
            left(limits.calls, self.today.calls, self.recent[0], LEAST_BURST_CALLS),
            left(limits.tokens, self.today.tokens, self.recent[1], one_call.tokens),
        )


def decayed(demand: float, seconds: float) -> float:
    return demand * math.exp(-max(0, seconds) / DEMAND_SECONDS)


def settle(meters: dict[str, Meter], reservation: Reservation) -> Amounts:
    """Applies a reservation to its evaluator's meter, and returns the part of it that is granted."""
    meter = meters.get(reservation.judge, Meter()).advanced(reservation.at, reservation.limits)
    if reservation.refund and reservation.at // DAY == meter.at // DAY:
        meter = meter.refunded(reservation.refund)
    if reservation.audits:
        meter = replace(meter, drift=meter.drift.after(reservation.audits))
    granted = Amounts(*map(min, reservation.wanted, meter.room(reservation.limits, reservation.one_call)))
    recent = (meter.recent[0] + granted.calls, meter.recent[1] + granted.tokens)
    meters[reservation.judge] = replace(
        meter, today=meter.today.plus(granted), recent=recent, demand=meter.demand + reservation.demand
    )
    return granted


class ReservationLog(Protocol):
    meters: dict[str, Meter]
    """May lag behind the reservations of other replicas."""

    async def enter(self, reservation: Reservation, /) -> Amounts: ...

    async def catch_up(self) -> None:
        """Reads the log to its end."""


class MemoryLog:
    """For a command, whose budget no other process shares."""

    def __init__(self) -> None:
        self.meters: dict[str, Meter] = {}

    async def enter(self, reservation: Reservation) -> Amounts:
        return settle(self.meters, reservation)

    async def catch_up(self) -> None:
        pass
