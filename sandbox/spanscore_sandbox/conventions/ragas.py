"""Ragas: a metric that scores one turn. It has no stand-ins, so the SDK is declared."""

from importlib import import_module
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import SHARED, context_paths
from spanscore_sandbox.conventions.binding import Single, bind_vendor, with_parameters
from spanscore_sandbox.conventions.convention import Arguments, BoundEvaluator, CallingConvention, CannotBind
from spanscore_sandbox.conventions.params import instance_of
from spanscore_sandbox.conventions.returns import field_of, native

_FILLERS = SHARED | {
    "user_input": Single(("attributes.user_input", "attributes.question", "input")),
    "response": Single(("attributes.response", "output", "attributes.answer")),
    "retrieved_contexts": Single(("attributes.contexts", *context_paths("retrieved_contexts"))),
}


def _translate(result: Any) -> object:
    return native(field_of(result, "value", result), explanation=field_of(result, "reason"))


def _taking_a_sample(metric: Any) -> Any:
    sample = import_module("ragas.dataset_schema").SingleTurnSample
    needed, taken = (
        metric.get_required_columns(optional).get("SINGLE_TURN", ()) for optional in (False, True)
    )
    fields = {name: (name in needed, sample.model_fields[name].annotation) for name in sorted(taken)}
    return with_parameters(lambda **given: metric.single_turn_ascore(sample(**given)), fields)


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    metric = instance_of(entry, params)
    if hasattr(metric, "single_turn_ascore"):
        return bind_vendor(_taking_a_sample(metric), {}, _FILLERS, _translate)
    # A decorator's metric keeps the function, whose parameters its `ascore` does not show.
    function = getattr(metric, "_func", None) or getattr(metric, "ascore", None)
    if not (function and code.named_parameters(function)):
        raise CannotBind(
            f"{code.name_of(entry)} does not say which fields of one turn it takes; "
            "call it from a function of your own, such as `def evaluate(input, output)`"
        )
    return bind_vendor(function, {}, _FILLERS, _translate)


RAGAS = CallingConvention(
    "ragas",
    _bind,
    owns=lambda entry: any(code.has_base(entry, base, "ragas") for base in ("Metric", "SimpleBaseMetric")),
    results={("ragas", "MetricResult"): _translate},
)
