"""Orq: the last function in the file takes `log`."""

from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import (
    INPUT,
    REFERENCE,
    TOOL_CALLS,
    PlatformObject,
    context_paths,
    has_reply,
    output_for,
    tool_call,
)
from spanscore_sandbox.conventions.binding import Assembled, bind_whole
from spanscore_sandbox.conventions.cells import as_list, as_records, parsed
from spanscore_sandbox.conventions.convention import Arguments, CallingConvention, VariableSpec

_MESSAGES = VariableSpec("messages", parse=as_records)
_RETRIEVALS = VariableSpec("retrievals", paths=context_paths("retrievals"), parse=as_list)


class _OrqLog(dict[str, Any]):
    """Absent text is None and never empty, while `get` still gives the caller's own default."""

    def __missing__(self, key: str) -> None:
        if key not in ("input", "reference", "expected_output"):
            raise KeyError(key)


def _log(arguments: Arguments) -> _OrqLog:
    log = _OrqLog({"retrievals": []} | arguments)
    log["messages"] = _before_reply(arguments)
    log["tool_calls"] = list(map(_tool_call, arguments.get("tool_calls", ())))
    if "reference" in log:
        log["expected_output"] = log["reference"]
    return log


def _before_reply(arguments: Arguments) -> list[Any]:
    """A span's messages end with the graded reply. A dataset's may end with an earlier one, which stays."""
    match messages := list(arguments.get("messages", ())):
        case [*history, {"role": "assistant"} as last]:
            asked = [message.get("content") for message in history if message.get("role") == "user"][-1:]
            if (
                last.get("tool_calls")
                or str(arguments.get("output")) in str(last.get("content"))
                or asked == [arguments.get("input")]
            ):
                return history
    return messages


def _tool_call(call: Any) -> Any:
    if isinstance(call, dict) and "tool_name" in call:
        return call
    fields = tool_call(call)
    known = {"tool_name": fields["name"], "tool_arguments": parsed(fields["arguments"]) or {}}
    return PlatformObject(known | {"tool_id": fields["id"], "tool_type": "function"}, lacking=["response"])


def _whole(words: set[str]) -> Assembled:
    output = output_for(words, "output", "tool_calls")
    return Assembled((INPUT, output, REFERENCE, _MESSAGES, _RETRIEVALS, TOOL_CALLS), _log, applies=has_reply)


ORQ = CallingConvention(
    "orq",
    lambda entry, params: bind_whole(entry, params, _whole, None),
    fits=lambda function: code.required_names(function) == ["log"],
    choose=lambda names: names[-1],
    sdks=("orq-ai-sdk",),
    revision=1,
)
