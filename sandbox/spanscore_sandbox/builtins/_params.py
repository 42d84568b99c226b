"""Checks on params, which run once, when the evaluator is loaded."""

from collections.abc import Collection
from typing import Any


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"params.{name} is {value!r}; write true or false")
    return value


def number(name: str, value: object, least: float = 0) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= least:
        raise ValueError(f"params.{name} is {value!r}; write a number, {least} or more")
    return value


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"params.{name} is {value!r}; write one of {', '.join(choices)}")
    return value


def texts(name: str, value: object, may_be_empty: bool = False) -> list[str]:
    """One text, such as a file's, stands for the list of its lines."""
    if isinstance(value, str) and len(lines := value.splitlines()) > 1:
        value = [line.strip() for line in lines if line.strip()]
    items: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
    if not items and not may_be_empty:
        raise ValueError(f"params.{name} is empty; list at least one")
    for item in items:
        if not isinstance(item, str) or not item.strip():
            raise ValueError(f"params.{name} holds {item!r}; write each item as text, in quotes")
    return items
