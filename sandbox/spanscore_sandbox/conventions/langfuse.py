"""Langfuse: `evaluate(ctx)`, with its classes defined without an import, and the SDK's `Evaluation`."""

from dataclasses import dataclass
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import (
    INPUT,
    METADATA,
    REFERENCE,
    SHARED,
    TOOL_CALLS,
    has_reply,
    output_for,
    tool_call,
)
from spanscore_sandbox.conventions.binding import Assembled, bind_vendor, bind_whole
from spanscore_sandbox.conventions.cells import parsed
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    tracing_decorator,
)
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.returns import field_of, has_field, native, one_or_several, several

_PASSED = ("input", "output", "expected_output", "metadata")
_BOOLEANS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


@dataclass
class ToolCall:
    id: str = ""
    name: str = ""
    arguments: Any = None
    type: str = "function"
    index: int = 0


@dataclass
class ObservationContext:
    input: Any
    output: Any
    metadata: Any
    tool_calls: list[ToolCall]


@dataclass
class ExperimentContext:
    item_expected_output: Any
    item_metadata: Any


@dataclass
class EvaluationContext:
    observation: ObservationContext
    experiment: ExperimentContext | None = None


@dataclass
class Score:
    value: Any
    name: str
    data_type: str | None = None
    comment: str | None = None
    config_id: str | None = None
    metadata: dict[str, Any] | None = None


@dataclass
class EvaluationResult:
    scores: list[Score]


def _context(arguments: Arguments) -> EvaluationContext:
    calls = [ToolCall(**tool_call(call), index=n) for n, call in enumerate(arguments.get("tool_calls", ()))]
    metadata = parsed(arguments.get("metadata", {}))
    observation = ObservationContext(arguments.get("input"), arguments.get("output"), metadata, calls)
    experiment = ExperimentContext(arguments["reference"], metadata) if "reference" in arguments else None
    return EvaluationContext(observation, experiment)


def _one(score: Any) -> object:
    name, value = field_of(score, "name"), field_of(score, "value")
    data_type = field_of(score, "data_type") or field_of(score, "dataType")
    if data_type == "BOOLEAN":
        value = _BOOLEANS.get(str(value).lower())
    elif data_type == "NUMERIC" and isinstance(value, str):
        value = None
    elif data_type in ("CATEGORICAL", "TEXT") and value is not None:
        value = str(value)
    if value is None:
        return native(name=name, error=f"the score has no {data_type or 'usable'} value")
    return native(
        value, name=name, explanation=field_of(score, "comment"), metadata=field_of(score, "metadata")
    )


def _translate(result: Any) -> object:
    scores = field_of(result, "scores")
    return several(map(_one, scores)) if isinstance(scores, list | tuple) else result


def _from_sdk(result: Any) -> object:
    return _one(result) if has_field(result, "value") else result


def _uses_sdk(function: Any) -> bool:
    imported = code.package_of(code.module_names(function).get("Evaluation")) == "langfuse"
    imports_itself = {"langfuse", "Evaluation"} <= code.mentions(function)
    return "output" in code.accepted_names(function) and (imported or imports_itself)


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    if _uses_sdk(entry):
        return bind_vendor(*callable_of(entry, params), SHARED, one_or_several(_from_sdk), _PASSED)
    return bind_whole(entry, params, _whole, _translate)


def _takes_context(function: Any) -> bool:
    annotation = code.first_annotation(function)
    is_another_platforms = "EvaluatorContext" in annotation
    return "EvaluationContext" in annotation or (
        code.required_names(function) == ["ctx"] and not is_another_platforms
    )


def _whole(words: set[str]) -> Assembled:
    members = INPUT, output_for(words, "output", "tool_calls"), METADATA, TOOL_CALLS, REFERENCE
    return Assembled(members, _context, applies=has_reply)


_CLASSES = (EvaluationContext, EvaluationResult, ExperimentContext, ObservationContext, Score, ToolCall)

LANGFUSE = CallingConvention(
    "langfuse",
    _bind,
    fits=lambda function: _takes_context(function) or _uses_sdk(function),
    modules={
        "langfuse": {"Evaluation": Score, "observe": tracing_decorator},
        "langfuse.experiment": {"Evaluation": Score},
    },
    injected={each.__name__: each for each in _CLASSES},
    sdks=("langfuse",),
)
