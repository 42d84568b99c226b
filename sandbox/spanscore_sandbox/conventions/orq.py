"""Orq: the last function in the file takes `log`."""

from typing import Any

from spanscore_sandbox.conventions import code
from spanscore_sandbox.conventions.arguments import DOCUMENT_TEXTS, INPUT, OUTPUT, REFERENCE
from spanscore_sandbox.conventions.binding import Assembled, bind_whole
from spanscore_sandbox.conventions.convention import Arguments, CallingConvention, VariableSpec

_MEMBERS = (
    INPUT,
    OUTPUT,
    REFERENCE,
    VariableSpec("messages"),
    VariableSpec("retrievals", paths=("attributes.retrievals", DOCUMENT_TEXTS)),
)


class _OrqLog(dict[str, Any]):
    """Absent text is None and never empty, while `get` still gives the caller's own default."""

    def __missing__(self, key: str) -> None:
        if key not in ("input", "reference"):
            raise KeyError(key)


def _log(arguments: Arguments) -> _OrqLog:
    return _OrqLog({"messages": [], "retrievals": []} | arguments)


ORQ = CallingConvention(
    "orq",
    lambda entry, params: bind_whole(entry, params, Assembled(_MEMBERS, _log), None),
    fits=lambda function: code.required_names(function) == ["log"],
    choose=lambda names: names[-1],
    sdks=("orq-ai-sdk",),
)
