"""Whether the output is JSON that fits a schema."""

import json
from typing import Any

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from ._params import flag
from ._schemas import first_violation, validator_for
from ._values import Verdict, from_json, verdict


class JsonSchema:
    def __init__(self, schema: Any, allow_fence: bool = False, check_formats: bool = False) -> None:
        if not isinstance(schema, str):
            # Through JSON, since YAML reads the name of a property such as 2024 as a number.
            schema = json.loads(json.dumps(schema, default=str))
        try:
            schema = from_json(schema)
        except ValueError as error:
            raise ValueError(f"params.schema is not JSON ({error}); write it as a mapping") from None
        self.validator = validator_for(schema, "params.schema", flag("check_formats", check_formats))
        self.allow_fence = flag("allow_fence", allow_fence)
        root = Resource.from_contents(schema, default_specification=DRAFT202012)
        _check_references(root, Registry().resolver_with_root(root))

    def evaluate(self, output: Any) -> Verdict:
        try:
            value = from_json(output, self.allow_fence)
        except ValueError as error:
            return verdict(f"not JSON: {error}")
        return verdict(first_violation(self.validator, value))


def _check_references(part: Resource[Any], resolver: Any) -> None:
    """jsonschema only finds a broken `$ref` when an output reaches it."""
    if isinstance(part.contents, dict) and (reference := part.contents.get("$ref")):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(f"params.schema refers to {reference!r}; define that under its $defs") from None
    for inner in part.subresources():
        _check_references(inner, resolver.in_subresource(inner))
