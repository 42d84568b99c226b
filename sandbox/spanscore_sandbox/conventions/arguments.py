"""The arguments that several platforms share, and where a span or a dataset's row holds them."""

import json
from collections.abc import Collection
from dataclasses import replace
from operator import itemgetter
from typing import Any

from spanscore_sandbox.conventions.binding import Assembled, Single
from spanscore_sandbox.conventions.cells import REFERENCES, as_records, list_if_written, parsed
from spanscore_sandbox.conventions.convention import Arguments, VariableSpec
from spanscore_sandbox.refusals import refuse


def reference_paths(first: str = "reference") -> tuple[str, ...]:
    """Each platform has its own word for the right answer, and a dataset may use any of them."""
    return tuple(f"attributes.{name}" for name in dict.fromkeys((first, *REFERENCES)))


def context_paths(first: str) -> tuple[str, ...]:
    return f"attributes.{first}", "documents[*].content"


INPUT = VariableSpec("input")
OUTPUT = VariableSpec("output", required=True)
METADATA = VariableSpec("metadata")
REFERENCE = VariableSpec("reference", paths=reference_paths())
TOOL_CALLS = VariableSpec("tool_calls", parse=as_records)
COLUMNS = VariableSpec("attributes")
"""All of a span's attributes, or of a row's columns."""

OUTPUT_BY_ANY_NAME = Assembled((OUTPUT,), itemgetter("output"))
SHARED = {
    "metadata": Single(convert=parsed, absent=dict),
    **{name: Single(reference_paths(name)) for name in REFERENCES},
}
CONTEXT = Single(context_paths("context"), parse=list_if_written)


def output_for(words: Collection[str], reads_text: str, reads_tools: str) -> VariableSpec:
    """A reply that only calls tools has no output, which a check of those calls does not need."""
    return replace(OUTPUT, required=reads_text in words or reads_tools not in words)


def has_reply(arguments: Arguments) -> bool:
    return "output" in arguments or bool(arguments.get("tool_calls"))


def columns_of(arguments: Arguments) -> Arguments:
    """The columns, and over them the variables that the task maps."""
    variables = {name: value for name, value in arguments.items() if name != "attributes"}
    return {**parsed(arguments.get("attributes", {})), **variables}


def tool_call(call: Any) -> Arguments:
    """Its `id`, `name` and `arguments`, from our own form, OpenAI's, Anthropic's, LangChain's or Orq's."""
    call = {"name": call} if isinstance(call, str) else call
    function = call.get("function") or call
    keys = ("arguments", "input", "args", "tool_arguments", "input_parameters")
    return {
        "id": call.get("id") or call.get("tool_id") or "",
        "name": function.get("name") or function["tool_name"],
        "arguments": next((function[key] for key in keys if key in function), None),
    }


def openai_tool_call(call: Any) -> Arguments:
    fields = tool_call(call)
    text = fields["arguments"] if isinstance(fields["arguments"], str) else json.dumps(fields["arguments"])
    return {"id": fields["id"], "type": "function", "function": {"name": fields["name"], "arguments": text}}


class PlatformObject(dict[str, Any]):
    """A dict on the platform, and an object in its SDK. What only the platform has is refused by name."""

    def __init__(self, fields: Arguments, lacking: Collection[str] = ()) -> None:
        super().__init__(fields)
        self._lacking = lacking

    def __missing__(self, key: str) -> Any:
        self._refuse_if_lacking(key)
        raise KeyError(key)

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self._refuse_if_lacking(key)
        return super().get(key, default)

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        if not name.startswith("_"):
            self._refuse_if_lacking(name)
        raise AttributeError(f"there is no `{name}` here, only {', '.join(self)}")

    def _refuse_if_lacking(self, key: str) -> None:
        if key in self._lacking:
            refuse(f"its platform would pass `{key}`, which this span or row does not have")
