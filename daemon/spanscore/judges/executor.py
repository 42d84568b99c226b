"""Takes a job to its outcome: the rate limit, thinning, the budget, the call and any retries."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import structlog

from spanscore.config.judges import Budget, Provider
from spanscore.judges.budget import Limits, MemoryLog, ReservationLog
from spanscore.judges.failures import Unavailable
from spanscore.judges.lease import LeasedCalls, QuotaLease
from spanscore.judges.limiter import FIRST_PAUSE, LONGEST_PAUSE, RateLimiter, TooLate
from spanscore.judges.request import JudgeRequest
from spanscore.tasks.funnel import Skip, Skipped
from spanscore.tasks.scores import Judged
from spanscore_sandbox.results import Outcome, failed

if TYPE_CHECKING:
    from spanscore.judges.client import Attempt, ProviderClient

_MOST_FAILURES, _MOST_OVERLOADS = 3, 10
"""A job is given up after failing this often while the provider answers other jobs."""
_PATIENCE_SECONDS = 15
"""How long a command waits for a failing provider."""

log = structlog.get_logger()


class JudgeJob:
    """One request, as commands run it. The daemon's subclass adds thinning, a record and a later deadline."""

    def __init__(self, request: JudgeRequest) -> None:
        self._request = request
        self.kept_share = 1.0

    def request(self) -> JudgeRequest:
        return self._request

    def deadline(self, failing_since: float) -> float:
        """When to stop waiting for the provider, on the monotonic clock."""
        return failing_since + _PATIENCE_SECONDS

    def survives(self, share: float) -> bool:
        """Whether the job is kept when the sample is thinned to that share."""
        return True

    async def record(self, result: Judged) -> None:
        """Stores the result. The next call waits for this, so a crash loses only the calls in flight."""


@dataclass
class JudgeCounts:
    """One judge's totals in this process, for the metrics and the status page."""

    calls: Counter[str] = field(default_factory=Counter)
    """By outcome: answered, bad_answer or unavailable."""
    audits: Counter[bool] = field(default_factory=Counter)
    """By whether the model agreed."""
    local_answers: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    def add(self, attempt: "Attempt") -> None:
        self.calls[attempt.kind] += 1
        if isinstance(attempt.result, Judged) and (usage := attempt.result.usage):
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens
            self.cost += usage.cost or 0


@dataclass
class _RetryState:
    """What one job's earlier attempts have shown."""

    is_admitted: bool = False
    may_resize: bool = True
    has_room_to_reason: bool = False
    last_problem: str | None = None
    failures: int = 0
    overloads: int = 0
    """Both count only if the provider has answered another call since `blamed_at`."""
    blamed_at: float = -math.inf


