"""Phoenix: the server's `evaluate(output, reference, input, metadata)`, and `@create_evaluator`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import SHARED
from spanscore_sandbox.conventions.binding import bind_vendor
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    marking_decorator,
    options_of,
)
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.returns import field_of, native, several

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
    if isinstance(result, Score | Mapping):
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


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    translate = _from_client if _is_decorated(entry) else _from_server
    return bind_vendor(*callable_of(entry, params, "evaluate"), SHARED, translate)


_SDK = {"Score": Score, "create_evaluator": marking_decorator("phoenix")}

PHOENIX = CallingConvention(
    "phoenix",
    _bind,
    owns=_is_decorated,
    fits=lambda function: (
        code.name_of(function) == "evaluate" and code.named_parameters(function).keys() >= _TEMPLATE
    ),
    modules=dict.fromkeys(("phoenix.evals", "phoenix.evals.evaluators", "phoenix.client.experiments"), _SDK),
    sdks=("arize-phoenix", "arize-phoenix-client", "arize-phoenix-evals"),
)
