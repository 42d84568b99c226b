"""Whether a regular expression matches anywhere in the output or, if it is forbidden, nowhere."""

import re
from typing import Any

from ._params import flag
from ._patterns import searcher
from ._values import Verdict, as_text, verdict


class RegexMatch:
    def __init__(self, pattern: str, ignore_case: bool = False, forbidden: bool = False) -> None:
        # In double quotes, YAML reads \b as a backspace, which would never match.
        if not isinstance(pattern, str) or not pattern or "\b" in pattern:
            raise ValueError(f"params.pattern is {pattern!r}; write a regular expression in single quotes")
        try:
            self.search = searcher(pattern, flag("ignore_case", ignore_case))
        except re.error as error:
            raise ValueError(f"params.pattern is {pattern!r}; {error}") from None
        self.forbidden = flag("forbidden", forbidden)

    def evaluate(self, output: Any) -> Verdict:
        if self.search(as_text(output)):
            return verdict("matches the forbidden pattern" if self.forbidden else None)
        return verdict(None if self.forbidden else "does not match the pattern")
