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
MASK_STARTS = "*•█#_[<RMr"
_NO_ID_WORDS = (
    "default|unknown|unset|undefined|no|none|null|nil|nan|n/?a|string|anonymous|guest|true|false"
    "|session|conversation|thread|chat|user|id"
)
_NUMBERED = r"(?:[^\s\d]*+\d){4}\S*$"
"""Brackets hold a template's slot or an object's repr, but also a GUID or an email's Message-ID."""
_PLAINLY_AN_ID = r"(?-i:[a-zA-Z0-9][^1-9]*+[1-9])"
"""None of the other patterns matches this, and it spares most ids from being tried against each."""
_is_no_id = re.compile(
    rf"(?!{_PLAINLY_AN_ID})(?:[-_ ]*+(?:(?:{_NO_ID_WORDS})[-_ :]*+){{0,4}}|-1|{MASK}"
    rf"|0[0-]{{7,}}|\[object \w+\]|(?!{_NUMBERED})(?:\$?\{{.*\}}|<.*>)|\s+)",
    re.IGNORECASE,
).fullmatch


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
    """Whether it is an id such as `default` or `null`, which would join unrelated users in one session."""
    return len(text) < 200 and _is_no_id(text) is not None
