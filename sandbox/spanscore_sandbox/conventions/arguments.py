"""The arguments that several platforms share, and where a span or a dataset's row holds them."""

import json
from contextlib import suppress
from typing import Any

from spanscore_sandbox.conventions.binding import Single
from spanscore_sandbox.conventions.convention import VariableSpec

_REFERENCE_NAMES = ("reference", "expected", "expected_output", "ground_truth")

INPUT = VariableSpec("input")
OUTPUT = VariableSpec("output", required=True)
METADATA = VariableSpec("metadata")
DOCUMENT_TEXTS = "documents[*].content"


def reference_paths(first: str = "reference") -> tuple[str, ...]:
    """Each platform has its own word for the right answer, and a dataset may use any of them."""
    return tuple(f"attributes.{name}" for name in dict.fromkeys((first, *_REFERENCE_NAMES)))


REFERENCE = VariableSpec("reference", paths=reference_paths())


def parsed(value: Any) -> Any:
    """A span can only hold an object as JSON text, where the platform would pass the object."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def keyed(key: str, value: Any) -> dict[str, Any]:
    """For platforms whose inputs and outputs are dicts. Text goes under `key`, beside its JSON's fields."""
    if value is None or isinstance(value, dict):
        return value or {}
    fields = parsed(value)
    return {key: value, **(fields if isinstance(fields, dict) else {})}


SHARED = {
    "metadata": Single(convert=parsed, absent=dict),
    **{name: Single(reference_paths(name)) for name in _REFERENCE_NAMES},
}
