"""A judge's daily cap. Spending is claimed in an ordered log before a call.

Whoever reads the same claims in the same order grants the same amounts, so replicas need no lock or leader.
"""

from typing import NamedTuple, Protocol

from msgspec import Struct

DAY = 86_400
_BURST = 0.1
"""The share of a day's budget that pacing lets go at once."""
_LEAST_BURST_CALLS = 10
_PLENTY = 2**53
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

    def charge(self, tokens: int) -> Amounts:
        """What one call counts for."""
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
    one_call: Amounts
    """Pacing always lets a call of this size through in the end."""
    refund: Refund | None = None


class Meter(Struct, frozen=True):
    """One judge's spending, as of the latest claim."""

    at: float = 0.0
    today: Amounts = Amounts()
    recent: tuple[float, float] = (0.0, 0.0)
    """Spending that drains away at the even rate."""
    refunds: tuple[bytes, ...] = ()

    def advanced(self, now: float, limits: Limits) -> "Meter":
        now = max(now, self.at)
        days = (now - self.at) / DAY
        calls, tokens = self.recent
        return Meter(
            now,
            self.today if now // DAY == self.at // DAY else Amounts(),
            (
                max(0, calls - days * (limits.calls or _PLENTY)),
                max(0, tokens - days * (limits.tokens or _PLENTY)),
            ),
            self.refunds,
        )

    def refunded(self, refund: Refund) -> "Meter":
        if refund.id in self.refunds:
            return self
        recent = (self.recent[0], max(0, self.recent[1] - refund.tokens))
        refunds = (*self.refunds, refund.id)[-_REFUNDS_REMEMBERED:]
        return Meter(self.at, self.today.minus(Amounts(0, refund.tokens)), recent, refunds)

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


def settle(meters: dict[str, Meter], reservation: Reservation) -> Amounts:
    """Enters a claim, and returns the part of it that is granted."""
    meter = meters.get(reservation.judge, Meter()).advanced(reservation.at, reservation.limits)
    if reservation.refund and reservation.at // DAY == meter.at // DAY:
        meter = meter.refunded(reservation.refund)
    granted = Amounts(*map(min, reservation.wanted, meter.room(reservation.limits, reservation.one_call)))
    recent = (meter.recent[0] + granted.calls, meter.recent[1] + granted.tokens)
    meters[reservation.judge] = Meter(meter.at, meter.today.plus(granted), recent, meter.refunds)
    return granted


class ReservationLog(Protocol):
    meters: dict[str, Meter]
    """May lag behind the claims of other replicas."""

    async def enter(self, reservation: Reservation, /) -> Amounts: ...

    async def catch_up(self) -> None:
        """Learns what has been spent."""


class MemoryLog:
    def __init__(self) -> None:
        self.meters: dict[str, Meter] = {}

    async def enter(self, reservation: Reservation) -> Amounts:
        return settle(self.meters, reservation)

    async def catch_up(self) -> None:
        """No one else writes to it."""
