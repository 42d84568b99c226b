"""Phoenix: the server's `evaluate(output, reference, input, metadata)`, and `@create_evaluator`."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import SHARED
from spanscore_sandbox.conventions.binding import Single, bind_vendor, with_parameters
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    CannotBind,
    marking_decorator,
    options_of,
)
from spanscore_sandbox.conventions.params import callable_of, instance_of
from spanscore_sandbox.conventions.returns import field_of, native, one_or_several, several

_TEMPLATE = {"output", "reference", "input", "metadata"}
_RESULT_KEYS = {"score", "label"}


@dataclass(frozen=True, kw_only=True)
class Score:
    name: str | None = None
    score: float | None = None
    label: str | None = None
    explanation: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    direction: str = "maximize"
    kind: str | None = None


def _one(result: Any, **fields: Any) -> object:
    if isinstance(result, Mapping) or code.has_base(result, "Score", "phoenix"):
        given = {key: field_of(result, key) for key in ("label", "explanation", "metadata")}
        return native(field_of(result, "score"), **fields | {k: v for k, v in given.items() if v is not None})
    return native(str(result) if isinstance(result, bool) else result, **fields)


def _from_server(result: Any) -> object:
    if isinstance(result, Mapping) and not result.keys() & _RESULT_KEYS:
        outputs = dict(result)
        explanation = outputs.pop("explanation", None)
        return several(_one(value, name=name, explanation=explanation) for name, value in outputs.items())
    return result if isinstance(result, list | tuple) else _one(result)


def _from_client(result: Any) -> object:
    if isinstance(result, bool):
        return native(result, label=str(result))
    if not isinstance(result, tuple):
        return _one(result)
    fields: dict[str, Any] = {}
    for item in result:
        if isinstance(item, str):
            fields["label" if item.count(" ") < 3 else "explanation"] = item  # The library's own rule.
        else:
            fields = ({"label": str(item)} if isinstance(item, bool) else {}) | fields | {"score": item}
    return _one(fields)


def _is_decorated(entry: Any) -> bool:
    return options_of(entry, "phoenix") is not None


def _is_from_sdk(entry: Any) -> bool:
    return code.has_base(entry, "Evaluator", "phoenix")


def _named(score: Any) -> object:
    return _one(score, name=score.name)


def _taking_its_schema(evaluator: Any) -> Any:
    if evaluator.input_schema is None:
        raise CannotBind(f"{evaluator.name} does not say what it takes; give it an `input_schema`")
    is_async = inspect.iscoroutinefunction(getattr(evaluator, "_fn", None))
    evaluate = evaluator.async_evaluate if is_async else evaluator.evaluate
    fields = {
        name: (f.is_required(), f.annotation) for name, f in evaluator.input_schema.model_fields.items()
    }
    return with_parameters(lambda **given: evaluate(given), fields)


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    if _is_from_sdk(entry):
        fillers = SHARED | {"text": Single(("attributes.text", "output"))}
        return bind_vendor(
            _taking_its_schema(instance_of(entry, params)), {}, fillers, one_or_several(_named)
        )
    translate = _from_client if _is_decorated(entry) else _from_server
    return bind_vendor(*callable_of(entry, params, "evaluate"), SHARED, translate)


_MODULES = (
    "phoenix.evals",
    "phoenix.evals.evaluators",
    "phoenix.client.experiments",
    "phoenix.experiments.evaluators",
)
_SDK = {"Score": Score, "create_evaluator": marking_decorator("phoenix")}

PHOENIX = CallingConvention(
    "phoenix",
    _bind,
    owns=lambda entry: _is_decorated(entry) or _is_from_sdk(entry),
    results={("phoenix", "Score"): one_or_several(_named)},
    fits=lambda function: (
        code.name_of(function) == "evaluate" and code.named_parameters(function).keys() >= _TEMPLATE
    ),
    modules=dict.fromkeys(_MODULES, _SDK),
    sdks=("arize-phoenix", "arize-phoenix-client", "arize-phoenix-evals"),
)
