"""What budgets and judges spend, and how providers and students are doing."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from spanscore.judges.budget import Limits
from spanscore.judges.evaluator import Judge
from spanscore.judges.executor import JudgeExecutor
from spanscore.judges.lease import LeasedCalls
from spanscore.tasks.plan import Plan
from spanscore.util.prometheus import counter, gauge

_OUTCOMES = ("answered", "bad_answer", "unavailable")


def judge_metrics(executor: JudgeExecutor, plan: Plan) -> Iterator[Metric]:
    judges = {name: e for name, e in plan.evaluators.items() if isinstance(e, Judge)}
    spent = [(name, executor.counts[name]) for name in sorted({*judges, *executor.counts})]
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
    of_code = {
        b.origin.evaluator: b.budget.limits for b in plan.bindings() if isinstance(b.budget, LeasedCalls)
    }
    yield from _budgets(executor, {name: judge.config.limits for name, judge in judges.items()} | of_code)
    yield from _students(executor, judges)
    failing = [([name], limiter.is_failing) for name, limiter in executor.limiters.items()]
    yield gauge("provider_failing", "1 while the provider's calls fail.", failing, ["provider"])
    active = [([name], executor.calls_in_flight[name]) for name in executor.providers]
    yield gauge("provider_calls_in_flight", "Calls under way.", active, ["provider"])


def _budgets(executor: JudgeExecutor, budgets: dict[str, Limits]) -> Iterator[Metric]:
    caps, used, kept = [], [], []
    for name, limits in budgets.items():
        lease = executor.lease(name)
        for unit in ("calls", "tokens"):
            if (limit := getattr(limits, unit)) is not None:
                caps.append(((name, unit), limit))
                used.append(((name, unit), getattr(lease.meter(limits).today, unit)))
        if limits.is_paced:
            kept.append(([name], lease.kept_share))
    labels = ["evaluator", "unit"]
    yield gauge("judge_budget_limit", "The cap for a UTC day.", caps, labels)
    yield gauge("judge_budget_used", "Reserved today by all replicas, as this one last saw.", used, labels)
    yield gauge("judge_kept_ratio", "The share of its sample that the budget now keeps.", kept, ["evaluator"])


def _students(executor: JudgeExecutor, judges: dict[str, Judge]) -> Iterator[Metric]:
    answers, audits, stated, stopped = [], [], [], []
    for name, judge in judges.items():
        if judge.student:
            counts = executor.counts[name]
            answers.append(([name], counts.local_answers))
            audits += [((name, "agreed"), counts.audits[True]), ((name, "disagreed"), counts.audits[False])]
            stated.append(([name], judge.student.agreement))
            stopped.append(([name], judge.student_has_stopped))
    label = ["evaluator"]
    yield counter("student_answers", "Cases that a student answered in place of the model.", answers, label)
    yield counter("student_audits", "Confident guesses that the model checked.", audits, [*label, "outcome"])
    yield gauge(
        "student_stated_agreement_ratio", "The agreement that a student's file states.", stated, label
    )
    yield gauge("student_stopped", "1 while a student's audits agree too seldom.", stopped, label)
