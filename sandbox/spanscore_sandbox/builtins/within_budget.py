"""Whether a trace kept to its budgets for steps, tokens and time."""

from ._params import number
from ._trajectory import Span, llm_calls_in, tool_calls_in
from ._values import Verdict, verdict


class WithinBudget:
    def __init__(
        self,
        max_steps: int | None = None,
        max_llm_calls: int | None = None,
        max_tool_calls: int | None = None,
        max_tokens: int | None = None,
        max_latency_ms: float | None = None,
    ) -> None:
        given = {
            "steps": max_steps,
            "llm_calls": max_llm_calls,
            "tool_calls": max_tool_calls,
            "tokens": max_tokens,
            "latency_ms": max_latency_ms,
        }
        self.budgets = {name: number(f"max_{name}", most) for name, most in given.items() if most is not None}
        if not self.budgets:
            raise ValueError(f"within_budget needs a budget; add any of max_{', max_'.join(given)} to params")

    def evaluate(
        self,
        spans: list[Span],
        latency_ms: float | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
    ) -> Verdict | None:
        llm_calls, tool_calls = len(llm_calls_in(spans)), len(tool_calls_in(spans))
        used = {
            "steps": llm_calls + tool_calls,
            "llm_calls": llm_calls,
            "tool_calls": tool_calls,
            "tokens": (input_tokens or 0) + (output_tokens or 0),
            "latency_ms": latency_ms or 0,
        }
        over = [
            f"{name} {used[name]:.10g} > {most}" for name, most in self.budgets.items() if used[name] > most
        ]
        unknown = {"tokens": input_tokens is None and output_tokens is None, "latency_ms": latency_ms is None}
        if not over and any(unknown.get(name) for name in self.budgets):
            return None  # A budget that could not be checked was not shown to be kept.
        return verdict("; ".join(over)) | {"metadata": {name: used[name] for name in self.budgets}}
