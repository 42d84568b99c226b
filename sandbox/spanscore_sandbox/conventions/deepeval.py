"""DeepEval: a metric, shipped or derived from BaseMetric. It has no stand-ins, so the SDK is declared."""

from importlib import import_module
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import SHARED, context_paths, tool_call
from spanscore_sandbox.conventions.binding import Single, bind_vendor, with_parameters
from spanscore_sandbox.conventions.cells import parsed
from spanscore_sandbox.conventions.convention import Arguments, BoundEvaluator, CallingConvention
from spanscore_sandbox.conventions.params import instance_of
from spanscore_sandbox.conventions.returns import field_of, native

_FIELDS = {
    "input": str,
    "actual_output": str,
    "expected_output": str,
    "context": list[str],
    "retrieval_context": list[str],
    "tools_called": list[Any],
    "expected_tools": list[Any],
    "metadata": Any,
}


def _tools(calls: list[Any]) -> list[Any]:
    kind = import_module("deepeval.test_case").ToolCall
    return [
        kind(name=call["name"], input_parameters=parsed(call["arguments"]), output=field_of(given, "output"))
        for given, call in zip(calls, map(tool_call, calls), strict=True)
    ]


_FILLERS = SHARED | {
    "actual_output": Single(("attributes.actual_output", "output")),
    "retrieval_context": Single(context_paths("retrieval_context")),
    "tools_called": Single(("attributes.tools_called", "tool_calls"), _tools),
    "expected_tools": Single(convert=_tools),
}


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    metric = instance_of(entry, params)
    test_case = import_module("deepeval.test_case").LLMTestCase
    lists = (getattr(metric, name, None) for name in ("_required_params", "evaluation_params"))
    declared = {each.value for listed in lists if isinstance(listed, list) for each in listed}
    needed = declared or code.vocabulary(metric.measure) - {"metadata"}

    def measure(**fields: Any) -> object:
        metric.error = metric.reason = metric.score = None  # They would be left from the last call.
        returned = metric.measure(test_case(**{"input": ""} | fields))
        passed = metric.is_successful()
        return native(
            returned if metric.score is None else metric.score,
            label=None if passed is None else "pass" if passed else "fail",
            explanation=metric.reason,
            error=metric.error,
        )

    fields = {name: (name in needed, kind) for name, kind in _FIELDS.items()}
    return bind_vendor(with_parameters(measure, fields), {}, _FILLERS, None)


DEEPEVAL = CallingConvention(
    "deepeval", _bind, owns=lambda entry: code.has_base(entry, "BaseMetric", "deepeval")
)
