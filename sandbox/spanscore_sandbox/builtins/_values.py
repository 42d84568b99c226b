"""Reading what is scored, and wording the verdict."""

import json
import re
import unicodedata
from typing import Any, NoReturn, TypeAlias

Verdict: TypeAlias = dict[str, Any]

_LONGEST_EXPLANATION = 300
_LONGEST_INTEGER = 640
_ESCAPES = re.compile(r"(?:\\u[0-9a-f]{4}|\\.)+")


def verdict(problem: str | None) -> Verdict:
    if not problem:
        return {"score": 1, "label": "pass"}
    if len(problem) > _LONGEST_EXPLANATION:
        problem = problem[:_LONGEST_EXPLANATION] + "..."
    return {"score": 0, "label": "fail", "explanation": problem}


def as_text(value: Any) -> str:
    """Other values read as JSON without its escapes, which would join `\\n` to the next word."""
    if isinstance(value, str):
        return value
    return _ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), json.dumps(value, ensure_ascii=False))


def comparable(value: Any, ignore_case: bool) -> str:
    """Text in which an accent is the same however it was encoded."""
    text = as_text(value)
    return unicodedata.normalize("NFC", text.casefold() if ignore_case else text)


def from_json(value: Any, fenced: bool = False) -> Any:
    """Raises ValueError. A value that is not text has been parsed already."""
    if not isinstance(value, str):
        return value
    if fenced and (text := value.strip()).startswith("```") and text.endswith("```"):
        value = re.sub(r"\A(?i: ?json)", "", text[3:-3])
    return _DECODER.decode(value)


def canonical(value: Any) -> object:
    """Hashable, and equal for equal JSON: key order is free, 1 is 1.0, and true is not 1."""
    if isinstance(value, dict):
        return frozenset((key, canonical(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(canonical, value))
    return (bool, value) if isinstance(value, bool) else value


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _integer(digits: str) -> float:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else float(digits)  # int() is quadratic.


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=_integer)
