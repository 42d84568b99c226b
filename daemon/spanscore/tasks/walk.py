"""Follows a path's steps through dotted keys, flattened lists and JSON text."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import takewhile
from types import EllipsisType
from typing import TypeAlias

from spanscore.spans.subject import Value
from spanscore.spans.values import numbered_items, parse_json, unflatten

EVERY = ...
"""The step written `[*]`."""

Step: TypeAlias = str | int | EllipsisType
Steps: TypeAlias = tuple[Step, ...]


@cache
def splits(steps: Steps) -> tuple[tuple[str, Steps], ...]:
    """Each way to read the first steps as one dotted key, longest first, with the steps left over."""
    parts = [str(step) for step in takewhile(_can_be_in_a_key, steps)]
    return tuple((".".join(parts[:length]), steps[length:]) for length in range(len(parts), 0, -1))


def whole_key(steps: Steps) -> str | None:
    """The one key that all the steps spell. Most paths are such a key, which is worth a short cut."""
    return next((key for key, rest in splits(steps) if not rest), None)


def look_up(get: Callable[[str], Value], under: Callable[[str], Mapping[str, Value]], steps: Steps) -> Value:
    """The longest key that exists wins. Where it leads nowhere, a longer flattened key may."""
    candidates = splits(steps)
    for key, rest in candidates:
        if (value := get(key)) is not None:
            if (found := walk(value, rest)) is not None:
                return found
            break
    if not candidates:
        return None
    key, rest = candidates[0]
    flattened = under(key + ".")
    return walk(unflatten(flattened, key + "."), rest) if flattened else None


def walk(value: Value, steps: Steps) -> Value:
    if not steps:
        return value
    if isinstance(value, str):
        value = parse_json(value)
    if isinstance(value, list):
        return _walk_list(value, steps[0], steps[1:])
    if isinstance(value, Mapping):
        if steps[0] is EVERY:
            return _walk_each(list(value.values()), steps[1:])
        if not _can_be_in_a_key(steps[0]):
            return _walk_list(numbered_items(value), steps[0], steps[1:])
        return look_up(value.get, lambda prefix: _under(value, prefix), steps)
    return None


def _can_be_in_a_key(step: Step) -> bool:
    return isinstance(step, str) or (isinstance(step, int) and step >= 0)


def _under(mapping: Mapping[str, Value], prefix: str) -> dict[str, Value]:
    return {key: mapping[key] for key in mapping if key.startswith(prefix)}


def _walk_list(items: list[Value], step: Step, rest: Steps) -> Value:
    if step is EVERY:
        return _walk_each(items, rest)
    if isinstance(step, int) and -len(items) <= step < len(items):
        return walk(items[step], rest)
    return None


def _walk_each(items: list[Value], rest: Steps) -> Value:
    found = [value for item in items if (value := walk(item, rest)) is not None]
    if items and not found:
        return None  # An empty list here would have a mistyped path scored as if it were data.
    return [value for inner in found for value in inner] if EVERY in rest else found
