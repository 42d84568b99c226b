"""Words pydantic's errors as problems in the user's file."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic_core import ErrorDetails

from spanscore.config.document import Document
from spanscore.config.problems import Keys, Problem, dotted
from spanscore.config.settings import Settings
from spanscore.util.wording import choose_from

_MAPPING = "write `key: value` lines under it"
_WHOLE_NUMBER = "write a whole number"
_FIXES = {
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "tuple_type": "write a list",
    "string_type": "write text, in quotes if it looks like something else",
    "int_parsing": _WHOLE_NUMBER,
    "int_type": _WHOLE_NUMBER,
    "int_from_float": _WHOLE_NUMBER,
    "float_parsing": "write a number",
    "finite_number": "write a finite number",
    "bool_parsing": "write true or false",
    "too_short": "it must not be empty",
    "string_too_short": "it must not be empty",
}
_EXAMPLES = {"sample": "10%", "brokers": "localhost:9092", "use": "NAME", "budget": "{calls_per_day: 1000}"}


def explain(document: Document, error: ErrorDetails) -> Problem:
    keys: Keys = error["loc"]
    if error["type"] == "missing":
        key = str(keys[-1])
        fix = f"add `{key}: {_EXAMPLES[key]}`" if key in _EXAMPLES else "add it"
        return document.problem(keys, f"{dotted(keys)} is missing; {fix}")
    if error["type"] == "extra_forbidden":
        fix = choose_from(str(keys[-1]), _keys_allowed(_schema(), keys[:-1]))
        return document.problem(keys, f"{dotted(keys)} is not a setting; {fix}")
    return document.wrong_value(as_written(document, keys), _fix(error))


def as_written(document: Document, keys: Keys) -> Keys:
    """The place in the file, without the levels that a shorthand left out."""
    written: Keys = ()
    for key in keys:
        if (*written, key) in document.places:
            written += (key,)
    return written


def _fix(error: ErrorDetails) -> str:
    if error["type"] == "literal_error":
        return "write " + str(error["ctx"]["expected"]).replace("'", "")
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return _FIXES.get(error["type"], message)


@cache
def _schema() -> dict[str, Any]:
    return Settings.model_json_schema()


def _keys_allowed(schema: dict[str, Any], keys: Keys) -> Iterator[str]:
    if "$ref" in schema:
        schema = _schema()["$defs"][schema["$ref"].rpartition("/")[2]]
    for alternative in schema.get("anyOf", ()):
        yield from _keys_allowed(alternative, keys)
    properties = schema.get("properties", {})
    if not keys:
        yield from properties
    elif isinstance(
        inner := properties.get(keys[0]) or schema.get("items") or schema.get("additionalProperties"), dict
    ):
        yield from _keys_allowed(inner, keys[1:])
