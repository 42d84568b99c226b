"""What a filter's operators mean. A missing value, or one of another type, compares false."""

import fnmatch
import glob
import operator
import re
from collections.abc import Callable
from typing import TypeAlias

from spanscore.spans.subject import Value

Compare: TypeAlias = Callable[[Value, Value], bool]

_KINDS = {str: "text", int: "number", float: "number", bool: "boolean", list: "list", dict: "object"}


def kind_of(value: Value) -> str | None:
    return _KINDS.get(type(value))


def equal(left: Value, right: Value) -> bool:
    # Python alone would take TRUE for 1.
    return left == right and left is not None and (type(left) is bool) == (type(right) is bool)


def contains(whole: Value, part: Value) -> bool:
    if isinstance(whole, str):
        return isinstance(part, str) and part in whole
    return isinstance(whole, list | dict) and any(equal(item, part) for item in whole)


def is_empty(value: Value) -> bool:
    return value is None or (isinstance(value, str | list | dict) and not value)


def like(pattern: str) -> Callable[[Value], bool]:
    """SQL's `%` and `_`, with a backslash to escape them. fnmatch's translation never backtracks far."""
    wildcards = {"%": "*", "_": "?"}
    tokens = re.findall(r"\\[%_\\]|.", pattern, re.DOTALL)
    match = re.compile(
        fnmatch.translate("".join(wildcards.get(t) or glob.escape(t[-1]) for t in tokens))
    ).match
    return lambda value: isinstance(value, str) and match(value) is not None


def _ordering(compare: Compare) -> Compare:
    def ordered(left: Value, right: Value) -> bool:
        kind = kind_of(left)
        return kind in ("number", "text") and kind == kind_of(right) and compare(left, right)

    return ordered


def _differs(left: Value, right: Value) -> bool:
    return not equal(left, right)


OPERATORS: dict[str, Compare] = {
    "=": equal,
    "==": equal,
    "!=": _differs,
    "<>": _differs,
    "<": _ordering(operator.lt),
    "<=": _ordering(operator.le),
    ">": _ordering(operator.gt),
    ">=": _ordering(operator.ge),
    "CONTAINS": contains,
}
