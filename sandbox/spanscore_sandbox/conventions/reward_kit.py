"""Fireworks reward-kit, later named eval-protocol: a function under `@reward_function`."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import reference_paths
from spanscore_sandbox.conventions.binding import Assembled, Single, bind_vendor
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    VariableSpec,
    marking_decorator,
    options_of,
)
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.returns import field_of, has_field, native, several

_NAME = "reward_kit"


class _Model:
    """The parts of a pydantic model that reward functions use."""

    def model_dump(self: Any) -> dict[str, Any]:
        return asdict(self)


class _Subscriptable(_Model):
    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def get(self, key: str, default: Any = None) -> Any:
        return vars(self).get(key, default)


@dataclass
class _Function(_Model):
    name: str
    arguments: str


@dataclass
class _ToolCall(_Model):
    id: str
    function: _Function
    type: str = "function"


@dataclass(kw_only=True)
class Message(_Model):
    role: str
    content: str | None = ""
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: Any = None


@dataclass(init=False)
class MetricResult(_Subscriptable):
    score: float
    reason: str
    is_score_valid: bool

    # Like pydantic's, it ignores other keywords: files of earlier releases pass `success`.
    def __init__(self, *, score: float, reason: str, is_score_valid: bool = True, **_: object) -> None:
        self.score, self.reason, self.is_score_valid = float(score), reason, is_score_valid
        if not 0 <= self.score <= 1:
            raise ValueError(f"a MetricResult's score lies between 0 and 1, and this one is {score}")


@dataclass(kw_only=True)
class StepOutput(_Model):
    step_index: int | str
    base_reward: float
    metrics: dict[str, Any] = field(default_factory=dict)
    reason: str | None = None


@dataclass(kw_only=True)
class EvaluateResult(_Subscriptable):
    score: float
    is_score_valid: bool = True
    reason: str | None = None
    metrics: dict[str, MetricResult] = field(default_factory=dict)
    step_outputs: list[StepOutput] | None = None
    error: str | None = None


def _tool_call(call: dict[str, Any]) -> _ToolCall:
    function = call.get("function", call)
    arguments = function.get("arguments")
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return _ToolCall(call.get("id", ""), _Function(function.get("name"), text))


def _messages(messages: Any, typed: bool) -> Any:
    """They stay dicts unless the parameter's annotation names Message."""
    if isinstance(messages, str):  # A CSV's cell or a span's attribute.
        messages = json.loads(messages)
    if not typed:
        return messages
    return [
        Message(
            **{key: message[key] for key in ("role", "content", "name", "tool_call_id") if key in message},
            tool_calls=[_tool_call(call) for call in message.get("tool_calls") or ()] or None,
        )
        for message in messages
    ]


def _one(result: Any, name: str | None = None) -> object:
    score, reason = field_of(result, "score"), field_of(result, "reason")
    error = field_of(result, "error")
    if score is None:
        error = error or "the result has no score"
    elif not field_of(result, "is_score_valid", True):
        error = error or reason or "the score is marked as not valid"
    return native(
        float(score) if isinstance(score, bool) else score, name=name, explanation=reason, error=error
    )


def _translate(result: Any) -> object:
    if isinstance(result, list) and len(result) == 1:
        result = result[0]
    if not has_field(result, "score"):
        return result
    if metrics := field_of(result, "metrics"):
        return several([_one(result), *(_one(metric, name) for name, metric in metrics.items())])
    return _one(result)


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    function, params = callable_of(entry, params, "__call__")
    parameters = code.named_parameters(function)
    typed = {name for name, parameter in parameters.items() if _wants_messages(parameter.annotation)}
    truth = VariableSpec("ground_truth", paths=reference_paths("ground_truth"))
    fillers: dict[str, Single | Assembled] = {
        "messages": Single(convert=lambda value: _messages(value, "messages" in typed)),
        "ground_truth": Single(truth.paths, _truth_as_messages if "ground_truth" in typed else None),
        # Spans arrive one by one, so batch mode gets batches of one.
        "rollouts_messages": Assembled(
            (VariableSpec("messages", required=True),),
            lambda arguments: [_messages(arguments["messages"], "rollouts_messages" in typed)],
        ),
        "ground_truths": Assembled((truth,), lambda arguments: [arguments.get("ground_truth")]),
    }
    return bind_vendor(function, params, fillers, _translate)


def _wants_messages(annotation: object) -> bool:
    return "Message]" in str(annotation).replace("')", "").replace("'", "")


def _truth_as_messages(truth: Any) -> Any:
    return _messages(truth, typed=True) if isinstance(truth, list) else truth


_SDK = {each.__name__: each for each in (EvaluateResult, Message, MetricResult, StepOutput)} | {
    "reward_function": marking_decorator(_NAME)
}

REWARD_KIT = CallingConvention(
    _NAME,
    _bind,
    owns=lambda entry: options_of(entry, _NAME) is not None,
    fits=lambda function: code.module_names(function).get("EvaluateResult") is EvaluateResult,
    modules={
        "fireworks": _SDK,
        **{
            package + module: _SDK
            for package in ("reward_kit", "eval_protocol")
            for module in ("", ".models", ".typed_interface")
        },
    },
    sdks=("eval-protocol", "fireworks-ai", "reward-kit"),
)
