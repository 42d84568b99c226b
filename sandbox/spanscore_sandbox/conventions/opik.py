"""Opik: a subclass of BaseMetric."""

from dataclasses import dataclass
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import COLUMNS, CONTEXT, INPUT, OUTPUT, SHARED, columns_of
from spanscore_sandbox.conventions.binding import ALL_COLUMNS, Assembled, Fillers, Single, bind_vendor
from spanscore_sandbox.conventions.cells import as_records
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    tracing_decorator,
)
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.returns import native, one_or_several


@dataclass
class ScoreResult:
    name: str
    value: float
    reason: str | None = None
    category_name: str | None = None
    metadata: dict[str, Any] | None = None
    scoring_failed: bool = False


class BaseMetric:
    def __init__(self, name: str | None = None, track: bool = True, project_name: str | None = None) -> None:
        self.name = type(self).__name__ if name is None else name
        self.track = track


class ConversationThreadMetric(BaseMetric):
    pass


def _thread(turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    messages = []
    for turn in turns:
        if "role" in turn:
            messages.append(turn)
            continue
        for role, key in (("user", "input"), ("assistant", "output")):
            if turn.get(key) is not None:
                messages.append({"role": role, "content": turn[key]})
    return messages


_FILLERS: Fillers = {
    **SHARED,
    "context": CONTEXT,
    "conversation": Single(convert=_thread, parse=as_records),
    # A scoring function's arguments. A row holds both.
    "dataset_item": Assembled((INPUT, COLUMNS), columns_of, takes_any=True),
    "task_outputs": Assembled((OUTPUT, COLUMNS), columns_of, takes_any=True),
}


def _one(result: Any) -> object:
    if not code.has_base(result, "ScoreResult", "opik"):
        return result
    return native(
        result.value,
        name=result.name,
        label=result.category_name,
        explanation=result.reason,
        metadata=result.metadata,
        error=(result.reason or "scoring failed") if result.scoring_failed else None,
    )


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    function, params = callable_of(entry, params, "score", "ascore")
    return bind_vendor(function, params, _FILLERS, one_or_several(_one), ("input", "output", ALL_COLUMNS))


_METRICS = "opik.evaluation.metrics"
_THREADS = {"ConversationThreadMetric": ConversationThreadMetric}

OPIK = CallingConvention(
    "opik",
    _bind,
    owns=lambda entry: code.has_base(entry, "BaseMetric", "opik"),
    fits=lambda function: "task_outputs" in code.named_parameters(function),
    choose=min,
    results={("opik", "ScoreResult"): one_or_several(_one)},
    modules={
        "opik": {"track": tracing_decorator},
        _METRICS: {"BaseMetric": BaseMetric, "ScoreResult": ScoreResult, **_THREADS},
        f"{_METRICS}.base_metric": {"BaseMetric": BaseMetric},
        f"{_METRICS}.score_result": {"ScoreResult": ScoreResult},
        f"{_METRICS}.conversation": _THREADS,
        f"{_METRICS}.conversation.conversation_thread_metric": _THREADS,
        f"{_METRICS}.conversation.types": {"Conversation": list[dict[str, str]]},
    },
    sdks=("opik",),
)
