"""Whether each tool call names an offered tool, with arguments that fit its schema."""

import json
from functools import lru_cache
from typing import Any

from jsonschema.protocols import Validator

from ._schemas import first_violation, validator_for
from ._values import Verdict, from_json, verdict

_ARGUMENTS = ("arguments", "input", "args")  # As OpenAI, Anthropic and Gemini name them.
_GEMINI_TYPES = {"ARRAY", "BOOLEAN", "INTEGER", "NULL", "NUMBER", "OBJECT", "STRING"}


def evaluate(tool_calls: Any, tools: Any) -> Verdict | None:
    calls = _functions(tool_calls)
    if not calls:
        return None
    schemas = {tool.get("name"): _first_of(tool, "parameters", "input_schema") for tool in _functions(tools)}
    problems = (_problem(call.get("name"), _first_of(call, *_ARGUMENTS), schemas) for call in calls)
    return verdict(next(filter(None, problems), None))


def _functions(listed: Any) -> list[dict[str, Any]]:
    """A dataset may hold these as JSON text, and in OpenAI's wrapper."""
    return [each.get("function", each) for each in from_json(listed)]


def _first_of(fields: dict[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _problem(name: Any, arguments: Any, schemas: dict[Any, Any]) -> str | None:
    if name not in schemas:
        return f"{name} was not offered"
    if schemas[name] is None:  # It may take free text.
        return None
    try:
        arguments = {} if arguments in (None, "") else from_json(arguments)
    except ValueError:
        return f"{name}: the arguments are not JSON"
    violation = first_violation(_validator(json.dumps(from_json(schemas[name]))), arguments)
    return violation and f"{name}: {violation}"


@lru_cache(maxsize=256)
def _validator(schema: str) -> Validator:
    return validator_for(json.loads(schema, object_hook=_from_openapi), "the offered tool's `parameters`")


def _from_openapi(part: dict[str, Any]) -> dict[str, Any]:
    """Gemini writes types in capitals, and `nullable` in place of a null type."""
    if isinstance(kind := part.get("type"), str):
        kind = kind.lower() if kind in _GEMINI_TYPES else kind
        part["type"] = [kind, "null"] if part.get("nullable") is True and kind != "null" else kind
    return part
