"""Reads an evaluator's objects, such as dataclasses, enums and numpy values, as plain data."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import msgspec

from spanscore_sandbox.protocol import dropped_metadata

MAX_METADATA_BYTES = 24 * 1024
MAX_METADATA_DEPTH = 32


def well_formed(text: str) -> str:
    """An exact `str`, with U+FFFD for each lone surrogate."""
    return str.encode(text, "utf-16", "surrogatepass").decode("utf-16", "replace")


def shortened(text: str, limit: int) -> str:
    return well_formed(text if len(text) <= limit else text[: limit - 1] + "…")


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type | Enum):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    attributes = getattr(value, "__dict__", {})
    if "score" in attributes or "label" in attributes:
        return {key: field for key, field in attributes.items() if not key.startswith("_")}
    return None


def scalar(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    return value.item() if getattr(value, "shape", None) == () else value  # From numpy.


def metadata_of(given: Any, extras: dict[Any, Any]) -> dict[str, Any] | None:
    """Metadata that cannot be sent does not cost the score."""
    if given is not None:
        fields = fields_of(given)
        extras.update({"value": given} if fields is None else fields)
    if not extras:
        return None
    try:
        metadata: dict[str, Any] = _plain(extras, MAX_METADATA_DEPTH)
        if len(msgspec.json.encode(metadata)) > MAX_METADATA_BYTES:
            raise ValueError(f"it is over {MAX_METADATA_BYTES // 1024} KB")
    except ValueError as problem:
        return dropped_metadata(str(problem))
    return metadata


def _plain(value: Any, depth: int) -> Any:
    if not depth:
        raise ValueError(f"it is nested over {MAX_METADATA_DEPTH} deep")
    value = scalar(value)
    if isinstance(value, str):
        return shortened(value, MAX_METADATA_BYTES)
    if value is None or type(value) in (bool, int, float):
        return value
    if (fields := None if isinstance(value, tuple) else fields_of(value)) is not None:
        return {_key_text(scalar(key)): _plain(field, depth - 1) for key, field in fields.items()}
    if isinstance(value, list | tuple | set | frozenset) or hasattr(value, "shape"):
        if len(value) > MAX_METADATA_BYTES:
            raise ValueError(f"it is over {MAX_METADATA_BYTES // 1024} KB")
        return [_plain(item, depth - 1) for item in value]
    try:
        return msgspec.to_builtins(value)
    except TypeError:
        return well_formed(str(value))


def _key_text(key: Any) -> str:
    """As the JSON encoder spells it, so that a key is the same in a short result and a long one."""
    if not isinstance(key, str):
        with suppress(TypeError):
            (key,) = msgspec.json.decode(msgspec.json.encode({key: None}))
    return well_formed(str(key))
