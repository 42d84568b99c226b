"""LangSmith's OpenTelemetry export: a run's inputs and outputs, in `gen_ai.prompt` and `.completion`."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

_KIND = "langsmith.span.kind"
_SAME_KINDS = ("llm", "chain", "tool", "retriever", "embedding", "prompt")


def _own(span: SpanView, key: str, *wrappers: str) -> Value:
    """A run's inputs and outputs are always objects, so any other value is given a key."""
    if _KIND not in span.raw:
        return None
    value = span.parsed(key)
    is_wrapped = type(value) is dict and len(value) == 1 and next(iter(value)) in wrappers
    return next(iter(value.values())) if is_wrapped else span.attribute(key)


def _own_input(span: SpanView) -> Value:
    if (kind := span.attribute(_KIND)) == "tool":  # Its arguments keep their names.
        return _own(span, "gen_ai.prompt")
    return _own(span, "gen_ai.prompt", "query" if kind == "retriever" else "input")


LANGSMITH = Convention(
    capture_advice={_KIND: "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS in the application"},
    kinds={_KIND: {"parser": "CHAIN", **{kind: kind.upper() for kind in _SAME_KINDS}}},
    # `langsmith.trace.session_id` is the project's.
    session_id=tuple(f"langsmith.metadata.{key}_id" for key in ("thread", "session", "conversation")),
    request=lambda span: span.parsed("gen_ai.prompt"),
    documents=lambda span: _own(span, "gen_ai.completion", "output", "documents"),
    own_input=_own_input,
    own_output=lambda span: _own(span, "gen_ai.completion", "output"),
)
