"""The quicker `re` that evaluators see gives what the real one does."""

import itertools
import re

from spanscore_sandbox.policy import facades

KEYWORDS = ["kiss", "K-9", r"\bkiss\b", re.escape("a.b (c)"), "\u017f", ""]
PATTERNS = [*KEYWORDS, "a.b", "kis?s", "x|kiss", r"\w", r"\x4b", "[k]", r"\\b", "k{1}", r"k\b-"]
TEXTS = ["", "KISS", "a kisser", "\u212ai\u017f\u017f", "k-9", "A.B (C)", "axb", "kis", "\\B"]


def test_a_search_finds_the_same_match():
    for pattern, text, flags in itertools.product(PATTERNS, TEXTS, (0, re.I, re.I | re.X)):
        assert repr(facades.search(pattern, text, flags)) == repr(re.search(pattern, text, flags))
