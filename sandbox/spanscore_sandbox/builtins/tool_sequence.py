"""Whether an agent called the expected tools."""

from collections import Counter
from collections.abc import Callable

from ._params import choice, texts
from ._trajectory import Span, tool_calls_in
from ._values import Verdict, verdict


def _in_order(expected: list[str], called: list[str]) -> bool:
    remaining = iter(called)
    return all(name in remaining for name in expected)


_MATCHES: dict[str, Callable[[list[str], list[str]], bool]] = {
    "in_order": _in_order,
    "any_order": lambda expected, called: Counter(expected) <= Counter(called),
    "exact": lambda expected, called: expected == called,
}


class ToolSequence:
    def __init__(self, expected: list[str], match: str = "in_order") -> None:
        self.matches = _MATCHES[choice("match", match, _MATCHES)]
        self.expected = texts("expected", expected, may_be_empty=match == "exact")

    def evaluate(self, spans: list[Span]) -> Verdict:
        called = [str(call.name) for call in tool_calls_in(spans)]
        if self.matches(self.expected, called):
            return verdict(None)
        return verdict(
            f"expected {', '.join(self.expected) or 'no tool'}; called {', '.join(called) or 'no tool'}"
        )
