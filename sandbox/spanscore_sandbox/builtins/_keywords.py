"""Looks for keywords in text."""

import re
from typing import Any

from ._params import flag, texts
from ._values import comparable


class Keywords:
    def __init__(self, keywords: object, ignore_case: object, whole_words: object) -> None:
        self.ignore_case = flag("ignore_case", ignore_case)
        template = r"(?<!\w){}(?!\w)" if flag("whole_words", whole_words) else "{}"
        self.patterns = {
            keyword: re.compile(template.format(re.escape(comparable(keyword, self.ignore_case))))
            for keyword in texts("keywords", keywords)
        }

    def found_in(self, output: Any) -> list[str]:
        text = comparable(output, self.ignore_case)
        return [keyword for keyword, pattern in self.patterns.items() if pattern.search(text)]
