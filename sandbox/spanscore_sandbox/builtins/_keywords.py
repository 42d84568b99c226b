"""Looks for keywords in text."""

import re
from typing import Any

from ._params import flag, texts
from ._values import comparable

# Thai, Japanese and Chinese put no space between words, so a word may begin or end at any of their letters.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_IN_WORD = rf"[^\W{_UNSPACED}]"


def _whole_word(keyword: str) -> str:
    before = "" if re.match(f"[{_UNSPACED}]", keyword[0]) else f"(?<!{_IN_WORD})"
    after = "" if re.match(f"[{_UNSPACED}]", keyword[-1]) else f"(?!{_IN_WORD})"
    return before + re.escape(keyword) + after


class Keywords:
    def __init__(self, keywords: object, ignore_case: object, whole_words: object) -> None:
        self.ignore_case = flag("ignore_case", ignore_case)
        pattern_of = _whole_word if flag("whole_words", whole_words) else re.escape
        self.patterns = {
            keyword: re.compile(pattern_of(comparable(keyword, self.ignore_case)))
            for keyword in texts("keywords", keywords)
        }

    def found_in(self, output: Any) -> list[str]:
        text = comparable(output, self.ignore_case)
        return [keyword for keyword, pattern in self.patterns.items() if pattern.search(text)]
