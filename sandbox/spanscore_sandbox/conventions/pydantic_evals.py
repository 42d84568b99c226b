"""pydantic-evals: a subclass of Evaluator, whose `evaluate` takes an EvaluatorContext."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import GenericAlias
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import COLUMNS, METADATA, OUTPUT, PlatformObject, reference_paths
from spanscore_sandbox.conventions.binding import Assembled, bind_whole
from spanscore_sandbox.conventions.cells import parsed
from spanscore_sandbox.conventions.convention import Arguments, CallingConvention, VariableSpec
from spanscore_sandbox.conventions.returns import field_of, native, several

_NAME = "pydantic_evals"
_INPUTS = VariableSpec("input", paths=("attributes.inputs", "input"))
_EXPECTED = VariableSpec("expected_output", paths=reference_paths("expected_output"))


class Evaluator:
    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]


class EvaluatorContext(PlatformObject):
    pass


@dataclass
class EvaluationReason:
    value: bool | float | str
    reason: str | None = None


def _context(arguments: Arguments) -> EvaluatorContext:
    fields = {
        "name": arguments.get("name"),
        "inputs": parsed(arguments.get("input")),
        "metadata": parsed(arguments.get("metadata")),
        "expected_output": arguments.get("expected_output"),
        "output": arguments["output"],
        "attributes": arguments.get("attributes", {}),
    }
    if "latency_ms" in arguments:
        fields["duration"] = float(arguments["latency_ms"]) / 1000
    return EvaluatorContext(fields, ["duration", "metrics", "span_tree"])


def _whole(words: set[str]) -> Assembled:
    members = [_INPUTS, OUTPUT, METADATA, replace(_EXPECTED, required="expected_output" in words)]
    members += [
        VariableSpec("name"),
        VariableSpec("latency_ms"),
        *([COLUMNS] if "attributes" in words else []),
    ]
    return Assembled(tuple(members), _context)


def _one(result: Any, name: str | None = None) -> object:
    return native(field_of(result, "value", result), name=name, explanation=field_of(result, "reason"))


def _translate(result: Any) -> object:
    if isinstance(result, Mapping):
        return several(_one(value, name) for name, value in result.items())
    return _one(result)


_SDK = {each.__name__: each for each in (Evaluator, EvaluatorContext, EvaluationReason)} | {
    "EvaluatorOutput": Any
}

PYDANTIC_EVALS = CallingConvention(
    _NAME,
    lambda entry, params: bind_whole(entry, params, _whole, _translate),
    owns=lambda entry: code.has_base(entry, "Evaluator", _NAME),
    fits=lambda function: "EvaluatorContext" in code.first_annotation(function),
    results={(_NAME, "EvaluationReason"): _translate},
    modules={f"{_NAME}.evaluators{module}": _SDK for module in ("", ".context", ".evaluator")},
    sdks=("pydantic-evals",),
)
