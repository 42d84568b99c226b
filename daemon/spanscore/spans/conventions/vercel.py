"""The Vercel AI SDK's own `ai.*` attributes, up to version 6."""

from spanscore.spans.conventions.convention import Convention
from spanscore.spans.envelopes import Prompt, Reply, read_prompt
from spanscore.spans.messages import read_message
from spanscore.spans.subject import Value
from spanscore.spans.values import unquote
from spanscore.spans.view import SpanView

_ANSWERS = ("ai.response.text", "ai.response.object", "ai.result.text", "ai.result.object")
_INNER_CALLS = {
    "ai.generateText": ("AGENT", "doGenerate", "LLM"),
    "ai.generateObject": ("AGENT", "doGenerate", "LLM"),
    "ai.streamText": ("AGENT", "doStream", "LLM"),
    "ai.streamObject": ("AGENT", "doStream", "LLM"),
    "ai.embed": ("CHAIN", "doEmbed", "EMBEDDING"),
    "ai.embedMany": ("CHAIN", "doEmbed", "EMBEDDING"),
    "ai.rerank": ("CHAIN", "doRerank", "RERANKER"),
}
_KINDS = {
    "ai.toolCall": "TOOL",
    **{outer: kind for outer, (kind, _, _) in _INNER_CALLS.items()},
    **{f"{outer}.{inner}": kind for outer, (_, inner, kind) in _INNER_CALLS.items()},
}


def _prompt(span: SpanView) -> Prompt | None:
    messages = span.parsed("ai.prompt.messages")
    return Prompt(messages) if type(messages) is list else None


def _reply(span: SpanView) -> Reply | None:
    text, calls = span.first(_ANSWERS), span.parsed("ai.response.toolCalls")
    if text is None and calls is None:
        return None
    return Reply(read_message({"role": "assistant", "content": text, "tool_calls": calls}))


def _own_input(span: SpanView) -> Value:
    if prompt := read_prompt(request if type(request := span.parsed("ai.prompt")) is dict else None):
        return [{"role": "user", "content": raw} if type(raw) is str else raw for raw in prompt.messages]
    return span.first(("ai.toolCall.args", "ai.toolCall.input"))


def _own_output(span: SpanView) -> Value:
    result = unquote(span.first(("ai.toolCall.result", "ai.toolCall.output")))
    return span.first(_ANSWERS) if result is None else result


VERCEL = Convention(
    capture_advice=dict.fromkeys(
        ("ai.operationId", "ai.settings."),
        "set recordInputs and recordOutputs in the AI SDK's telemetry options",
    ),
    input_keys=("ai.prompt",),
    output_keys=("ai.response.toolCalls",),
    kinds={"ai.operationId": _KINDS},
    llm_keys=("ai.prompt.messages",),
    session_id=(
        "ai.telemetry.metadata.sessionId",
        "ai.telemetry.metadata.session_id",
        "ai.settings.context.sessionId",
    ),
    response_model=("ai.response.model",),
    request_model=("ai.model.id",),
    input_tokens=("ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"),
    output_tokens=("ai.usage.outputTokens", "ai.usage.completionTokens"),
    finish_reason=("ai.response.finishReason", "ai.finishReason"),
    tool_name=("ai.toolCall.name",),
    prompt=_prompt,
    reply=_reply,
    tools=lambda span: span.parsed("ai.prompt.tools"),
    own_input=_own_input,
    own_output=_own_output,
)
