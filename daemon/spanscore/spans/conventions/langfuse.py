"""Langfuse's SDKs: whatever went in and came out, as JSON or as bare text."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.envelopes import recorded_prompt, recorded_reply

_INPUT, _OUTPUT = "langfuse.observation.input", "langfuse.observation.output"
_SAME_KINDS = ("agent", "tool", "chain", "retriever", "evaluator", "embedding", "guardrail")

LANGFUSE = Convention(
    capture_advice={
        "langfuse.observation.": (
            "set LANGFUSE_OBSERVE_DECORATOR_IO_CAPTURE_ENABLED=true in the application, and check "
            "capture_input, capture_output and the client's mask"
        )
    },
    input_keys=(_INPUT,),
    output_keys=(_OUTPUT,),
    kinds={
        "langfuse.observation.type": {
            "generation": "LLM",
            "span": "CHAIN",
            "event": "CHAIN",
            **{kind: kind.upper() for kind in _SAME_KINDS},
        }
    },
    session_id=("langfuse.session.id",),
    response_model=("langfuse.observation.model.name",),
    finish_reason=("langfuse.observation.metadata.finish_reason",),
    prompt=lambda span: recorded_prompt(span.attribute(_INPUT)),
    reply=lambda span: recorded_reply(span.attribute(_OUTPUT)),
    request=lambda span: span.parsed(_INPUT),
    usage=lambda span: span.parsed("langfuse.observation.usage_details"),
    documents=lambda span: span.parsed(_OUTPUT),
    own_input=lambda span: span.first((_INPUT, "langfuse.trace.input")),
    own_output=lambda span: span.first((_OUTPUT, "langfuse.trace.output")),
)
