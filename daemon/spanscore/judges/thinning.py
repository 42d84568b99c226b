"""Thins a sample at random, so that a budget lasts all day and a weighted mean stays unbiased. Pure.

The share that is kept follows from demand and from earlier spending, never from the subject's own draw.
"""

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from spanscore.judges.budget import BURST, DAY, DEMAND_SECONDS, LEAST_BURST_CALLS
from spanscore.spans.subject import Target

_LEAST_PACE = 0.25
"""The share of the even rate that is still spent once the burst is used up, so that no hour is left out."""
_SPARE_GAIN = 10
"""How strongly spare budget lifts the share. At 10, nearly half of a burst goes unthinned."""


def affordable_share(limit: float, spent: float, recent: float, demand: float, now: float) -> float:
    """The share of demand to serve. `limit`, `spent` today, `recent` and `demand` are all in calls.

    It steers towards a burst that is half used, where spending runs at the budget's even rate.
    """
    left, seconds_left = limit - spent, DAY - now % DAY
    if left <= 0:
        return 0.0
    burst = min(limit, max(limit * BURST, LEAST_BURST_CALLS))
    # The day's cap must not come before midnight, so the rest of the day's calls are set aside.
    room = min(burst - recent, left - (limit - burst) * seconds_left / DAY)
    least_rate = _LEAST_PACE * min(limit / DAY, left / (seconds_left + DEMAND_SECONDS))
    rate = max(limit / DAY * 2 * room / burst, least_rate)
    allowance = rate * DEMAND_SECONDS + _SPARE_GAIN * max(0, room - burst / 2)
    return min(1.0, allowance / max(1.0, demand))


def thinned(target: Target, share: float) -> Target | None:
    """None with probability 1 - `share`. The rest are those that a lower `sample` would have drawn."""
    if share >= 1:
        return target
    rate, draw = target.sample_rate, target.draw
    if target.forced or not draw:  # `always` let it in whatever its draw, or it was stored without one.
        draw = xxh3_64_intdigest(target.identity) / 2**64 * (1 if target.forced else rate)
    return replace(target, sample_rate=rate * share) if draw < rate * share else None
