import asyncio
import time
from collections import Counter
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanscore.judges.budget import Amounts, Limits, MemoryLog, Refund, Reservation, settle
from spanscore.judges.lease import QuotaLease

HOUR, DAY = 3600, 86_400


def calls_granted(meters, limits, at, wanted=10**6):
    return settle(meters, Reservation("j", at, limits, Amounts(wanted, 0), Amounts(1, 0))).calls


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
    assert settle({}, Reservation("j", 0, Limits(tokens=10_000), large, large)) == large


def test_a_refund_counts_once_and_only_on_its_own_day():
    meters, limits, much = {}, Limits(tokens=1000, pace=False), Amounts(0, 1000)

    def enter(at, wanted=Amounts(), refund=None):  # noqa: B008
        return settle(meters, Reservation("j", at, limits, wanted, much, refund)).tokens

    enter(0, much)
    enter(1, refund=Refund(b"a", 300))
    enter(1, refund=Refund(b"a", 300))
    assert (enter(2, much), enter(DAY, much)) == (300, 1000)
    enter(2, refund=Refund(b"b", 300))
    assert enter(DAY + 1, much) == 0


async def test_what_an_idle_process_reserved_in_excess_is_there_after_a_restart(clock):
    log, limits, charge = MemoryLog(), Limits(tokens=1000, pace=False), Amounts(0, 900)
    lease = QuotaLease("j", log)
    assert await lease.reserve(limits, charge)
    lease.release(charge, Amounts(0, 100), time.time())
    await lease.give_back(limits)
    assert await QuotaLease("j", log).reserve(limits, charge)


async def test_a_grant_that_arrives_after_midnight_is_not_spent_on_the_new_day(clock):
    limits = Limits(calls=10, pace=False)
    await asyncio.sleep(DAY - 1)

    class Slow(MemoryLog):
        async def enter(self, reservation):
            await asyncio.sleep(2)
            return await super().enter(reservation)

    lease = QuotaLease("j", Slow())
    assert sum(await asyncio.gather(*(lease.reserve(limits, Amounts(1, 0)) for _ in range(30)))) == 10


@pytest.mark.parametrize(
    ("callers", "limit", "reserved"), [(99, 10**6, 99), (200, 10**6, 400), (200, 10**4, 210)]
)
async def test_only_many_calls_under_a_large_budget_reserve_ahead(clock, callers, limit, reserved):
    lease = QuotaLease("j", log := MemoryLog())
    await asyncio.gather(*(lease.reserve(Limits(calls=limit), Amounts(1)) for _ in range(callers)))
    assert log.meters["j"].today.calls == reserved


class LaggingLog:
    """One replica's view of reservations that all replicas share."""

    def __init__(self, shared):
        self.shared, self.meters = shared, {}

    async def enter(self, reservation):
        await asyncio.sleep(0)
        granted = settle(self.shared, reservation)
        self.meters = dict(self.shared)
        return granted


CALLS = st.tuples(
    st.integers(0, 2), st.integers(1, 400), st.floats(0, 1), st.booleans(), st.integers(0, 4 * HOUR)
)


@given(st.lists(st.lists(CALLS, max_size=10), max_size=12), st.booleans())
def test_no_mix_of_replicas_and_crashes_passes_a_days_cap(rounds, pace):
    limits, shared, now, spent = Limits(20, 2000, pace), {}, 0, Counter()

    def new_lease():
        return QuotaLease("j", LaggingLog(shared))

    async def call(lease, most, share):
        charge = limits.charge(most)
        if await lease.reserve(limits, charge):
            await asyncio.sleep(0)
            spent[now // DAY, "calls"] += 1
            spent[now // DAY, "tokens"] += int(most * share)
            lease.release(charge, limits.charge(int(most * share)), now)
            await lease.give_back(limits)

    async def play():
        nonlocal now
        leases = [new_lease() for _ in range(3)]
        for calls in rounds:
            await asyncio.gather(*(call(leases[replica], most, share) for replica, most, share, *_ in calls))
            for replica, _, _, crashes, seconds in calls:
                leases[replica] = new_lease() if crashes else leases[replica]
                now += seconds

    with patch("time.time", lambda: now):
        asyncio.run(play())
    assert all(amount <= getattr(limits, unit) for (_, unit), amount in spent.items())
    assert bool(spent) == any(rounds)
