"""Text that stands where a value was masked, or where there was none."""

import re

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
_is_no_id = re.compile(
    rf"{MASK}|none|null|nil|undefined|nan|unknown|n/?a|-|unset|string|anonymous|0[0-]{{7,}}|\[object object\]"
    r"|(?:default|unknown|no)(?:[ _-]?(?:session|conversation|thread|chat)(?:[ _-]?id)?)?"
    r"|(?:session|conversation|thread)[_-]?id|\$?\{.*\}|<.*>|\s+",
    re.IGNORECASE,
).fullmatch


def is_masked(value: Value) -> bool:
    return type(value) is str and len(value) < 200 and _is_mask(value) is not None


def holds_mask(value: Value) -> bool:
    """Whether it is a mask, or one of the texts in it is."""
    return _holds_mask(str(value)) is not None


def is_placeholder_id(text: str) -> bool:
    """Whether strangers would share this as a session id."""
    return len(text) < 200 and _is_no_id(text) is not None
