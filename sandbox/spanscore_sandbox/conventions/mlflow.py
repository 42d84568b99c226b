"""MLflow: a function under `@scorer`, or a subclass of Scorer."""

from dataclasses import dataclass
from enum import StrEnum
from types import SimpleNamespace
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import reference_paths
from spanscore_sandbox.conventions.binding import Single, bind_vendor
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    CannotBind,
    marking_decorator,
    options_of,
    tracing_decorator,
)
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.returns import native, one_or_several

_UNNAMED = "feedback"
_RATINGS = {"yes": 1.0, "no": 0.0}
_LIVE_OBJECTS = {"trace": "spans", "session": "conversation"}


class CategoricalRating(StrEnum):
    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


class AssessmentSourceType(StrEnum):
    CODE = "CODE"
    HUMAN = "HUMAN"
    LLM_JUDGE = "LLM_JUDGE"


@dataclass
class AssessmentSource:
    source_type: str
    source_id: str = "default"


@dataclass
class AssessmentError:
    error_code: str
    error_message: str | None = None
    stack_trace: str | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.error_code, self.error_message)))


@dataclass
class Feedback:
    name: str = _UNNAMED
    value: Any = None
    error: Exception | AssessmentError | str | None = None
    source: AssessmentSource | None = None
    trace_id: str | None = None
    metadata: dict[str, str] | None = None
    span_id: str | None = None
    create_time_ms: int | None = None
    last_update_time_ms: int | None = None
    rationale: str | None = None
    overrides: str | None = None
    valid: bool = True


class Scorer:
    name: str = ""


class Trace:
    """For annotations only."""


def _one(result: Any) -> object:
    feedback = result if code.has_base(result, "Feedback", "mlflow") else Feedback(value=result)
    value = str(feedback.value) if isinstance(feedback.value, str) else feedback.value
    error = feedback.error
    return native(
        value,
        score=_RATINGS.get(value) if isinstance(value, str) else None,
        name=None if feedback.name == _UNNAMED else feedback.name,
        explanation=feedback.rationale,
        metadata=feedback.metadata,
        error=repr(error) if isinstance(error, Exception) else error,
    )


_FILLERS = {
    "inputs": Single(("attributes.inputs", "input"), text_key="input"),
    "outputs": Single(("attributes.outputs", "output")),
    "expectations": Single(reference_paths("expectations"), text_key="expected_response"),
}


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    entry = getattr(entry, "_original_func", None) or entry  # The real `@scorer` makes an object of it.
    function, params = callable_of(entry, params, "__call__")
    for name in _LIVE_OBJECTS.keys() & code.named_parameters(function).keys():
        raise CannotBind(
            f"{code.name_of(entry)} takes `{name}`, a live MLflow object that does not exist here; "
            f"take `inputs` and `outputs`, or `{_LIVE_OBJECTS[name]}` in a task with `scope: {name}`"
        )
    return bind_vendor(function, params, _FILLERS, one_or_several(_one), tuple(_FILLERS))


_CLASSES = (AssessmentError, AssessmentSource, AssessmentSourceType, Feedback, Trace)
_ENTITIES = {each.__name__: each for each in _CLASSES} | {"Assessment": Feedback}
_SCORERS = {"scorer": marking_decorator("mlflow"), "Scorer": Scorer}
_JUDGES = {"CategoricalRating": CategoricalRating}

MLFLOW = CallingConvention(
    "mlflow",
    _bind,
    owns=lambda entry: code.has_base(entry, "Scorer", "mlflow") or options_of(entry, "mlflow") is not None,
    fits=lambda function: (
        "Feedback" in code.mentions(function) and "outputs" in code.named_parameters(function)
    ),
    modules={
        "mlflow": {"trace": tracing_decorator},
        "mlflow.entities": _ENTITIES,
        "mlflow.entities.assessment": _ENTITIES,
        "mlflow.genai": _SCORERS,
        "mlflow.genai.judges": _JUDGES,
        "mlflow.genai.scorers": _SCORERS,
        "mlflow.genai.scorers.base": _SCORERS,
    },
    injected={
        **_ENTITIES,
        **_JUDGES,
        "mlflow": SimpleNamespace(entities=SimpleNamespace(**_ENTITIES), genai=SimpleNamespace(**_SCORERS)),
    },
    results={("mlflow", "Feedback"): one_or_several(_one)},
    revision=1,
    sdks=("mlflow", "mlflow-skinny", "mlflow-tracing"),
)
