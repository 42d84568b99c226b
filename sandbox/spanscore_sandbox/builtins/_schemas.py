"""JSON Schema validation that fetches nothing, and has no keyword that is quadratic in the output."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry

from ._patterns import searcher
from ._values import canonical


def validator_for(schema: Any, place: str, formats: bool = False) -> Validator:
    if not isinstance(schema, dict):
        raise ValueError(f"{place} is not a JSON Schema; write it as a mapping, such as {{type: object}}")
    draft = validators.validator_for(schema, default=Draft202012Validator)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"{place} is not a JSON Schema: at {error.json_path}, {error.message}") from None
    linear: Any = validators.extend(draft, {"pattern": _pattern, "uniqueItems": _unique_items})  # type: ignore[no-untyped-call]
    # On meeting `$schema` again through a `$ref`, jsonschema would return to the stock keywords.
    rules = {key: rule for key, rule in schema.items() if key != "$schema"}
    validator: Validator = linear(
        rules, registry=Registry(), format_checker=FormatChecker() if formats else None
    )
    return validator


def first_violation(validator: Validator, value: Any) -> str | None:
    error = next(iter(validator.iter_errors(value)), None)
    return None if error is None else f"{error.json_path}: {error.message}"


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not searcher(pattern)(value):
        yield ValidationError(f"does not match {pattern!r}")


def _unique_items(validator: Any, unique: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    if unique and isinstance(value, list) and len(set(map(canonical, value))) < len(value):
        yield ValidationError("has repeated items")
