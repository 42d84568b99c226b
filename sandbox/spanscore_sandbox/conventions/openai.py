"""OpenAI's Python grader: `grade(sample, item)`."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import (
    COLUMNS,
    INPUT,
    TOOL_CALLS,
    PlatformObject,
    columns_of,
    has_reply,
    openai_tool_call,
    output_for,
)
from spanscore_sandbox.conventions.binding import Assembled, bind_vendor
from spanscore_sandbox.conventions.cells import parsed
from spanscore_sandbox.conventions.convention import (
    Arguments,
    BoundEvaluator,
    CallingConvention,
    CannotBind,
)
from spanscore_sandbox.conventions.params import callable_of
from spanscore_sandbox.conventions.returns import native

_OUTPUT_PATHS = ("attributes.sample.output_text", "attributes.output_text", "output")
_TOOL_PATHS = ("attributes.sample.output_tools", "attributes.output_tools", "tool_calls")


def _sample(arguments: Arguments) -> PlatformObject:
    output = arguments.get("output", "")
    text = output if isinstance(output, str) else json.dumps(output)
    tools = list(map(openai_tool_call, arguments.get("tool_calls", ())))
    message = {"role": "assistant", "content": text, "tool_calls": tools or None}
    choice = PlatformObject({"index": 0, "message": message}, ["finish_reason", "logprobs"])
    fields = {"output_text": text, "output_json": None, "output_tools": tools, "choices": [choice]}
    with suppress(ValueError, RecursionError):
        fields["output_json"] = json.loads(text)
    return PlatformObject(fields, ["output_audio"])


def _item(arguments: Arguments) -> Arguments:
    """A dataset made for the platform has an `item` in each row. Any other has the row as its item."""
    columns = columns_of(arguments)
    return columns | item if isinstance(item := parsed(columns.get("item")), dict) else columns


def _translate(result: Any) -> object:
    if isinstance(result, dict) and "result" in result and "score" not in result:  # Azure's.
        return native(result["result"], explanation=result.get("reason"))
    return result


def _bind(entry: Any, params: Arguments) -> BoundEvaluator:
    function, params = callable_of(entry, params, "__call__")
    if len(names := list(code.named_parameters(function))) < 2:
        raise CannotBind(f"{code.name_of(entry)} must take `sample` and `item`")
    output = output_for(code.vocabulary(function), "output_text", "output_tools")
    members = replace(output, paths=_OUTPUT_PATHS), replace(TOOL_CALLS, paths=_TOOL_PATHS)
    sample = Assembled(members, _sample, applies=has_reply)
    fillers = {
        # Azure's graders find everything in `item`.
        names[0]: sample if code.reads(function, names[0]) else Assembled((), lambda _: {}),
        names[1]: Assembled((INPUT, COLUMNS), _item, takes_any=True),
    }
    return bind_vendor(function, params, fillers, _translate)


OPENAI = CallingConvention(
    "openai",
    _bind,
    fits=lambda function: list(code.named_parameters(function))[:2] == ["sample", "item"],
    entry_name="grade",
    revision=1,
)
