"""Turns variables that arrive as text into the lists and dicts that an evaluator's code expects."""

import json
from dataclasses import replace
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.cells import parsed, structure_if_written
from spanscore_sandbox.conventions.convention import Arguments, BoundEvaluator, VariableSpec
from spanscore_sandbox.conventions.structures import structures_of
from spanscore_sandbox.conventions.text_as_dict import SIDE_OF, as_dict

_COLUMNS = "attributes"
_NEVER_SCORED_AS_TEXT = {"conversation", "documents", "messages", "metadata", "spans", "tool_calls", "tools"}
"""Reading one of these as a structure changes no score, and so no version."""


def reading_text(function: Any, bound: BoundEvaluator, revised: bool) -> BoundEvaluator:
    """Wraps `bound` to parse its text variables. `revised` raises its revision even if that does not."""
    structures = structures_of(function)
    names = {variable.name for variable in bound.parameters}
    inferred = structures & names - {_COLUMNS}
    cells = structures - {_COLUMNS, *code.named_parameters(function)} if _COLUMNS in names else frozenset()
    readers = [
        replace(each, parse=each.parse or structure_if_written) if each.name in inferred else each
        for each in bound.parameters
        if each.parse or each.text_key or each.name in inferred
    ]
    recorded = {
        each.name: f"recorded_{side}"
        for each in readers
        if (side := SIDE_OF.get(each.name))
        and (each.text_key or each.parse in (parsed, structure_if_written))
    }
    hidden = dict.fromkeys(name for name in recorded.values() if name not in names)

    def call(given: Arguments) -> object:
        arguments = {name: value for name, value in given.items() if name not in hidden}
        for variable in readers:
            if (name := variable.name) in arguments:
                value = arguments[name]
                whole = _json_around(value, given.get(recorded[name])) if name in recorded else None
                if variable.text_key:
                    arguments[name] = as_dict(name, variable.text_key, value, whole, structures)
                elif type(value) is str:
                    arguments[name] = whole or _parse(variable, value)
        if cells and isinstance(columns := arguments.get(_COLUMNS), dict):
            arguments[_COLUMNS] = columns | {
                key: structure_if_written(cell)
                for key, cell in columns.items()
                if type(cell) is str and (key in cells or f"{_COLUMNS}.{key}" in cells)
            }
        return bound.call(arguments)

    return replace(
        bound,
        parameters=(*bound.parameters, *map(VariableSpec, hidden)),
        call=call if readers or cells else bound.call,
        revision=int(revised or bool((inferred | cells) - _NEVER_SCORED_AS_TEXT)),
    )


def _json_around(text: Any, recorded: Any) -> dict[str, Any] | None:
    """The object that a span recorded, if `text` is a part of it and holds no object itself."""
    if (
        not (isinstance(text, str) and isinstance(whole := parsed(recorded), dict))
        or parsed(text) is not text
    ):
        return None
    return whole if json.dumps(text)[1:-1] in json.dumps(whole, default=str) else None


def _parse(variable: VariableSpec, text: str) -> object:
    try:
        return variable.parse(text) if variable.parse else text
    except ValueError as error:
        raise ValueError(f'{variable.name} must be a list, such as ["a", "b"], but {error}') from None
