"""Fireworks reward-kit, later named eval-protocol: a function under `@reward_function`."""

import inspect
import json
from collections.abc import Collection, Iterator
from copy import copy, deepcopy
from functools import partial
from typing import Any, get_args, get_origin

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import openai_tool_call, reference_paths
from spanscore_sandbox.conventions.binding import ALL_COLUMNS, Assembled, Single, bind_vendor
from spanscore_sandbox.conventions.cells import alternatives, as_records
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
_PACKAGES = (_NAME, "eval_protocol")


class _Model:
    """The parts of a pydantic model that reward functions use. Like one, it ignores unknown keywords."""

    def __init__(self, **given: Any) -> None:
        kind = type(self)
        for name in kind.__annotations__:
            if name not in given and not hasattr(kind, name):
                raise ValueError(f"a {kind.__name__} needs `{name}`")
            setattr(self, name, given[name] if name in given else copy(getattr(kind, name)))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"

    @classmethod
    def model_validate(cls, value: Any) -> Any:
        return value if isinstance(value, cls) else cls(**value)

    def model_copy(self, *, update: Arguments | None = None, deep: bool = False) -> Any:
        return type(self)(**(deepcopy(vars(self)) if deep else vars(self)) | (update or {}))

    def model_dump(
        self,
        *,
        mode: str = "python",
        include: Collection[str] | None = None,
        exclude: Collection[str] = (),
        exclude_none: bool = False,
    ) -> Arguments:
        def dumped(value: Any) -> Any:
            if isinstance(value, _Model):
                return value.model_dump(exclude_none=exclude_none)
            if isinstance(value, dict):
                return {key: dumped(item) for key, item in value.items()}
            return list(map(dumped, value)) if isinstance(value, list) else value

        names = [name for name in vars(self) if name in (include or vars(self)) and name not in exclude]
        return {n: dumped(vars(self)[n]) for n in names if vars(self)[n] is not None or not exclude_none}

    def model_dump_json(self, **options: Any) -> str:
        return json.dumps(self.model_dump(**options), ensure_ascii=False, separators=(",", ":"))

    dict = model_dump


class _Subscriptable(_Model):
    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __getattr__(self, name: str) -> Any:
        if name not in ("get", "keys", "values", "items"):
            raise AttributeError(f"a {type(self).__name__} has no `{name}`")
        return getattr(vars(self), name)


class Function(_Model):
    name: str
    arguments: str


class ChatCompletionMessageToolCall(_Model):
    id: str
    function: Function
    type: str = "function"


class Message(_Model):
    role: str
    content: str | None = ""
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[Any] | None = None
    function_call: Any = None

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.function_call = self.function_call and Function.model_validate(self.function_call)
        if self.tool_calls:
            self.tool_calls = list(map(ChatCompletionMessageToolCall.model_validate, self.tool_calls))
            for call in self.tool_calls:
                call.function = Function.model_validate(call.function)


class MetricResult(_Subscriptable):
    is_score_valid: bool = True
    score: float
    reason: str

    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        self.score = float(self.score)
        if not 0 <= self.score <= 1:
            raise ValueError(f"a MetricResult's score lies between 0 and 1, and this one is {self.score}")


class StepOutput(_Model):
    step_index: int | str
    base_reward: float
    metrics: Arguments = {}
    reason: str | None = None


class EvaluateResult(_Subscriptable):
    score: float
    is_score_valid: bool = True
    reason: str | None = None
    metrics: Arguments = {}
    step_outputs: list[StepOutput] | None = None
    error: str | None = None


def _message_class(annotation: Any) -> Any:
    """Our Message class or the SDK's. None if the annotation allows dicts, which the SDK leaves alone."""
    inner = [each for option in alternatives(annotation) for each in get_args(option)]
    inner = [each for item in inner for each in (get_args(item) if get_origin(item) is list else [item])]
    kinds = [get_origin(kind) or kind for item in inner for kind in alternatives(item)]
    if dict in kinds:
        return None
    return next((kind for kind in kinds if getattr(kind, "__name__", "") == "Message"), None)


def _messages(kind: Any, messages: Any) -> Any:
    if kind is None or not isinstance(messages, list):
        return messages
    return [
        kind(**message | {"tool_calls": list(map(openai_tool_call, message.get("tool_calls") or ())) or None})
        for message in messages
    ]


def _one(result: Any, name: str | None, failure: object = None) -> object:
    """The shipped rewards mark an ordinary failed check as not valid, so that alone makes it no error."""
    score, reason = field_of(result, "score"), field_of(result, "reason")
    error = field_of(result, "error") or (None if field_of(result, "is_score_valid", True) else failure)
    if score is None:
        error = error or "the result has no score"
    return native(
        float(score) if isinstance(score, bool | str) else score, name=name, explanation=reason, error=error
    )


def _translate(result: Any, name: str | None = None) -> object:
    if isinstance(result, list) and len(result) == 1:
        result = result[0]
    if not has_field(result, "score"):
        return result
    if metrics := field_of(result, "metrics"):
        failure = field_of(result, "error")
        parts = (
            _one(metric, f"{key}.metric" if key == name else key, failure) for key, metric in metrics.items()
        )
        return several([_one(result, name), *parts])
    return _one(result, name)


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    function, params = callable_of(entry, params, "__call__")
    annotations = {
        name: code.annotation_of(function, p) for name, p in code.named_parameters(function).items()
    }
    messages, truth, rollout = (
        partial(_messages, _message_class(annotations.get(name)))
        for name in ("messages", "ground_truth", "rollouts_messages")
    )
    truths = VariableSpec("ground_truth", paths=reference_paths("ground_truth"))
    fillers: dict[str, Single | Assembled] = {
        "messages": Single(convert=messages, parse=as_records),
        "tools": Single(parse=as_records),
        "ground_truth": Single(truths.paths, truth),
        # Spans arrive one by one, so batch mode gets batches of one.
        "rollouts_messages": Assembled(
            (VariableSpec("messages", required=True, parse=as_records),),
            lambda arguments: [rollout(arguments["messages"])],
        ),
        "ground_truths": Assembled((truths,), lambda arguments: [arguments.get("ground_truth")]),
    }
    name = getattr(entry, "_reward_function_id", None) or (options_of(entry, _NAME) or {}).get("id")
    passed = ("ground_truth", "tools", ALL_COLUMNS)
    return bind_vendor(function, params, fillers, partial(_translate, name=name), passed)


_SDK = {each.__name__: each for each in (EvaluateResult, Message, MetricResult, StepOutput)} | {
    "reward_function": marking_decorator(_NAME)
}

REWARD_KIT = CallingConvention(
    _NAME,
    _bind,
    owns=lambda entry: (
        options_of(entry, _NAME) is not None
        or inspect.getattr_static(entry, "_reward_function_mode", None) is not None
    ),
    fits=lambda function: code.package_of(code.module_names(function).get("EvaluateResult")) in _PACKAGES,
    results={(package, "EvaluateResult"): _translate for package in _PACKAGES},
    revision=1,
    modules={
        "fireworks": _SDK,
        **{
            package + module: _SDK
            for package in _PACKAGES
            for module in ("", ".models", ".reward_function", ".typed_interface")
        },
    },
    sdks=("eval-protocol", "fireworks-ai", "reward-kit"),
)
