"""Whether the output equals what was expected."""

import json
from typing import Any

from ._params import flag
from ._values import Verdict, canonical, comparable, from_json, verdict


class ExactMatch:
    def __init__(self, ignore_case: bool = False, trim: bool = True) -> None:
        self.ignore_case = flag("ignore_case", ignore_case)
        self.trim = flag("trim", trim)

    def evaluate(self, output: Any, expected: Any) -> Verdict:
        return verdict(None if self._equal(output, expected) else "differs from what was expected")

    def _equal(self, output: Any, expected: Any) -> bool:
        if isinstance(output, str) and isinstance(expected, str):
            left, right = comparable(output, self.ignore_case), comparable(expected, self.ignore_case)
            return left.strip() == right.strip() if self.trim else left == right
        try:
            return self._as_json(output) == self._as_json(expected)
        except ValueError:
            return False

    def _as_json(self, value: Any) -> object:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return canonical(from_json(comparable(text, self.ignore_case)))
