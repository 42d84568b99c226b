"""Helpers that turn what a platform's evaluator returns into the native shapes."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

Native: TypeAlias = dict[str, Any]


def field_of(result: Any, name: str, default: Any = None) -> Any:
    """Reads a key or an attribute, since a file may return a dict or its own copy of a platform's class."""
    return result.get(name, default) if isinstance(result, Mapping) else getattr(result, name, default)


def has_field(result: Any, name: str) -> bool:
    return name in result if isinstance(result, Mapping) else hasattr(result, name)


def native(value: Any = None, **fields: Any) -> Native | None:
    """One score from a number, a bool or a label. None if there is nothing to record."""
    if isinstance(value, str):
        fields["label"] = fields.get("label") or value
    elif type(value).__name__ in ("bool", "bool_"):  # numpy's too.
        fields |= {"score": float(value), "label": fields.get("label") or str(value).lower()}
    elif value is not None:
        fields["score"] = value
    if fields.get("error"):
        fields = {"name": fields.get("name"), "error": str(fields["error"])}
    fields["metadata"] = fields.get("metadata") or None
    present = {key: field for key, field in fields.items() if field is not None}
    return present if present.keys() & {"score", "label", "error"} else None


def several(scores: Iterable[object]) -> list[object] | None:
    return [score for score in scores if score is not None] or None


def one_or_several(translate: Callable[[Any], object]) -> Callable[[Any], object]:
    return lambda result: several(map(translate, result)) if isinstance(result, list) else translate(result)
