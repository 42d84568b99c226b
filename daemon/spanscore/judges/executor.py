"""Sees a case through to its outcome: its turn, its budget, the call and any retries."""

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self, TypeAlias

import structlog
from msgspec.structs import replace

from spanscore.config.judges import Provider
from spanscore.judges.attempt import Attempt, Unavailable
from spanscore.judges.budget import MemoryLog, ReservationLog
from spanscore.judges.lease import QuotaLease
from spanscore.judges.limiter import RateLimiter, TooLate
from spanscore.judges.request import JudgeRequest
from spanscore.tasks.funnel import Skip, Skipped
from spanscore.tasks.scores import Judged, Usage
from spanscore_sandbox.results import Outcome, failed

if TYPE_CHECKING:
    from spanscore.judges.client import ProviderClient

_MOST_STRIKES = 3
"""Failures of one case while the provider answers others, after which the case is at fault."""
_BUDGET_POLL_SECONDS = 1

Record: TypeAlias = Callable[[Judged], Awaitable[None]] | None
"""Makes a paid result last. It runs within the turn, so a crash loses only the calls in flight."""

log = structlog.get_logger()


@dataclass
class Spending:
    calls: Counter[str] = field(default_factory=Counter)
    """By outcome: answered, bad_answer or unavailable."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    def add(self, outcome: str, usage: Usage | None) -> None:
        self.calls[outcome] += 1
        if usage:
            self.input_tokens += usage.input_tokens
            self.output_tokens += usage.output_tokens
            self.cost += usage.cost or 0


class JudgeExecutor:
    """One for a process. It outlives reloads, so that they reset no limit.

    With `max_calls` it serves a command that someone is watching, and keeps its budgets in memory.
    """

    def __init__(
        self,
        providers: Mapping[str, Provider],
        max_calls: int | None = None,
        reservations: ReservationLog | None = None,
    ) -> None:
        self.providers = providers
        self.max_calls = max_calls
        self.calls_made = 0
        self.reservations = reservations or MemoryLog()
        self.limiters = {
            name: RateLimiter(name, p.concurrency, p.requests_per_minute) for name, p in providers.items()
        }
        self.spending: dict[str, Spending] = defaultdict(Spending)
        self._has_said_so = False
        self._leases: dict[str, QuotaLease] = {}
        self._clients: dict[str, ProviderClient] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(client.aclose() for client in self._clients.values()))

    def connect(self, provider: str) -> "ProviderClient":
        """Raises BadInput where a key or an address is missing."""
        if provider not in self._clients:
            from spanscore.judges.client import ProviderClient  # The SDKs take a second to import.

            self._clients[provider] = ProviderClient(provider, self.providers[provider])
        return self._clients[provider]

    def out_of_reach(self, request: JudgeRequest) -> Skipped | None:
        """Why the case cannot be afforded, as far as is known without asking."""
        if self.max_calls is not None and self.calls_made >= self.max_calls:
            if not self._has_said_so:
                log.warning(
                    "judges have stopped at --max-calls; raise it to judge more", limit=self.max_calls
                )
            self._has_said_so = True
            return Skipped(Skip.MAX_CALLS)
        is_affordable = self._lease(request).may_afford(request.config.limits, request.charge())
        return None if is_affordable else Skipped(Skip.BUDGET)

    async def execute(
        self, request: Callable[[], JudgeRequest], deadline: Callable[[], float], record: Record = None
    ) -> Outcome:
        """Waits for the provider until the monotonic `deadline`. Raises Revoked if its gate closes.

        Both are asked for afresh, as a reload may change the budget and a failure the deadline.
        """
        limiter = self.limiters[request().config.provider]
        try:
            outcome = await self._persist(request, limiter, deadline, record)
        except TooLate:
            outcome = failed(
                "judge", f"gave up waiting for the provider: {limiter.trouble or 'its limits are low'}"
            )
        await self._lease(request()).give_back(request().config.limits)
        return outcome

    async def _persist(
        self,
        request: Callable[[], JudgeRequest],
        limiter: RateLimiter,
        deadline: Callable[[], float],
        record: Record,
    ) -> Outcome:
        strikes, struck_at, failure = 0, -math.inf, None
        while strikes < _MOST_STRIKES:
            skipped = self.out_of_reach(request())
            try:
                outcome = (
                    await self._take_turn(request, limiter, deadline, record) if skipped is None else skipped
                )
            except Unavailable as error:
                if not error.is_overload and limiter.worked_at >= struck_at:
                    strikes, struck_at = strikes + 1, time.monotonic()
                failure = error
                continue
            if failure is None or not isinstance(outcome, Skipped):
                return outcome
            if not self._lease(request()).refills_today(request().config.limits, request().charge()):
                return failed("judge", f"{failure}, and {outcome.reason} allows no retry")
            await limiter.stand_by(_BUDGET_POLL_SECONDS, deadline)
        return failed("judge", f"the provider answers other calls, but not this one: {failure}")

    async def _take_turn(
        self,
        request: Callable[[], JudgeRequest],
        limiter: RateLimiter,
        deadline: Callable[[], float],
        record: Record,
    ) -> Outcome:
        async with limiter.turn(deadline):
            began = time.monotonic()
            attempt = await self._pay_and_call(request())
            if isinstance(attempt, Skipped):
                limiter.unused()
                return attempt
            usage = request().config.usage(attempt.tokens)
            self.spending[request().config.judge].add(attempt.kind, usage)
            if isinstance(attempt.result, Unavailable):
                limiter.failed(attempt.result)
                raise attempt.result
            limiter.succeeded(began)
            result = replace(attempt.result, usage=usage)
            if record:
                await record(result)
            return (result,)

    async def _pay_and_call(self, request: JudgeRequest) -> Attempt | Skipped:
        if (skipped := self.out_of_reach(request)) is not None:
            return skipped
        client, lease, charge = self.connect(request.config.provider), self._lease(request), request.charge()
        self.calls_made += 1
        if not await lease.reserve(request.config.limits, charge):
            self.calls_made -= 1
            return Skipped(Skip.BUDGET)
        reserved_at, tokens = time.time(), None
        try:
            attempt = await client.call(request)
            tokens = attempt.tokens
            return attempt
        finally:
            lease.release(charge, charge.tokens if tokens is None else sum(tokens), reserved_at)

    def _lease(self, request: JudgeRequest) -> QuotaLease:
        if (judge := request.config.judge) not in self._leases:
            self._leases[judge] = QuotaLease(judge, self.reservations, time.time)
        return self._leases[judge]
