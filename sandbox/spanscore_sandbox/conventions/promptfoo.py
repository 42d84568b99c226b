"""promptfoo: `get_assert(output, context)`."""

from functools import partial
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import (
    COLUMNS,
    INPUT,
    METADATA,
    OUTPUT,
    OUTPUT_BY_ANY_NAME,
    PlatformObject,
    columns_of,
)
from spanscore_sandbox.conventions.binding import Assembled, bind_vendor
from spanscore_sandbox.conventions.cells import parsed
from spanscore_sandbox.conventions.convention import Arguments, BoundEvaluator, CallingConvention, CannotBind
from spanscore_sandbox.conventions.returns import field_of, native, several

_ENTRY = "get_assert"
_LACKING = ("logProbs", "provider", "trace")


def _context(config: Arguments, arguments: Arguments) -> PlatformObject:
    variables = columns_of(arguments)
    variables |= parsed(variables.pop("vars", {}))  # A test case as promptfoo writes it.
    metadata = parsed(arguments.get("metadata", {}))
    response = {"output": arguments["output"], "metadata": metadata}
    fields = {
        "prompt": variables.get("prompt", arguments.get("input")),
        "vars": variables,
        "test": PlatformObject({"vars": variables, "metadata": metadata}, ["assert"]),
        "config": config,
        "metadata": metadata,
        "providerResponse": PlatformObject(response, ["tokenUsage", "cost", "raw"]),
    }
    return PlatformObject(fields, _LACKING)


def _translate(result: Any) -> object:
    result = parsed(result)
    passed = field_of(result, "pass", field_of(result, "pass_"))
    if passed is None:
        return result
    score = field_of(result, "score")
    overall = native(
        float(bool(passed)) if score is None else score,
        label="pass" if passed else "fail",
        explanation=field_of(result, "reason"),
    )
    named = field_of(result, "namedScores") or field_of(result, "named_scores") or {}
    return several([overall, *(native(value, name=name) for name, value in named.items())])


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    """The params that it has no parameter for are the assertion's `config`."""
    if not (names := list(code.named_parameters(entry))):
        raise CannotBind(f"{code.name_of(entry)} takes no argument, so it has nothing to score")
    own = {name: value for name, value in params.items() if name in names}
    context = Assembled((INPUT, OUTPUT, METADATA, COLUMNS), partial(_context, params), takes_any=True)
    return bind_vendor(entry, own, dict(zip(names, (OUTPUT_BY_ANY_NAME, context), strict=False)), _translate)


def _fits(function: Any) -> bool:
    takes_context = list(code.named_parameters(function)) == ["output", "context"]
    reads_it_as_a_dict = bool({"vars", "config", "providerResponse"} & code.texts(function))
    return code.name_of(function) == _ENTRY or (takes_context and reads_it_as_a_dict)


PROMPTFOO = CallingConvention("promptfoo", _bind, fits=_fits, entry_name=_ENTRY, revision=1)
