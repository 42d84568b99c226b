"""Reads text as the list, dict or number that an evaluator expects. A CSV cell has no type of its own."""

import ast
import io
import json
import re
import tokenize
import warnings
from collections import abc
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, TypeAlias, Union, get_args, get_origin

Parser: TypeAlias = Callable[[str], object]

PROSE = frozenset({"input", "output", "outputs"})
REFERENCES = ("reference", "expected", "expected_output", "ground_truth")
_LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.Collection, abc.Iterable, abc.Set)
_DICTS = (dict, abc.Mapping)
_LOOKS_LIKE_A_LIST = re.compile(r"""\s*(?:\[\s*["'{\[]|\[.*\]\s*\Z|\(\s*["'].*\)\s*\Z)""", re.DOTALL)
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def parser_for(annotation: Any, may_be_prose: bool = False) -> Parser | None:
    """None if text is what the parameter takes. Prose stays text wherever the annotation allows that."""
    options = [option for option in alternatives(annotation) if option is not NoneType]
    kinds = {get_origin(option) or option for option in options}
    if kinds & {str, Any, object}:
        return list_if_written if kinds.intersection(_LISTS) and not may_be_prose else None
    if kinds.intersection(_DICTS):
        return structure_if_written if kinds.intersection(_LISTS) else parsed
    if kinds.intersection(_LISTS):
        items = {item for option in options for each in get_args(option) for item in alternatives(each)}
        is_text = not items or items & {str, Any}
        read = as_list if is_text else _number_list if items & {int, float} else as_records
        kind = next((kind for kind in (list, tuple, set, frozenset) if kind in kinds), list)
        return lambda text: kind(read(text))
    if kinds & {int, float}:
        return _number
    return _boolean if bool in kinds else None


def alternatives(annotation: Any) -> Iterator[Any]:
    """The members of a union, or the annotation itself."""
    if get_origin(annotation) is Annotated:
        yield from alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for member in get_args(annotation):
            yield from alternatives(member)
    elif isinstance(annotation, abc.Hashable):
        yield annotation


def as_list(text: str) -> list[Any]:
    """Text that is not written as a list is the one item of a list."""
    return as_records(text) if _LOOKS_LIKE_A_LIST.match(text) else [text]


def as_records(text: str) -> list[Any]:
    """Raises ValueError unless the text is a list, or one dict."""
    value = _literal(text)
    if not isinstance(value, list | tuple | dict):
        raise ValueError("it is not a list")
    return [value] if isinstance(value, dict) else list(value)


def list_if_written(text: str) -> object:
    with suppress(ValueError):
        return as_records(text) if _LOOKS_LIKE_A_LIST.match(text) else text
    return text


def structure_if_written(text: str) -> object:
    return parsed(list_if_written(text))


def parsed(value: Any) -> Any:
    """The dict that some text holds. Anything else is left as it is."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError):
            return fields if isinstance(fields := _literal(value), dict) else value
    return value


def _number(text: str) -> object:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _number_list(text: str) -> list[Any]:
    return [number] if not isinstance(number := _number(text), str) else as_records(text)


def _boolean(text: str) -> object:
    return _BOOLEANS.get(text.strip().lower(), text)


def _literal(text: str) -> Any:
    """JSON, or a value as Python or numpy prints it. Raises ValueError."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(" ".join(_with_commas(text.strip())))
    except (SyntaxError, TypeError, ValueError, RecursionError, tokenize.TokenError):
        raise ValueError("it is neither JSON nor a list as Python prints it") from None


def _with_commas(text: str) -> Iterator[str]:
    """numpy prints `['a' 'b']`, which Python would read as `['ab']`, and shortens a long list with `...`."""
    after_item = False
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.string == "...":
            raise ValueError
        if word := token.string.strip():
            if after_item and word not in ",:]})":
                yield ","
            yield word
            after_item = word in "]})" or word not in ",:[{(-+"