class JudgeExecutor:
    """One for a process. It outlives reloads, so that they reset no limit.

    With `max_calls` it serves a command, whose budgets are kept in memory and not paced.
    """

    def __init__(
        self,
        providers: Mapping[str, Provider],
        max_calls: int | None = None,
        reservations: ReservationLog | None = None,
    ) -> None:
        self.providers = providers
        self.reservations = reservations or MemoryLog()
        self.limiters = {
            name: RateLimiter(name, p.concurrency, p.requests_per_minute) for name, p in providers.items()
        }
        self.counts: dict[str, JudgeCounts] = defaultdict(JudgeCounts)
        self.calls_in_flight: Counter[str] = Counter()
        self.max_calls = max_calls
        self._calls_left = math.inf if max_calls is None else max_calls
        self._has_warned = False
        self._reasoning_models: set[tuple[str, str]] = set()
        self._leases: dict[str, QuotaLease] = {}
        self._clients: dict[str, ProviderClient] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(client.aclose() for client in self._clients.values()))

    def connect(self, provider: str) -> "ProviderClient":
        """Raises BadInput where a key or an address is missing."""
        if provider not in self._clients:
            from spanscore.judges.client import ProviderClient  # Most runs need no HTTP client.

            self._clients[provider] = ProviderClient(provider, self.providers[provider])
        return self._clients[provider]

    def lease(self, evaluator: str) -> QuotaLease:
        if evaluator not in self._leases:
            self._leases[evaluator] = QuotaLease(evaluator, self.reservations)
        return self._leases[evaluator]

    def limits_of(self, budget: Budget) -> Limits:
        return Limits(budget.calls_per_day, budget.tokens_per_day, budget.pace and self.max_calls is None)

    def call_budget(self, evaluator: str, budget: Budget) -> LeasedCalls:
        return LeasedCalls(self.lease(evaluator), self.limits_of(budget))

    def unaffordable(self, request: JudgeRequest) -> Skipped | None:
        """Why the call cannot be made, as far as is known without a reservation."""
        if self._calls_left <= 0:
            if not self._has_warned:
                log.warning(
                    "judges have stopped at --max-calls; raise it to judge more", limit=self.max_calls
                )
            self._has_warned = True
            return Skipped(Skip.MAX_CALLS)
        is_affordable = self.lease(request.config.judge).may_afford(request.config.limits, request.charge())
        return None if is_affordable else Skipped(Skip.BUDGET)

    def without_verdict(self, request: JudgeRequest, outcome: Outcome) -> Outcome:
        """The outcome of a call that got no verdict: the student's answer for an audit, else `outcome`."""
        if (answer := request.fallback()) is None:
            return outcome
        self.counts[request.config.judge].local_answers += 1
        return (answer,)

    async def execute(self, job: JudgeJob) -> Outcome:
        """Raises Revoked once the provider's limiter has no share."""
        config = job.request().config
        limiter = self.limiters[config.provider]
        try:
            result = await self._retry(job, limiter)
        except TooLate:
            result = failed(
                "judge", f"gave up waiting for the provider: {limiter.trouble or 'its limits are low'}"
            )
        await self.lease(config.judge).give_back(job.request().config.limits)
        return (result,) if isinstance(result, Judged) else self.without_verdict(job.request(), result)

    async def _retry(self, job: JudgeJob, limiter: RateLimiter) -> Judged | Outcome:
        tries = _RetryState()
        while True:
            result = await self._try(job, limiter, tries)
            if isinstance(result, Skipped) and tries.last_problem:
                return failed("judge", f"{tries.last_problem}, and {result.reason} allows no retry")
            if isinstance(result, Judged | Skipped):
                return result
            if result and (outcome := await self._wait_to_retry(job, limiter, tries, result)):
                return outcome

    async def _wait_to_retry(
        self, job: JudgeJob, limiter: RateLimiter, tries: _RetryState, failure: Unavailable
    ) -> Outcome:
        """Backs off after a failure. Returns an error outcome to give up, or an empty one to try again."""
        now, tries.last_problem, pause = time.monotonic(), str(failure), 0.0
        if limiter.worked_at >= tries.blamed_at:
            tries.blamed_at = now
            if failure.is_overload:
                tries.overloads += 1
                # A limit on tokens refuses large prompts first, so they get minutes to find a gap.
                pause = min(FIRST_PAUSE * (2**tries.overloads - 2), LONGEST_PAUSE)
            else:
                tries.failures += 1
        if tries.failures >= _MOST_FAILURES or tries.overloads >= _MOST_OVERLOADS:
            return failed("judge", f"the provider answers other calls, but not this one: {failure}")
        if failure.wait > LONGEST_PAUSE:
            pause = failure.wait
        if pause > LONGEST_PAUSE and now + pause > job.deadline(limiter.failing_since):
            fix = "check the provider's quota, and the prompt's size"
            return failed("judge", f"{failure}, with a wait of {failure.wait:.0f} s; {fix}")
        if pause:
            await limiter.back_off(pause)
        return ()

    async def _try(
        self, job: JudgeJob, limiter: RateLimiter, tries: _RetryState
    ) -> Judged | Skipped | Unavailable | None:
        """Makes one attempt. Returns None to be called again at once, with another `max_output_tokens`."""
        if (skipped := self.unaffordable(job.request())) is not None:
            return skipped
        async with limiter.turn(lambda: job.deadline(limiter.failing_since)):
            began, request = time.monotonic(), self._sized(job.request(), tries)
            attempt = (
                await self._call(request) if await self._admits(job, request, tries) else Skipped(Skip.BUDGET)
            )
            if isinstance(attempt, Skipped):
                limiter.unused()
                return attempt
            if isinstance(attempt.result, Unavailable):
                limiter.failed(attempt.result)
                return attempt.result
            limiter.succeeded(began)
            if self._resizes(request, attempt, tries):
                return None
            await job.record(result := request.answered(attempt.result, job.kept_share))
        if request.guess and not attempt.result.error:
            agreed = attempt.result.label == request.guess.label
            self.counts[request.config.judge].audits[agreed] += 1
            await self.lease(request.config.judge).report_audit(request.config.limits, request.guess, agreed)
        return result

    async def kept_share(self, request: JudgeRequest) -> float:
        """The probability with which thinning keeps this request, which it counts as demand."""
        config = request.config
        if not config.limits.is_paced:
            return 1.0
        return await self.lease(config.judge).share_to_call(
            config.limits, request.charge(), sum(request.likely_tokens())
        )

    async def _admits(self, job: JudgeJob, request: JudgeRequest, tries: _RetryState) -> bool:
        """A job is thinned once, just before its first call, so that no backlog can outrun the budget."""
        if not tries.is_admitted:
            job.kept_share = await self.kept_share(request)
            tries.is_admitted = job.survives(job.kept_share)
        return tries.is_admitted

    def _sized(self, request: JudgeRequest, tries: _RetryState) -> JudgeRequest:
        config = request.config
        if tries.may_resize and config.may_grow_output:
            tries.has_room_to_reason = (config.provider, config.question.model) in self._reasoning_models
        return request.with_room_to_reason() if tries.has_room_to_reason else request

    def _resizes(self, request: JudgeRequest, attempt: "Attempt", tries: _RetryState) -> bool:
        """Grows the output's limit for a model that reasons, and goes back if the provider refuses that."""
        config, model = request.config, (request.config.provider, request.config.question.model)
        was_wrong = attempt.was_refused if tries.has_room_to_reason else attempt.was_cut_off_thinking
        if not (was_wrong and tries.may_resize and config.may_grow_output):
            return False
        tries.may_resize, tries.has_room_to_reason = False, not tries.has_room_to_reason
        tries.last_problem = (
            "the reply was cut off" if tries.has_room_to_reason else "the request was refused"
        )
        (self._reasoning_models.add if tries.has_room_to_reason else self._reasoning_models.discard)(model)
        return True

    async def _call(self, request: JudgeRequest) -> "Attempt | Skipped":
        if (skipped := self.unaffordable(request)) is not None:
            return skipped
        config, charge = request.config, request.charge()
        client, lease = self.connect(config.provider), self.lease(config.judge)
        self._calls_left -= 1
        if not await lease.reserve(config.limits, charge):
            self._calls_left += 1
            return Skipped(Skip.BUDGET)
        reserved_at, used = time.time(), charge
        self.calls_in_flight[config.provider] += 1
        try:
            attempt = await client.call(request)
            used = charge if attempt.tokens is None else config.limits.charge(sum(attempt.tokens))
        finally:
            self.calls_in_flight[config.provider] -= 1
            lease.release(charge, used, reserved_at)
        self.counts[config.judge].add(attempt)
        return attempt
