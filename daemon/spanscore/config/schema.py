"""The config's JSON Schema."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from spanscore.config.problems import Keys
from spanscore.config.settings import Settings

_REFERENCE = {"type": "string", "pattern": r"\$\{"}


class _ForEditors(GenerateJsonSchema):
    """Describes the file as it is written, before units are parsed and variables are filled in."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> dict[str, Any]:
        described = super().default_schema(schema)
        if described.get("type") == "string" and not isinstance(described.get("default"), str):
            described.pop("default", None)  # Seconds or bytes, which is not how it may be written.
        return described

    def int_schema(self, schema: core_schema.IntSchema) -> dict[str, Any]:
        return {"anyOf": [super().int_schema(schema), _REFERENCE]}

    def literal_schema(self, schema: core_schema.LiteralSchema) -> dict[str, Any]:
        return {"anyOf": [super().literal_schema(schema), _REFERENCE]}


def editor_schema() -> dict[str, Any]:
    schema = Settings.model_json_schema(schema_generator=_ForEditors)
    return {"$schema": _ForEditors.schema_dialect, **schema, "title": "spanscore"}


def allowed_keys(keys: Keys) -> Iterator[str]:
    """The settings that the section at `keys` takes."""
    return _keys_allowed(_schema(), keys)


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
