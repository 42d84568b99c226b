import asyncio
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from spanscore.evaluators.judges.budget import Amounts, Claim, Limits, Purse, settle

HOUR, DAY = 3600, 86_400


def calls_granted(meters, limits, at, wanted=10**6):
    return settle(meters, Claim("j", at, limits, Amounts(wanted, 0), Amounts(1, 0))).calls


def test_pacing_spreads_a_day_of_heavy_demand_evenly_after_a_burst():
    meters, limits = {}, Limits(calls=2400)
    hourly = [sum(calls_granted(meters, limits, h * HOUR + m * 60) for m in range(60)) for h in range(24)]
    assert sum(hourly) == 2400
    assert 240 <= hourly[0] <= 340
    assert all(99 <= calls <= 101 for calls in hourly[1:21])


def test_without_pacing_all_goes_at_once_and_comes_back_at_utc_midnight():
    meters, limits = {}, Limits(calls=50, pace=False)
    assert [calls_granted(meters, limits, at) for at in (HOUR, DAY - 1, DAY, DAY - 1)] == [50, 0, 50, 0]


def test_a_call_larger_than_the_burst_still_gets_through():
    large = Amounts(0, 6000)
    assert settle({}, Claim("j", 0, Limits(tokens=10_000), large, large)) == large


class LaggingLog:
    """One replica's view of claims that all replicas share."""

    def __init__(self, shared):
        self.shared, self.meters = shared, {}

    async def enter(self, claim):
        await asyncio.sleep(0)
        granted = settle(self.shared, claim)
        self.meters = dict(self.shared)
        return granted


CALLS = st.tuples(
    st.integers(0, 2), st.integers(1, 400), st.floats(0, 1), st.booleans(), st.integers(0, 4 * HOUR)
)


@given(st.lists(st.lists(CALLS, max_size=10), max_size=12), st.booleans())
def test_no_mix_of_replicas_and_crashes_passes_a_days_cap(rounds, pace):
    limits, shared, now, spent = Limits(20, 2000, pace), {}, 0, Counter()

    def new_purse():
        return Purse("j", LaggingLog(shared), lambda: now)

    async def call(purse, most, share):
        charge = limits.charge(most)
        if await purse.reserve(limits, charge):
            await asyncio.sleep(0)
            spent[now // DAY, "calls"] += 1
            spent[now // DAY, "tokens"] += int(most * share)
            purse.release(charge, int(most * share), now)

    async def play():
        nonlocal now
        purses = [new_purse() for _ in range(3)]
        for calls in rounds:
            await asyncio.gather(*(call(purses[replica], most, share) for replica, most, share, *_ in calls))
            for replica, _, _, crashes, seconds in calls:
                purses[replica] = new_purse() if crashes else purses[replica]
                now += seconds

    asyncio.run(play())
    assert all(amount <= getattr(limits, unit) for (_, unit), amount in spent.items())
    assert bool(spent) == any(rounds)
