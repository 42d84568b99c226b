"""Retries and caps, on a fake clock."""

import asyncio
import json
import threading
import time

import pytest

from tests.support.provider import GOOD, Answer, ask, error


@pytest.fixture
def provider(simulated_provider):
    return simulated_provider


async def test_a_failing_provider_is_retried_no_sooner_than_it_asks(make_judge, provider):
    provider.script(
        Answer(status=429, headers={"Retry-After": "1"}),
        Answer(status=500),
    )
    judge = await make_judge()
    assert (await ask(judge)).score == 1
    assert len(provider.calls) == 3
    assert provider.calls[1].at - provider.calls[0].at >= 1


async def test_a_wrong_key_is_probed_rather_than_tried_for_every_call(make_judge, provider):
    provider.default = Answer(status=401, body='{"error": "bad key key-8675309"}')
    judge = await make_judge(through={"concurrency": 2})
    outcomes = (await judge.evaluate([{"output": "a"}] * 200)).outcomes
    assert {o[0].error.message for o in outcomes} == {
        "gave up waiting for the provider: HTTP 401; check api_key"
    }
    assert len(provider.calls) < 12


async def test_one_call_that_always_fails_costs_only_itself(make_judge, provider):
    provider.default = lambda call: (
        Answer(status=500) if "poison" in call.prompt else Answer(GOOD.verdict, seconds=0.05)
    )
    judge = await make_judge(through={"concurrency": 4})
    poisoned = asyncio.create_task(ask(judge, "poison"))
    while not poisoned.done():
        assert (await ask(judge)).score == 1
    assert "not this one: HTTP 500" in poisoned.result().error.message


async def test_answers_to_calls_from_before_an_outage_blame_no_other_call(make_judge, provider):
    unanswered = [threading.Event() for _ in range(3)]
    slow = [Answer(GOOD.verdict, held_until=event) for event in unanswered]

    def answer(call):
        if "early" in call.prompt:
            return slow.pop()
        if not unanswered:
            return GOOD
        unanswered.pop().set()
        return Answer(status=500, seconds=0.05)

    provider.default = answer
    judge = await make_judge(through={"concurrency": 4})
    outcomes = (await judge.evaluate([{"output": "early"}] * 3 + [{"output": "unlucky"}])).outcomes
    assert [outcome[0].score for outcome in outcomes] == [1] * 4


@pytest.mark.parametrize(
    ("settings", "reason"), [({"max_calls": 7}, "max_calls"), ({"budget": {"calls_per_day": 7}}, "budget")]
)
async def test_calls_stop_at_the_cap_failed_attempts_included(make_judge, provider, settings, reason):
    provider.script(Answer(status=503))
    outcomes = (await (await make_judge(**settings)).evaluate([{"output": "a"}] * 50)).outcomes
    assert len(provider.calls) == 7
    assert sum(bool(outcome) and outcome[0].score == 1 for outcome in outcomes) == 6
    assert {outcome.reason for outcome in outcomes if not outcome} == {reason}


async def test_a_token_budget_is_nearly_used_and_never_passed(make_judge, provider):
    judge = await make_judge(budget={"tokens_per_day": 10_000}, max_output_tokens=50)
    await judge.evaluate([{"output": "a"}] * 200)
    assert 8_500 < 120 * len(provider.calls) <= 10_000


async def test_being_rate_limited_is_not_soon_held_against_a_call(make_judge, provider):
    refusals = iter(range(5))
    provider.default = lambda call: (
        Answer(status=429)
        if "unlucky" in call.prompt and next(refusals, None) is not None
        else Answer(GOOD.verdict, seconds=0.05)
    )
    judge = await make_judge(through={"concurrency": 4})
    outcomes = (await judge.evaluate([{"output": "unlucky"}] + [{"output": "a"}] * 20)).outcomes
    assert {outcome[0].score for outcome in outcomes} == {1}


