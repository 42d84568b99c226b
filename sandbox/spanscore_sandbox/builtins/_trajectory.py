"""The steps that an agent took, read from a trace's spans."""

from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from ._values import from_json

Span: TypeAlias = dict[str, Any]


class ToolCall(NamedTuple):
    name: str
    arguments: Any


def tool_calls_in(spans: list[Span]) -> list[ToolCall]:
    """The tools that ran or, where the library records no TOOL spans, the calls that the model asked for."""
    asked = [call for span in llm_calls_in(spans) for call in span.get("tool_calls") or ()]
    if tools := _innermost(spans, "TOOL", "tool_name"):
        # Langfuse and MLflow record a tool that searches as a retriever.
        searches = {call.get("name") for call in asked} - {span.get("tool_name") for span in tools}
        own = set(map(id, tools))
        ran = [
            span
            for span in spans
            if id(span) in own or (span.get("span_kind") == "RETRIEVER" and span.get("name") in searches)
        ]
        return [ToolCall(span.get("tool_name") or span["name"], _parsed(span.get("input"))) for span in ran]
    return [ToolCall(call.get("name"), call.get("arguments")) for call in asked]


def llm_calls_in(spans: list[Span]) -> list[Span]:
    return _innermost(spans, "LLM", "span_kind")


def _innermost(spans: list[Span], kind: str, identity: str) -> list[Span]:
    """A framework and an SDK may each record the same call, one span directly inside the other."""
    steps = [span for span in spans if span.get("span_kind") == kind]
    wrapped = {(span["parent_id"], span.get(identity)) for span in steps if span.get("parent_id")}
    return [span for span in steps if (span.get("span_id"), span.get(identity)) not in wrapped]


def _parsed(arguments: Any) -> Any:
    with suppress(ValueError):
        return from_json(arguments)
    return arguments
