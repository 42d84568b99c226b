"""MLflow Tracing: a function's arguments and result. It writes every attribute as JSON, text included."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.envelopes import recorded_prompt, recorded_reply
from spanscore.spans.subject import Value
from spanscore.spans.view import SpanView

_INPUT, _OUTPUT = "mlflow.spanInputs", "mlflow.spanOutputs"
_SAME_KINDS = (
    "LLM",
    "CHAIN",
    "AGENT",
    "TOOL",
    "RETRIEVER",
    "EMBEDDING",
    "RERANKER",
    "GUARDRAIL",
    "EVALUATOR",
)
_CHAINS = ("PARSER", "MEMORY", "WORKFLOW", "TASK")


def _own_input(span: SpanView) -> Value:
    if (arguments := span.parsed(_INPUT)) is None:
        return None
    is_named = type(arguments) is dict and len(arguments) == 1 and type(next(iter(arguments.values()))) is str
    return {"args": [], "kwargs": arguments} if is_named else span.unquoted(_INPUT)


def _own_output(span: SpanView) -> Value:
    """On an agent of OpenAI's SDK it only names the type of the answer."""
    output = span.unquoted(_OUTPUT)
    return None if "output_type" in span.raw and str(output).startswith('{"output_type":') else output


MLFLOW = Convention(
    capture_advice={
        "mlflow.spanType": "call set_inputs and set_outputs on the span, and check MLflow's span_processors"
    },
    input_keys=(_INPUT,),
    output_keys=(_OUTPUT,),
    kinds={
        "mlflow.spanType": {
            "chat_model": "LLM",
            **{kind.lower(): kind for kind in _SAME_KINDS},
            **{kind.lower(): "CHAIN" for kind in _CHAINS},
        }
    },
    response_model=("mlflow.llm.model",),
    prompt=lambda span: recorded_prompt(span.unquoted(_INPUT)),
    reply=lambda span: recorded_reply(span.unquoted(_OUTPUT)),
    request=lambda span: span.parsed(_INPUT),
    usage=lambda span: span.parsed("mlflow.chat.tokenUsage"),
    tools=lambda span: span.parsed("mlflow.chat.tools"),
    documents=lambda span: span.parsed(_OUTPUT),
    own_input=_own_input,
    own_output=_own_output,
)
