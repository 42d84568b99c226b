"""The request and the reply of each provider's API. Pure."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from spanscore.config.judges import Provider
from spanscore.judges.attempt import Tokens
from spanscore.judges.question import JudgePrompt, Question
from spanscore.spans.values import parse_json

_TOOL = "record_verdict"
_TOOL_PURPOSE = "Records your explanation and verdict."
_STOPS = {
    "length": "the reply was cut off; raise max_output_tokens",
    "max_tokens": "the reply was cut off; raise max_output_tokens",
    "model_context_window_exceeded": "the prompt and the reply do not fit the model's context",
    "content_filter": "the provider's content filter stopped the reply",
    "refusal": "the model refused",
}


class JudgeReply(Struct, frozen=True):
    answer: object
    problem: str | None
    tokens: Tokens
    model: str | None = None


@dataclass(frozen=True)
class Dialect:
    path: str
    request: Callable[[Provider, Question, JudgePrompt], dict[str, Any]]
    reply: Callable[[bytes], JudgeReply]
    """Raises msgspec.DecodeError for what is no reply at all."""


def _openai_request(provider: Provider, question: Question, prompt: JudgePrompt) -> dict[str, Any]:
    messages = [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}]
    host = urlsplit(provider.base_url or "").hostname or "api.openai.com"
    # OpenAI's newer models refuse the old name, and many other servers ignore the new one.
    is_openai = provider.api == "azure" or host.endswith((".openai.com", ".azure.com"))
    limit = provider.max_tokens_field or ("max_completion_tokens" if is_openai else "max_tokens")
    request = question.options | {
        "model": question.model,
        "messages": messages,
        limit: question.max_output_tokens,
    }
    if provider.constrain_with == "tool":
        function = {"name": _TOOL, "description": _TOOL_PURPOSE, "parameters": question.schema()}
        choice = {"type": "function", "function": {"name": _TOOL}}
        return request | {"tools": [{"type": "function", "function": function}], "tool_choice": choice}
    schema = {"name": _TOOL, "strict": True, "schema": question.schema()}
    return request | {"response_format": {"type": "json_schema", "json_schema": schema}}


class _Function(Struct):
    arguments: Any = None


class _ToolCall(Struct):
    function: _Function


class _Message(Struct):
    content: Any = None
    refusal: str | None = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct):
    message: _Message = msgspec.field(default_factory=_Message)
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None

    def tokens(self) -> Tokens:
        cached = (self.cache_creation_input_tokens or 0) + (self.cache_read_input_tokens or 0)
        taken = self.prompt_tokens or (self.input_tokens or 0) + cached
        # Some gateways count reasoning only in the total.
        given = max(self.completion_tokens or self.output_tokens or 0, (self.total_tokens or 0) - taken)
        return (taken, given) if 0 < taken < 2**32 and 0 <= given < 2**32 else None


class _Completion(Struct):
    choices: list[_Choice]
    usage: _Usage | None = None
    model: str | None = None


def _openai_reply(body: bytes) -> JudgeReply:
    completion = msgspec.json.decode(body, type=_Completion)
    choice = completion.choices[0] if completion.choices else _Choice()
    message = choice.message
    answer = message.tool_calls[0].function.arguments if message.tool_calls else message.content
    return JudgeReply(
        parse_json(answer) if isinstance(answer, str) else answer,
        _STOPS.get("refusal" if message.refusal else choice.finish_reason or ""),
        completion.usage.tokens() if completion.usage else None,
        completion.model,
    )


def _anthropic_request(provider: Provider, question: Question, prompt: JudgePrompt) -> dict[str, Any]:
    request = question.options | {
        "model": question.model,
        "max_tokens": question.max_output_tokens,
        "system": prompt.system,
        "messages": [{"role": "user", "content": prompt.user}],
    }
    if provider.constrain_with == "tool":
        tool = {"name": _TOOL, "description": _TOOL_PURPOSE, "input_schema": question.schema()}
        return request | {"tools": [tool], "tool_choice": {"type": "tool", "name": _TOOL}}
    shape = {"format": {"type": "json_schema", "schema": question.schema()}}
    return request | {"output_config": question.options.get("output_config", {}) | shape}


class _Block(Struct):
    type: str
    input: Any = None
    text: str = ""


class _AnthropicMessage(Struct):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _Usage | None = None
    model: str | None = None


def _anthropic_reply(body: bytes) -> JudgeReply:
    message = msgspec.json.decode(body, type=_AnthropicMessage)
    called = [block.input for block in message.content if block.type == "tool_use"]
    return JudgeReply(
        called[0] if called else parse_json("".join(block.text for block in message.content)),
        _STOPS.get(message.stop_reason or ""),
        message.usage.tokens() if message.usage else None,
        message.model,
    )


_OPENAI = Dialect("/chat/completions", _openai_request, _openai_reply)
DIALECTS = {
    "openai": _OPENAI,
    "azure": _OPENAI,
    "anthropic": Dialect("/v1/messages", _anthropic_request, _anthropic_reply),
}