@pytest.mark.parametrize(("status", "calls"), [(504, 1), (503, 2), (400, 2)])
async def test_tokens_stay_claimed_only_where_they_may_have_been_billed(make_judge, provider, status, calls):
    provider.script(Answer(status=status))
    judge = await make_judge(budget={"tokens_per_day": 3000}, through={"concurrency": 1})
    await judge.evaluate([{"output": "a"}] * (2 if status == 400 else 1))
    assert len(provider.calls) == calls


TOO_LARGE = "Request too large for m in organization o on tokens per min (TPM): Limit 30000, Requested 30601."
A_DAY = "Requests have exceeded token rate limit of your current tier. Please retry after 86400 seconds."


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (error(429, TOO_LARGE, code="rate_limit_exceeded"), "Request too large"),
        (error(429, A_DAY, code="429", headers={"Retry-After": "86400"}), "a wait of 86400 s"),
        (error(429, A_DAY, code="429"), "a wait of 86400 s"),
        (error(403, "Project p does not have access to model m", code="model_not_found"), "access to model"),
        (error(403, "m requires moderation. Your input was flagged", code=403), "flagged"),
    ],
)
async def test_one_jobs_fault_costs_that_job_alone(make_judge, provider, answer, said):
    provider.default = lambda call: answer if "faulty" in call.prompt else Answer(GOOD.verdict, seconds=0.1)
    judge, began = await make_judge(through={"concurrency": 2}), time.monotonic()
    outcomes = (await judge.evaluate([{"output": "faulty"}] * 2 + [{"output": "a"}] * 20)).outcomes
    assert [said in outcome[0].error.message for outcome in outcomes[:2]] == [True, True]
    assert ([outcome[0].score for outcome in outcomes[2:]], len(provider.calls)) == ([1] * 20, 22)
    assert time.monotonic() - began < 3


async def test_a_job_that_alone_is_rate_limited_for_ever_gives_up_after_a_few_calls(make_judge, provider):
    provider.default = lambda call: (
        Answer(status=429) if "large" in call.prompt else Answer(GOOD.verdict, seconds=1)
    )
    judge = await make_judge()
    large = asyncio.create_task(ask(judge, "large"))
    while not large.done():
        assert (await ask(judge)).score == 1
    assert "not this one: HTTP 429" in large.result().error.message
    assert sum("large" in call.prompt for call in provider.calls) == 10


async def test_an_error_inside_a_200_is_retried(make_judge, provider):
    broken_off = {"choices": [{"message": {"content": '{"label": "bad"}'}, "finish_reason": "error"}]}
    provider.script(error(200, "Upstream error", code=502), Answer(body=json.dumps(broken_off)))
    assert ((await ask(await make_judge())).label, len(provider.calls)) == ("good", 3)


def thinker(needs, accepts=10**6):
    def answer(call):
        limit = call.body["max_tokens"]
        if limit > accepts:
            return error(400, "max_tokens is too large")
        return Answer("", stop="length") if "hard" in call.prompt and limit < needs else GOOD

    return answer


def limits_asked(provider):
    return [call.body["max_tokens"] for call in provider.calls]


async def test_the_default_output_limit_grows_once_a_model_has_used_it_up_thinking(make_judge, provider):
    provider.default, judge = thinker(needs=3000), await make_judge()
    assert [(await ask(judge, text)).score for text in ("easy", "hard", "hard")] == [1, 1, 1]
    assert limits_asked(provider) == [1024, 1024, 8192, 8192]


@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        ({}, [1024, 8192]),
        ({"max_output_tokens": 1024}, [1024]),
        ({"budget": {"tokens_per_day": 9000}}, [1024]),
    ],
)
async def test_it_grows_only_once_and_only_where_the_config_allows(make_judge, provider, settings, asked):
    provider.default = thinker(needs=10**5)
    assert "raise max_output_tokens" in (await ask(await make_judge(**settings), "hard")).error.message
    assert limits_asked(provider) == asked


async def test_a_server_that_refuses_the_larger_limit_goes_on_with_the_smaller(make_judge, provider):
    provider.default, judge = thinker(needs=3000, accepts=4096), await make_judge()
    assert [(await ask(judge, text)).score for text in ("hard", "easy", "easy")] == [None, 1, 1]
    assert limits_asked(provider) == [1024, 8192, 8192, 1024, 1024]
