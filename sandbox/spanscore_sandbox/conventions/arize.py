"""Arize AX: a subclass of CodeEvaluator, or a function that takes `dataset_row`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import (
    COLUMNS,
    INPUT,
    OUTPUT,
    OUTPUT_BY_ANY_NAME,
    SHARED,
    reference_paths,
)
from spanscore_sandbox.conventions.binding import Assembled, Fillers, Single, bind_vendor
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    marking_decorator,
    options_of,
)
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.returns import native


@dataclass(frozen=True)
class EvaluationResult:
    score: float | None = None
    label: str | None = None
    explanation: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.score is None and not self.label:
            raise ValueError("an EvaluationResult needs a score or a label")


class Evaluator:
    def __init_subclass__(cls, is_abstract: bool = False) -> None:
        pass


class CodeEvaluator(Evaluator):
    pass


def _dataset_row(arguments: Arguments) -> Arguments:
    """A span's columns are named `attributes.KEY`, and a dataset's by their own names."""
    columns: Arguments = arguments.get("attributes", {})
    variables = {name: value for name, value in arguments.items() if name != "attributes"}
    # Libraries other than Arize's own have no attributes of these names.
    common = {
        f"attributes.{name}.value": variables[name] for name in ("input", "output") if name in variables
    }
    return common | columns | {f"attributes.{key}": value for key, value in columns.items()} | variables


_FILLERS: Fillers = {
    **SHARED,
    "dataset_row": Assembled((INPUT, OUTPUT, COLUMNS), _dataset_row),
    "experiment_output": OUTPUT_BY_ANY_NAME,
    "dataset_output": Single(reference_paths("dataset_output")),
}


_PASSED = ("input", "output", "experiment_output", "dataset_output", "metadata", "dataset_row")


def _translate(result: Any) -> object:
    if code.has_base(result, "EvaluationResult", "arize"):
        texts = {"label": result.label, "explanation": result.explanation}
        texts = {key: str(text) for key, text in texts.items() if text not in (None, "")}
        return native(result.score, metadata=dict(result.metadata or {}), **texts)
    match result:
        case bool():
            return native(result, label=str(result))
        case (int() | float() | str() as value, str(explanation)):
            return native(value, explanation=explanation)
    return result


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    function, params = callable_of(entry, params, "evaluate", "async_evaluate")
    return bind_vendor(function, params, _FILLERS, _translate, _PASSED)


_SDK = {
    "CodeEvaluator": CodeEvaluator,
    "Evaluator": Evaluator,
    "EvaluationResult": EvaluationResult,
    "JSONSerializable": Any,
    "create_evaluator": marking_decorator("arize"),
}

ARIZE = CallingConvention(
    "arize",
    _bind,
    owns=lambda entry: code.has_base(entry, "Evaluator", "arize") or options_of(entry, "arize") is not None,
    fits=lambda function: "dataset_row" in code.named_parameters(function),
    results={("arize", "EvaluationResult"): _translate},
    modules={
        package + module: _SDK
        for package in ("arize.experimental.datasets.experiments", "arize.experiments")
        for module in ("", ".types", ".evaluators.base", ".evaluators.types", ".evaluators.utils")
    },
    sdks=("arize",),
)
