"""What judges spend, and how their providers are doing."""

import time
from collections.abc import Iterator

from prometheus_client.core import Metric

from spanscore.judges.budget import Meter
from spanscore.judges.evaluator import Judge
from spanscore.judges.executor import JudgeExecutor
from spanscore.tasks.plan import Plan
from spanscore.util.prometheus import counter, gauge

_OUTCOMES = ("answered", "bad_answer", "unavailable")


def judge_metrics(executor: JudgeExecutor, plan: Plan) -> Iterator[Metric]:
    judges = {name: e for name, e in plan.evaluators.items() if isinstance(e, Judge)}
    spent = [(name, executor.spending[name]) for name in sorted({*judges, *executor.spending})]
    calls = [((name, outcome), s.calls[outcome]) for name, s in spent for outcome in _OUTCOMES]
    yield counter(
        "judge_calls", "Attempts, each of which the budget counts.", calls, ["evaluator", "outcome"]
    )
    tokens = [((name, way), getattr(s, f"{way}_tokens")) for name, s in spent for way in ("input", "output")]
    yield counter("judge_tokens", "Tokens that providers reported.", tokens, ["evaluator", "direction"])
    costs = [
        ([name], s.cost) for name, s in spent if s.cost or (name in judges and judges[name].config.price)
    ]
    yield counter("judge_cost", "In the currency of the judge's price.", costs, ["evaluator"])
    yield from _budgets(executor, judges)
    limiters = executor.limiters.items()
    failing = [([name], limiter.is_failing) for name, limiter in limiters]
    yield gauge("provider_failing", "1 while the provider's calls fail.", failing, ["provider"])
    active = [([name], limiter.active) for name, limiter in limiters]
    yield gauge("provider_calls_in_flight", "Calls under way.", active, ["provider"])


def _budgets(executor: JudgeExecutor, judges: dict[str, Judge]) -> Iterator[Metric]:
    limits, used = [], []
    for name, judge in judges.items():
        today = (
            executor.reservations.meters.get(name, Meter()).advanced(time.time(), judge.config.limits).today
        )
        for unit in ("calls", "tokens"):
            if (limit := getattr(judge.config.limits, unit)) is not None:
                limits.append(((name, unit), limit))
                used.append(((name, unit), getattr(today, unit)))
    labels = ["evaluator", "unit"]
    yield gauge("judge_budget_limit", "The cap for a UTC day.", limits, labels)
    yield gauge("judge_budget_used", "Reserved today by all replicas, as this one last saw.", used, labels)
