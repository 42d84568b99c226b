"""Days of traffic with a daily peak in which quality is worse, through real leases on a shared log."""

import asyncio
import math
import random
import time
from statistics import fmean
from unittest.mock import patch

import pytest

from spanscore.judges.budget import DAY, Amounts, Limits, settle
from spanscore.judges.lease import LeasedCalls, QuotaLease
from spanscore.judges.thinning import thinned
from spanscore.spans.subject import Target

HOUR = 3600


class LaggingLog:
    """A replica learns of the others only when it writes."""

    def __init__(self, shared):
        self.shared, self.meters = shared, {}

    async def enter(self, reservation):
        granted = settle(self.shared, reservation)
        self.meters = dict(self.shared)
        return granted


def subjects(rng, a_day, start, days):
    """Each one's time and score. From 12:00 to 16:00 traffic is ten times as heavy, and far worse."""
    now = start
    while now < days * DAY:
        is_peak = 12 * HOUR <= now % DAY < 16 * HOUR
        now += rng.expovariate(a_day / (60 * HOUR) * (10 if is_peak else 1))
        yield now, float(rng.random() < (0.5 if is_peak else 0.95))


async def simulate(limits, a_day, *, replicas=1, start=0, days=1, seed=0, rate=0.5):
    """Each subject's time, score and kept share; its target if it was judged; and the tokens that it used."""
    rng, shared, now, seen = random.Random(seed), {}, start, []
    with patch.multiple(time, time=lambda: now, monotonic=lambda: now):
        leases = [QuotaLease("j", LaggingLog(shared)) for _ in range(replicas)]
        for now, score in subjects(rng, a_day, start, days):
            lease, tokens = rng.choice(leases), rng.randint(200, 400) * (1 if score else 3)
            charge = limits.charge(tokens * 4 + 2000)
            share = await lease.share_to_call(limits, charge, 250)
            if target := thinned(Target(b"", sample_rate=rate, draw=rng.random() * rate), share):
                assert await lease.reserve(limits, charge), "the cap, and not the draw, left a subject out"
                lease.release(charge, limits.charge(tokens), now)
                await lease.give_back(limits)
            seen.append((now, score, share, target, tokens))
    return [subject for subject in seen if subject[0] < days * DAY]


def weighted_mean(seen):
    judged = [(score, 1 / target.sample_rate) for _, score, _, target, _ in seen if target]
    return fmean(*zip(*judged, strict=True))


@pytest.mark.parametrize(
    ("limits", "options"),
    [
        (Limits(calls=3000), {"days": 2}),
        (Limits(calls=3000), {"replicas": 8}),
        (Limits(calls=3000), {"start": 11 * HOUR, "replicas": 2}),
        (Limits(tokens=1_500_000), {"replicas": 3}),
    ],
)
async def test_the_weighted_mean_is_that_of_all_traffic_and_the_budget_lasts_all_day(limits, options):
    seen = await simulate(limits, 15_000, **options)
    truth = fmean(score for _, score, *_ in seen)
    assert weighted_mean(seen) == pytest.approx(truth, abs=0.04)
    assert fmean(score for _, score, _, target, _ in seen if target) > truth + 0.1
    assert sum(0.5 / target.sample_rate for *_, target, _ in seen if target) == pytest.approx(
        len(seen), rel=0.1
    )
    assert min(share for _, _, share, *_ in seen) > 0.01
    for day in range(options.get("days", 1)):
        spent = sum(
            tokens if limits.tokens else 1 for at, *_, target, tokens in seen if target and at // DAY == day
        )
        assert 0.85 * (1 - options.get("start", 0) / DAY) < spent / (limits.calls or limits.tokens) <= 1


async def test_the_mean_is_unbiased_even_under_a_small_budget():
    runs = [await simulate(Limits(calls=100), 1000, replicas=2, seed=seed) for seed in range(30)]
    errors = [weighted_mean(seen) - fmean(score for _, score, *_ in seen) for seen in runs]
    assert abs(fmean(errors)) < 0.04  # Taking the first that come is out by 0.2.


async def test_a_budget_that_covers_the_peak_thins_nothing():
    assert {share for _, _, share, *_ in await simulate(Limits(calls=4000), 1000)} == {1}


@pytest.mark.parametrize("target", [{"forced": True, "draw": 0.9}, {"sample_rate": 0.2}])
def test_a_subject_without_a_usable_draw_is_still_thinned_at_random(target):
    kept = [thinned(Target(n.to_bytes(4), **target), 0.25) for n in range(4000)]
    assert sum(map(bool, kept)) == pytest.approx(1000, abs=100)
    assert {t.sample_rate for t in kept if t} == {target.get("sample_rate", 1) * 0.25}


def test_what_no_budget_could_pay_for_is_not_queued():
    lease = QuotaLease("j", LaggingLog({}))
    shares = [lease.share_to_queue(Limits(calls=8000), 250) for _ in range(20_000)]
    assert (shares[1999], shares[-1]) == (1, pytest.approx(0.1, rel=0.1))


@pytest.mark.parametrize("pace", [True, False])
async def test_replicas_of_a_python_evaluator_share_one_cap(clock, pace):
    rng, shared, limits = random.Random(0), {}, Limits(calls=2000, pace=pace)
    budgets = [LeasedCalls(QuotaLease("e", LaggingLog(shared)), limits) for _ in range(3)]
    batches = [[Target(b"", draw=rng.random()) for _ in range(1000)] for _ in budgets]
    admitted = await asyncio.gather(*(b.admit(batch) for b, batch in zip(budgets, batches, strict=True)))
    kept = [target for batch in admitted for target in batch if target]
    assert shared["e"].today == Amounts(len(kept))
    assert 100 < len(kept) <= 220 if pace else len(kept) == 2000
    assert math.fsum(1 / t.sample_rate for t in kept) == pytest.approx(3000 if pace else 2000, rel=0.4)
    assert {target.sample_rate for batch in batches for target in batch} == {1}
