"""`re`'s shortcuts with a cheaper cache. On short texts, the stock look-up costs more than the search."""

import re
from functools import lru_cache
from typing import Any

_LONGEST_CACHED = 200

_compiled = lru_cache(maxsize=512)(re.compile)
_escaped = lru_cache(maxsize=2048)(re.escape)


def search(pattern: Any, string: Any, flags: int = 0) -> Any:
    return _compiled(pattern, flags).search(string)


def match(pattern: Any, string: Any, flags: int = 0) -> Any:
    return _compiled(pattern, flags).match(string)


def fullmatch(pattern: Any, string: Any, flags: int = 0) -> Any:
    return _compiled(pattern, flags).fullmatch(string)


def findall(pattern: Any, string: Any, flags: int = 0) -> Any:
    return _compiled(pattern, flags).findall(string)


def finditer(pattern: Any, string: Any, flags: int = 0) -> Any:
    return _compiled(pattern, flags).finditer(string)


def escape(pattern: Any) -> Any:
    return (
        _escaped(pattern) if type(pattern) is str and len(pattern) <= _LONGEST_CACHED else re.escape(pattern)
    )


MEMBERS = {function.__name__: function for function in (search, match, fullmatch, findall, finditer, escape)}
