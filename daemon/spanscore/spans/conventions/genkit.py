"""Genkit: each action's input and output as JSON, text included."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.envelopes import recorded_prompt, recorded_reply
from spanscore.spans.messages import pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

_INPUT, _OUTPUT = "genkit:input", "genkit:output"
_ACTIONS = {
    **dict.fromkeys(("model", "background-model"), "LLM"),
    **dict.fromkeys(("tool", "tool.v2"), "TOOL"),
    **{kind.lower(): kind for kind in ("RETRIEVER", "RERANKER", "EVALUATOR", "AGENT", "PROMPT")},
    "embedder": "EMBEDDING",
}


def _action(span: SpanView) -> str:
    return _ACTIONS.get(str(span.attribute("genkit:metadata:subtype")), "CHAIN")


def _request(span: SpanView) -> Value:
    request = span.parsed(_INPUT)
    return {"model": span.attribute("genkit:name")} | request if type(request) is dict else None


def _own_input(span: SpanView) -> Value:
    if _INPUT not in span.raw:
        return None
    query = pick(span.parsed(_INPUT), "query") if _action(span) in ("RETRIEVER", "RERANKER") else None
    return read_message(query).text if query else span.unquoted(_INPUT)


GENKIT = Convention(
    capture_advice={"genkit:": "check that the exporter keeps genkit:input and genkit:output"},
    input_keys=(_INPUT,),
    output_keys=(_OUTPUT,),
    kinds={
        "genkit:type": {
            **dict.fromkeys(("action", "flow", "flowstep", "util", "helper", "dotprompt"), "CHAIN"),
            "prompttemplate": "PROMPT",
        }
    },
    doubted_kinds={"CHAIN": _action},
    session_id=("genkit:sessionId",),
    tool_name=("genkit:name",),
    prompt=lambda span: recorded_prompt(span.unquoted(_INPUT)),
    reply=lambda span: recorded_reply(span.unquoted(_OUTPUT)),
    request=_request,
    documents=lambda span: span.parsed(_OUTPUT),
    own_input=_own_input,
    own_output=lambda span: span.unquoted(_OUTPUT),
)
