"""Whether the output has every one of the keywords."""

from typing import Any

from ._keywords import Keywords
from ._values import Verdict, verdict


class ContainsAll:
    def __init__(self, keywords: list[str], ignore_case: bool = True, whole_words: bool = False) -> None:
        self.keywords = Keywords(keywords, ignore_case, whole_words)

    def evaluate(self, output: Any) -> Verdict:
        found = set(self.keywords.found_in(output))
        missing = [keyword for keyword in self.keywords.patterns if keyword not in found]
        return verdict(f"lacks {', '.join(missing)}" if missing else None)
