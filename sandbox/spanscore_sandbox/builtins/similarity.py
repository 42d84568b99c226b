"""How much wording the output shares with what was expected, from 0 to 1."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from ._params import choice, flag, number
from ._values import Verdict, comparable

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~\u00a1\u00bf\u00ab\u00bb\u2010-\u2027\u3001\u3002]")


def _trigrams(text: str) -> Counter[str]:
    padded = f" {' '.join(text.split())} "
    return Counter(padded[start : start + 3] for start in range(len(padded) - 2))


def _words(text: str) -> Counter[str]:
    return Counter(_PUNCTUATION.sub(" ", text).split() or text.split())


_UNITS: dict[str, Callable[[str], Counter[str]]] = {"characters": _trigrams, "words": _words}


class Similarity:
    def __init__(
        self, unit: str = "characters", ignore_case: bool = True, threshold: float | None = None
    ) -> None:
        self.pieces = _UNITS[choice("unit", unit, _UNITS)]
        self.ignore_case = flag("ignore_case", ignore_case)
        if threshold is not None and number("threshold", threshold) > 1:
            raise ValueError(f"params.threshold is {threshold}; write a number from 0 to 1")
        self.threshold = threshold

    def evaluate(self, output: Any, expected: Any) -> Verdict:
        ours, theirs = (self.pieces(comparable(value, self.ignore_case)) for value in (output, expected))
        total = ours.total() + theirs.total()
        score = 2 * (ours & theirs).total() / total if total else 1.0
        if self.threshold is None:
            return {"score": score}
        return {"score": score, "label": "pass" if score >= self.threshold else "fail"}
