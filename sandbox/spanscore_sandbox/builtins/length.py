"""Whether the output's length lies within bounds."""

import math
from collections.abc import Callable
from typing import Any

from ._params import choice, number
from ._values import Verdict, as_text, verdict

_UNITS: dict[str, Callable[[str], int]] = {
    "characters": len,
    "words": lambda text: len(text.split()),
    "lines": lambda text: len(text.splitlines()),
}


class Length:
    def __init__(self, min: int | None = None, max: int | None = None, unit: str = "characters") -> None:
        if min is None and max is None:
            raise ValueError("length needs a bound; add `params: {max: 500}`, a `min`, or both")
        self.least = 0 if min is None else number("min", min)
        self.most = math.inf if max is None else number("max", max, self.least)
        self.unit = choice("unit", unit, _UNITS)

    def evaluate(self, output: Any) -> Verdict:
        length = _UNITS[self.unit](as_text(output))
        problem = None
        if length < self.least:
            problem = f"{length} {self.unit}, fewer than {self.least}"
        elif length > self.most:
            problem = f"{length} {self.unit}, more than {self.most}"
        return verdict(problem) | {"metadata": {self.unit: length}}
