"""Sees a case through to its outcome: its turn, its budget, the call and any retries."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import structlog
from msgspec.structs import replace

from spanscore.config.judges import Provider
from spanscore.evaluators.judges.budget import ClaimLog, MemoryLog, Purse
from spanscore.evaluators.judges.case import Case
from spanscore.evaluators.judges.gate import Gate, TooLate
from spanscore.tasks.funnel import Skip, Skipped
from spanscore.tasks.scores import Usage
from spanscore.throttle import Throttle
from spanscore_sandbox.results import Outcome, failed

if TYPE_CHECKING:
    from spanscore.evaluators.judges.line import Line

_MOST_STRIKES = 3
"""Failures of one case while the provider answers others, after which the case is at fault."""

log = structlog.get_logger()
_complaints = Throttle(per_second=1 / 30, burst=4)


@dataclass
class Spending:
    calls: Counter[str] = field(default_factory=Counter)
    """By outcome: answered, bad_answer or unavailable."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


class Judging:
    """One for a process. It outlives reloads, so that they reset no limit.

    With `max_calls` it serves a command that someone is watching, and keeps its budgets in memory.
    """

    def __init__(self, providers: Mapping[str, Provider], max_calls: int | None = None) -> None:
        self.providers = providers
        self.max_calls = max_calls
        self.calls_made = 0
        self.turned_away = 0
        """Cases that `max_calls` left unjudged."""
        self.claims: ClaimLog = MemoryLog()
        self.gates = {name: Gate(p.concurrency, p.requests_per_minute) for name, p in providers.items()}
        self.spending: dict[str, Spending] = defaultdict(Spending)
        self._purses: dict[str, Purse] = {}
        self._lines: dict[str, Line] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(line.aclose() for line in self._lines.values()))

    def connect(self, provider: str) -> "Line":
        """Raises BadInput where a key or an address is missing."""
        if provider not in self._lines:
            from spanscore.evaluators.judges.line import Line  # The SDKs take a second to import.

            self._lines[provider] = Line(provider, self.providers[provider])
        return self._lines[provider]

    def out_of_reach(self, case: Case) -> Skipped | None:
        """Why the case cannot be afforded, as far as is known without asking."""
        if self.max_calls is not None and self.calls_made >= self.max_calls:
            if not self.turned_away:
                log.warning(
                    "judges have stopped at --max-calls; raise it to judge more", max_calls=self.max_calls
                )
            self.turned_away += 1
            return Skipped(Skip.MAX_CALLS)
        return (
            None if self._purse(case).may_afford(case.terms.limits, case.charge()) else Skipped(Skip.BUDGET)
        )

    async def hear(self, case: Case, deadline: Callable[[], float]) -> Outcome:
        """Waits for the provider until the monotonic `deadline`. Raises Closed if its gate closes."""
        gate, strikes, successes, trouble = self.gates[case.terms.provider], 0, None, None
        while strikes < _MOST_STRIKES:
            if (skipped := self.out_of_reach(case)) is not None:
                return (
                    skipped
                    if trouble is None
                    else _failure(f"{trouble}, and {skipped.reason} allows no retry")
                )
            try:
                async with gate.turn(deadline):
                    outcome = await self._attempt(case, gate)
            except TooLate:
                return _failure(
                    f"gave up waiting for the provider: {gate.trouble or 'its limits are too low'}"
                )
            if not isinstance(outcome, str):
                return outcome
            strikes += gate.successes != successes
            trouble, successes = outcome, gate.successes
        return _failure(f"the provider answers other calls, but not this one: {trouble}")

    async def _attempt(self, case: Case, gate: Gate) -> Outcome | str:
        """Returns the trouble, if the call is worth repeating."""
        if (skipped := self.out_of_reach(case)) is not None:
            return skipped
        line, purse, charge, began = (
            self.connect(case.terms.provider),
            self._purse(case),
            case.charge(),
            time.time(),
        )
        self.calls_made += 1
        if not await purse.reserve(case.terms.limits, charge):
            self.calls_made -= 1
            return Skipped(Skip.BUDGET)
        tokens_used = charge.tokens
        try:
            attempt = await line.call(case)
            tokens_used = sum(attempt.tokens) if attempt.tokens else tokens_used
        finally:
            purse.release(charge, tokens_used, began)
        usage = self._count(case, attempt.kind, attempt.tokens)
        if attempt.result is None:
            _note_failure(case.terms.provider, gate, attempt.trouble, attempt.wait)
            return attempt.trouble
        _note_success(case.terms.provider, gate)
        return (replace(attempt.result, usage=usage, seconds=time.time() - began),)

    def _count(self, case: Case, kind: str, tokens: tuple[int, int] | None) -> Usage | None:
        spending = self.spending[case.terms.judge]
        spending.calls[kind] += 1
        if not tokens or not any(tokens):
            return None
        usage = Usage(*tokens, case.terms.cost(*tokens))
        spending.input_tokens += usage.input_tokens
        spending.output_tokens += usage.output_tokens
        spending.cost += usage.cost or 0
        return usage

    def _purse(self, case: Case) -> Purse:
        if (judge := case.terms.judge) not in self._purses:
            self._purses[judge] = Purse(judge, self.claims, time.time)
        return self._purses[judge]


def _failure(message: str) -> Outcome:
    return failed("judge", message)


def _note_failure(provider: str, gate: Gate, trouble: str, wait: float) -> None:
    if gate.trouble is None and _complaints.allows():
        log.warning("a provider is failing; its jobs wait", provider=provider, reason=trouble)
    gate.failed(trouble, wait)


def _note_success(provider: str, gate: Gate) -> None:
    if gate.trouble is not None and _complaints.allows():
        log.info("a provider answers again", provider=provider)
    gate.succeeded()
