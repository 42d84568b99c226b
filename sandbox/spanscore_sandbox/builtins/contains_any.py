"""Whether the output has at least one of the keywords or, if they are forbidden, none."""

from typing import Any

from ._keywords import Keywords
from ._params import flag
from ._values import Verdict, verdict


class ContainsAny:
    def __init__(
        self,
        keywords: list[str],
        ignore_case: bool = True,
        whole_words: bool = False,
        forbidden: bool = False,
    ) -> None:
        self.keywords = Keywords(keywords, ignore_case, whole_words)
        self.forbidden = flag("forbidden", forbidden)

    def evaluate(self, output: Any) -> Verdict:
        found = self.keywords.found_in(output)
        if self.forbidden:
            return verdict(f"contains {', '.join(found)}" if found else None)
        return verdict(None if found else "contains none of the keywords")
