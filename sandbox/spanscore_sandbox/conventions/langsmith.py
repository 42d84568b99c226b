"""LangSmith: `perform_eval(run)`, and the SDK's `(run, example)` and `(outputs, reference_outputs)`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import (
    INPUT,
    METADATA,
    OUTPUT,
    REFERENCE,
    keyed,
    parsed,
    reference_paths,
)
from spanscore_sandbox.conventions.binding import Assembled, Single, bind_vendor
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    VariableSpec,
    marking_decorator,
    options_of,
    tracing_decorator,
)
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.returns import field_of, has_field, native, several

_ENTRY = "perform_eval"


class Record(dict[str, Any]):
    """A run or an example: a dict on the platform, and an object in the SDK."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no `{name}` here, only {', '.join(self)}")
        return self[name]


@dataclass(kw_only=True)
class EvaluationResult:
    key: str
    score: float | None = None
    value: Any = None
    metadata: dict[str, Any] | None = None
    comment: str | None = None
    correction: Any = None
    evaluator_info: Any = None
    feedback_config: Any = None
    source_run_id: Any = None
    target_run_id: Any = None
    extra: Any = None


class RunEvaluator:
    pass


def _run(arguments: Arguments) -> Record:
    metadata = parsed(arguments.get("metadata", {}))
    return Record(
        name=arguments.get("name"),
        inputs=keyed("input", arguments.get("input")),
        outputs=keyed("output", arguments["output"]),
        metadata=metadata,
        extra={"metadata": metadata},
    )


def _example(arguments: Arguments) -> Record | None:
    if "reference" not in arguments:
        return None
    return Record(
        inputs=keyed("input", arguments.get("input")), outputs=keyed("output", arguments["reference"])
    )


def _feedback(result: Any) -> object:
    score, value = field_of(result, "score"), field_of(result, "value")
    return native(
        value if score is None else score,
        name=field_of(result, "key"),
        label=value if isinstance(value, str) else None,
        explanation=field_of(result, "comment"),
        metadata=field_of(result, "metadata"),
    )


def _from_platform(result: Any) -> object:
    if isinstance(result, Mapping) and not isinstance(result.get("key"), str):
        return several(native(value, name=key) for key, value in result.items())
    return _feedback(result) if has_field(result, "key") else result


def _from_sdk(result: Any) -> object:
    if isinstance(results := field_of(result, "results", result), list):
        return several(map(_feedback, results))
    return (
        _feedback(result)
        if has_field(result, "score") or has_field(result, "value")
        else _from_platform(result)
    )


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    function, params = callable_of(entry, params, "evaluate_run")
    needs_example = "example" in code.required_names(function) and code.reads(function, "example")
    fillers: dict[str, Single | Assembled] = {
        "run": Assembled((INPUT, OUTPUT, METADATA, VariableSpec("name")), _run),
        "example": Assembled((INPUT, replace(REFERENCE, required=needs_example)), _example),
        "inputs": Single(("attributes.inputs", "input"), partial(keyed, "input")),
        "outputs": Single(("attributes.outputs", "output"), partial(keyed, "output")),
        "reference_outputs": Single(reference_paths("reference_outputs"), partial(keyed, "output")),
    }
    return bind_vendor(
        function, params, fillers, _from_platform if code.name_of(entry) == _ENTRY else _from_sdk
    )


def _fits(function: Any) -> bool:
    names = list(code.named_parameters(function))
    return (
        code.name_of(function) == _ENTRY
        or names in (["run"], ["run", "example"])
        or "reference_outputs" in names
        or _takes_outputs_dict(function)
    )


def _takes_outputs_dict(function: Any) -> bool:
    """As the SDK's examples do: `def concise(outputs: dict)`."""
    parameters = code.named_parameters(function)
    return (
        parameters.keys() in ({"outputs"}, {"inputs", "outputs"})
        and parameters["outputs"].annotation in (dict, "dict")
        and code.name_of(function) != "evaluate"
        and "Feedback" not in code.mentions(function)  # MLflow's.
    )


_EVALUATION = {
    "EvaluationResult": EvaluationResult,
    "RunEvaluator": RunEvaluator,
    "run_evaluator": marking_decorator("langsmith"),
}

LANGSMITH = CallingConvention(
    "langsmith",
    _bind,
    owns=lambda entry: (
        issubclass(code.class_of(entry), RunEvaluator) or options_of(entry, "langsmith") is not None
    ),
    fits=_fits,
    entry_name=_ENTRY,
    modules={
        "langsmith": {"traceable": tracing_decorator, **_EVALUATION},
        "langsmith.evaluation": _EVALUATION,
        "langsmith.evaluation.evaluator": _EVALUATION,
        "langsmith.schemas": {"Run": Record, "Example": Record},
    },
    sdks=("langsmith",),
)
