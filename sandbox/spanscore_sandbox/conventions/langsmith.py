"""LangSmith: `perform_eval(run)`, and the SDK's `(run, example)` and `(outputs, reference_outputs)`."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import (
    INPUT,
    METADATA,
    OUTPUT,
    REFERENCE,
    PlatformObject,
    reference_paths,
)
from spanscore_sandbox.conventions.binding import Assembled, Single, bind_vendor
from spanscore_sandbox.conventions.cells import parsed, parser_for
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
_RUN_NAMES = ("run", "root_run")
_LISTS = ("tags", "child_run_ids", "child_runs", "events")
_INPUT = replace(INPUT, paths=("attributes.inputs", "input"), text_key="input")
_OUTPUT = replace(OUTPUT, paths=("attributes.outputs", "output"), text_key="output")
_REFERENCE = replace(REFERENCE, paths=reference_paths("reference_outputs"), text_key="output")
_OTHER_KEYS = """
    attachments child_run_ids child_runs completion_cost end_time events feedback_stats first_token_time
    parent_run_id prompt_cost serialized session_id start_time total_cost
"""
_FIELD_OF_KEY = {
    "id": "span_id",
    "trace_id": "trace_id",
    "run_type": "span_kind",
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
    "tags": "attributes.tag.tags",
    **dict.fromkeys(("error", "status", "total_tokens", *_OTHER_KEYS.split()), ""),
}
"""A run's further keys. Each comes from the column of its name, or else from this field."""
_DERIVED_FROM = {
    "error": ("status_code", "status_message"),
    "status": ("error", "status_code", "status_message"),
    "total_tokens": ("prompt_tokens", "completion_tokens"),
}


class Run(PlatformObject):
    pass


class Example(PlatformObject):
    pass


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


def _further_members(words: set[str]) -> Iterator[VariableSpec]:
    """The variables behind a run's further keys: only those that the code names, as each costs a look-up."""
    for key in sorted(words & _FIELD_OF_KEY.keys()):
        for name in (key, *_DERIVED_FROM.get(key, ())):
            paths = filter(None, (f"attributes.{name}", _FIELD_OF_KEY[name])) if name in _FIELD_OF_KEY else ()
            parse = parser_for(int if name.endswith("_tokens") else list if name in _LISTS else str)
            yield VariableSpec(name, paths=tuple(paths), parse=parse)


def _run(arguments: Arguments) -> Run:
    metadata = parsed(arguments.get("metadata", {}))
    failed = arguments.get("status_code") == "ERROR"
    error = arguments.get("error") or ((arguments.get("status_message") or "error") if failed else None)
    fields = {
        "name": arguments.get("name"),
        "inputs": arguments.get("input", {}),
        "outputs": arguments["output"],
        "metadata": metadata,
        "extra": {"metadata": metadata},
        "error": error,
        "status": "error" if error else "success",
        "tags": [],
    }
    if "prompt_tokens" in arguments and "completion_tokens" in arguments:
        fields["total_tokens"] = arguments["prompt_tokens"] + arguments["completion_tokens"]
    fields |= {key: arguments[key] for key in arguments.keys() & _FIELD_OF_KEY.keys()}
    if "run_type" in fields:
        fields["run_type"] = fields["run_type"].lower()
    return Run(fields, lacking=_FIELD_OF_KEY)


def _example(arguments: Arguments) -> Example | None:
    if "reference" not in arguments:
        return None
    inputs, outputs = arguments.get("input", {}), arguments["reference"]
    return Example({"inputs": inputs, "outputs": outputs, "metadata": parsed(arguments.get("metadata", {}))})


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
    if code.has_base(entry, "DynamicRunEvaluator", "langsmith"):  # The real `@run_evaluator`.
        entry = inspect.unwrap(entry.func)
    function, params = callable_of(entry, params, "evaluate_run")
    needs_example = "example" in code.required_names(function) and code.reads(function, "example")
    further = _further_members(code.vocabulary(function))
    fillers: dict[str, Single | Assembled] = {
        **dict.fromkeys(
            _RUN_NAMES, Assembled((_INPUT, _OUTPUT, METADATA, VariableSpec("name"), *further), _run)
        ),
        "example": Assembled((_INPUT, METADATA, replace(_REFERENCE, required=needs_example)), _example),
        "inputs": Single(_INPUT.paths, text_key="input"),
        "outputs": Single(_OUTPUT.paths, text_key="output"),
        "reference_outputs": Single(_REFERENCE.paths, text_key="output"),
    }
    return bind_vendor(
        function, params, fillers, _from_platform if code.name_of(entry) == _ENTRY else _from_sdk
    )


def _fits(function: Any) -> bool:
    names = list(code.named_parameters(function))
    return (
        code.name_of(function) == _ENTRY
        or (names[:1] in ([name] for name in _RUN_NAMES) and names[1:] in ([], ["example"]))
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
        code.has_base(entry, "RunEvaluator", "langsmith") or options_of(entry, "langsmith") is not None
    ),
    fits=_fits,
    entry_name=_ENTRY,
    modules={
        "langsmith": {"traceable": tracing_decorator, **_EVALUATION},
        "langsmith.evaluation": _EVALUATION,
        "langsmith.evaluation.evaluator": _EVALUATION,
        "langsmith.schemas": {"Run": Run, "Example": Example},
    },
    sdks=("langsmith",),
    revision=1,
)
