"""pydantic-evals: a subclass of Evaluator, whose `evaluate` takes an EvaluatorContext."""

from collections.abc import Mapping
from dataclasses import dataclass, is_dataclass, replace
from functools import partial
from types import GenericAlias
from typing import Any, get_args

import msgspec

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import COLUMNS, METADATA, OUTPUT, PlatformObject, reference_paths
from spanscore_sandbox.conventions.binding import Assembled, bind_whole
from spanscore_sandbox.conventions.cells import parsed
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    VariableSpec,
)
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


def _typed(kind: Any, value: Any) -> Any:
    """The instance of a dataclass or a pydantic model that some JSON stands for."""
    if value is None or not isinstance(kind, type):
        return value
    if hasattr(kind, "model_validate"):
        return kind.model_validate(parsed(value))
    return msgspec.convert(parsed(value), kind) if is_dataclass(kind) else value


def _context(kinds: tuple[Any, ...], arguments: Arguments) -> EvaluatorContext:
    inputs, output, metadata = (*kinds, None, None, None)[:3]
    fields = {
        "name": arguments.get("name"),
        "inputs": _typed(inputs, parsed(arguments.get("input"))),
        "metadata": _typed(metadata, parsed(arguments.get("metadata"))),
        "expected_output": _typed(output, arguments.get("expected_output")),
        "output": _typed(output, arguments["output"]),
        "attributes": arguments.get("attributes", {}),
    }
    if "latency_ms" in arguments:
        fields["duration"] = float(arguments["latency_ms"]) / 1000
    return EvaluatorContext(fields, ["duration", "metrics", "span_tree"])


def _whole(kinds: tuple[Any, ...], words: set[str]) -> Assembled:
    expected = replace(_EXPECTED, required="expected_output" in words)
    members = _INPUTS, OUTPUT, METADATA, expected, VariableSpec("name"), VariableSpec("latency_ms")
    return Assembled((*members, COLUMNS) if "attributes" in words else members, partial(_context, kinds))


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    """The context's annotation, such as `EvaluatorContext[str, Answer]`, gives the types of its fields."""
    function = getattr(entry, "evaluate", entry)
    annotations = (code.annotation_of(function, each) for each in code.named_parameters(function).values())
    kinds = next(filter(None, map(get_args, annotations)), ())
    return bind_whole(entry, params, partial(_whole, kinds), _translate)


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
    _bind,
    owns=lambda entry: code.has_base(entry, "Evaluator", _NAME),
    fits=lambda function: "EvaluatorContext" in code.first_annotation(function),
    results={(_NAME, "EvaluationReason"): _translate},
    modules={f"{_NAME}.evaluators{module}": _SDK for module in ("", ".context", ".evaluator")},
    sdks=("pydantic-evals",),
)
