"""Mastra: GenAI's attributes on model calls and tools, and `mastra.TYPE.input` and `.output` on the rest."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.messages import pick
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

_TYPE = "mastra.span.type"
_GENERATIONS = ("agent_run", "model_generation", "model_step")


def _key(span: SpanView, side: str) -> str:
    return f"mastra.{span.attribute(_TYPE)}.{side}"


def _own_output(span: SpanView) -> Value:
    """A generation's result has the reply as its `text`. If a processor stopped it, the user got none."""
    if _TYPE not in span.raw:
        return None
    result = span.parsed(key := _key(span, "output"))
    if span.attribute(_TYPE) not in _GENERATIONS or type(result) is not dict:
        return span.attribute(key)
    if pick(result, "tripwire"):
        return [{"role": "assistant", "parts": [None]}]
    calls = result.get("toolCalls") if span.attribute(_TYPE) == "model_step" else None
    return [{"role": "assistant", "content": result.get("text") or "", "tool_calls": calls}]


MASTRA = Convention(
    capture_advice={_TYPE: "Mastra may keep it on the agent's span alone, which `scope: trace` reads"},
    own_input=lambda span: span.attribute(_key(span, "input")) if _TYPE in span.raw else None,
    own_output=_own_output,
)
