"""Text that stands where a value was masked, or where there was none."""

import re
from itertools import product

from spanscore.spans.subject import Value

_WORDS = (
    "redacted|masked|scrubbed|filtered|hidden|omitted|elided|removed"
    "|not (?:specified|seriali[sz]able|recorded)"
)
MASK = (
    rf"[*•█#]{{3,}}|(?-i:[*_]*(?:REDACTED|MASKED)[*_]*)|[\[<](?:(?:content|fully|value) )?(?:{_WORDS})"
    r"(?:(?: due to| by|:)[^\]>\n]{0,100})?[\]>]|redacted-by-litellm"
)
NULLS = frozenset({"None", "null", "undefined"})
"""What a program makes of no value when it turns it into text."""

_is_mask = re.compile(MASK, re.IGNORECASE).fullmatch
_holds_mask = re.compile(rf"""(?:^|['"])(?:{MASK})(?:$|['"])""", re.IGNORECASE).search
MASK_STARTS = "*•█#_[<RMr"
_is_odd_id = re.compile(rf"{MASK}|0[0-]{{7,}}|\[object \w+\]|\$?\{{.*\}}|<.*>|\s+", re.IGNORECASE).fullmatch
_ODD_ID_STARTS = frozenset(MASK_STARTS + "0${ \t\n")
_NOUNS = ("session", "conversation", "thread", "chat")
_NO_IDS = frozenset(
    (
        *("none", "null", "nil", "undefined", "nan", "n/a", "na", "-", "unset", "string", "anonymous"),
        *(
            gap.join(filter(None, words))
            for words in product(("default", "unknown", "no", ""), (*_NOUNS, ""), ("id", ""))
            for gap in ("", "_", "-", " ")
        ),
    )
)


def is_masked(value: Value) -> bool:
    return (
        type(value) is str
        and 0 < len(value) < 200
        and value[0] in MASK_STARTS
        and _is_mask(value) is not None
    )


def holds_mask(value: Value) -> bool:
    """Whether it is a mask, or one of the texts in it is."""
    return _holds_mask(str(value)) is not None


def is_placeholder_id(text: str) -> bool:
    """Whether strangers would share this as a session id."""
    return text.lower() in _NO_IDS or (
        text[0] in _ODD_ID_STARTS and len(text) < 200 and bool(_is_odd_id(text))
    )
