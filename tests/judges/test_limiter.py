import asyncio
import math
import time
from itertools import pairwise

import pytest

from spanscore.judges.failures import Unavailable
from spanscore.judges.limiter import RateLimiter, Revoked, TooLate

pytestmark = pytest.mark.usefixtures("clock")


async def starts(limiter, count, seconds=1.0, fails=lambda _at: None, patience=math.inf):
    """When each of so many calls began. `fails` gives the failure of a call that begins at a time."""
    began, times = time.monotonic(), []

    async def call():
        async with limiter.turn(lambda: began + patience):
            times.append(at := round(time.monotonic() - began, 3))
            await asyncio.sleep(seconds)
            limiter.failed(failure) if (failure := fails(at)) else limiter.succeeded(began + at)

    await asyncio.gather(*(call() for _ in range(count)))
    return times


@pytest.mark.parametrize(
    ("share", "expected"), [(1, [0, 0, 0, 0, 1]), (0.5, [0, 0, 1, 1, 2]), (0.01, [0, 1, 2, 3, 4])]
)
async def test_a_replica_has_its_share_of_the_concurrency_and_at_least_one_call(share, expected):
    limiter = RateLimiter("p", 4, None)
    limiter.take_share(share)
    assert await starts(limiter, 5) == expected


async def test_calls_are_spaced_evenly_and_idle_time_saves_up_no_burst():
    limiter = RateLimiter("p", 100, 60)
    limiter.take_share(0.5)
    await asyncio.sleep(3600)
    assert await starts(limiter, 4) == pytest.approx([0, 2, 4, 6], abs=0.06)


async def test_a_turn_that_makes_no_call_uses_up_none_of_the_rate():
    limiter, began = RateLimiter("p", 1, 1), time.monotonic()
    for _ in range(100):
        async with limiter.turn(lambda: math.inf):
            limiter.unused()
    assert time.monotonic() - began < 1


async def test_a_failing_provider_is_probed_ever_less_often_and_then_used_in_full():
    times = await starts(
        RateLimiter("p", 3, None), 18, 0.001, lambda at: at < 200 and Unavailable("down", None)
    )
    gaps = [later - earlier for earlier, later in pairwise(times[2:])]
    assert gaps == pytest.approx([0.25, 0.5, 1, 2, 4, 8, 16, 32, 60, 60, 60, 0, 0, 0, 0], abs=0.01)


@pytest.mark.parametrize(("wait", "second"), [(30, 31), (86_400, 1.25)])
async def test_only_a_short_retry_after_holds_for_every_call(wait, second):
    limited = Unavailable("429", None, wait=wait, is_overload=True)
    assert await starts(RateLimiter("p", 1, None), 2, fails=lambda at: not at and limited) == [0, second]


async def test_an_overload_halves_the_concurrency_and_successes_restore_it():
    overload = Unavailable("429", None, is_overload=True)
    times = await starts(RateLimiter("p", 16, None), 200, fails=lambda at: not at and overload)
    at_once = [sum(at <= other < at + 0.99 for other in times) for at in times]
    assert (at_once[0], 8 <= at_once[20] <= 11, at_once[-40]) == (16, True, 16)


async def test_a_caller_whose_turn_does_not_come_gives_up_at_its_deadline():
    began = time.monotonic()
    with pytest.raises(TooLate):
        await starts(RateLimiter("p", 9, 1), 2, patience=10)
    assert time.monotonic() - began == pytest.approx(10)


async def test_revoking_turns_away_those_that_wait_and_lets_a_call_finish():
    limiter = RateLimiter("p", 1, None)
    works = [starts(limiter, 1, 5), starts(limiter, 1), limiter.back_off(100)]
    asyncio.get_running_loop().call_later(1, limiter.take_share, 0)
    began, results = time.monotonic(), await asyncio.gather(*works, return_exceptions=True)
    assert ([type(result) for result in results], time.monotonic() - began) == ([list, Revoked, Revoked], 5)


async def test_a_cancelled_caller_frees_its_place():
    limiter = RateLimiter("p", 1, None)
    callers = asyncio.create_task(starts(limiter, 2, 100))
    await asyncio.sleep(1)
    callers.cancel()
    assert await starts(limiter, 1) == [0]
