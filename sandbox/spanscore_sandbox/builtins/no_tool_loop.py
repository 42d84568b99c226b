"""Whether an agent avoided making the same tool call, or round of calls, again and again."""

from ._params import number
from ._trajectory import Span, tool_calls_in
from ._values import Verdict, canonical, verdict

_LONGEST_ROUND = 8


class NoToolLoop:
    def __init__(self, max_repeats: int = 2) -> None:
        self.max_repeats = int(number("max_repeats", max_repeats, least=1))

    def evaluate(self, spans: list[Span]) -> Verdict | None:
        calls = tool_calls_in(spans)
        keys = [(call.name, canonical(call.arguments)) for call in calls]
        for size in range(1, _LONGEST_ROUND + 1):
            repeated = 0
            for position in range(size, len(keys)):
                repeated = repeated + 1 if keys[position] == keys[position - size] else 0
                if repeated == size * self.max_repeats:
                    loop = calls[position - size + 1 : position + 1]
                    if all(call.arguments is None for call in calls):
                        return None  # Arguments were not recorded, so the calls may all differ.
                    names = ", ".join(str(call.name) for call in loop)
                    return verdict(
                        f"called {names} {self.max_repeats + 1} times running with the same arguments"
                    )
        return verdict(None)
