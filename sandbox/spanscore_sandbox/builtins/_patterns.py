"""Searches with Python's regular expressions, in linear time wherever the pattern allows.

Even `\\w+@` takes quadratic time in `re`. Rust's engine, which pydantic-core carries, never backtracks.
"""

import re
from collections.abc import Callable
from functools import lru_cache

from pydantic_core import SchemaError, SchemaValidator, core_schema

# Rust refuses look-arounds and back-references itself. These it would accept, with another meaning.
_READ_OTHERWISE = re.compile(
    r"""
    [*+?}]\+ | \{(?!\d+(?:,\d*)?\})  # Possessive repeats, and loose braces.
    | \(\?[a-z]*[amx] | \\[<>B]
    | && | -- | ~~ | \[\[  # Operations on sets.
    | \$(?!\)*(?:\|[^)]*\)*)?\Z)  # A `$` that more can follow.
    """,
    re.VERBOSE,
)
_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\$", re.DOTALL)
_ESCAPE = re.compile(r"\\[^<>B]")
_IN_RUST = {"$": r"(?:\n?\z)", r"\Z": r"\z"}


@lru_cache(maxsize=256)
def searcher(pattern: str, ignore_case: bool = False) -> Callable[[str], bool]:
    """Raises re.error."""
    compiled = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
    linear = _linear(pattern, ignore_case)
    if linear is None:
        return lambda text: compiled.search(text) is not None
    return lambda text: linear.isinstance_python(text.encode(errors="replace"))


def _linear(pattern: str, ignore_case: bool) -> SchemaValidator | None:
    if _READ_OTHERWISE.search(_ESCAPE.sub("_", pattern)):
        return None
    translated = "(?i)" * ignore_case + _TOKEN.sub(_in_rust, pattern)
    try:
        return SchemaValidator(core_schema.str_schema(pattern=translated, regex_engine="rust-regex"))
    except SchemaError:
        return None


def _in_rust(found: re.Match[str]) -> str:
    token = found[0]
    if token.startswith("["):  # Rust would open a nested class.
        return "[" + re.sub(r"\\.|\[", lambda inner: r"\[" if inner[0] == "[" else inner[0], token[1:])
    return _IN_RUST.get(token, token)
