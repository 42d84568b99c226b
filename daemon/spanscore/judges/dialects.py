"""The address, the request and the reply of each provider's API. Pure."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct
from yarl import URL

from spanscore.config.judges import Provider
from spanscore.judges.failures import Tokens
from spanscore.judges.question import JudgePrompt, Question

_TOOL = "record_verdict"
_TOOL_PURPOSE = "Records your explanation and verdict."
CUT_OFF = "the reply was cut off; raise max_output_tokens"
_STOPS = {
    "length": CUT_OFF,
    "max_tokens": CUT_OFF,
    "model_length": "the prompt and the reply do not fit the model's context",
    "model_context_window_exceeded": "the prompt and the reply do not fit the model's context",
    "content_filter": "the provider's content filter stopped the reply",
    "refusal": "the model refused",
    "schema_enforcement_failed": "the model did not keep to the reply's schema (schema_enforcement_failed)",
    "pause_turn": "the model paused before its verdict",
}
_BROKEN_OFF = ("error", "abort", "insufficient_system_resource")


class JudgeReply(Struct, frozen=True):
    answer: object
    """The model's text, or the arguments of its tool call."""
    problem: str | None
    tokens: Tokens
    model: str | None
    has_thought: bool
    """Some of the output tokens went to reasoning."""


@dataclass(frozen=True)
class Dialect:
    url: Callable[[URL, Provider, str], URL]
    """Makes the request's URL from the base URL and the model."""
    request: Callable[[Provider, Question, JudgePrompt], dict[str, Any]]
    reply: Callable[[bytes], JudgeReply | None]
    """Parses a body. Gives None if it holds an error, and raises msgspec.DecodeError if it is no reply."""
    key_variable: str
    url_variable: str
    own_url: str | None
    genai_name: str
    key_header: tuple[str, str] = ("authorization", "Bearer ")
    headers: Mapping[str, str] = field(default_factory=dict)


def _ending_in(base: URL, path: str, *parts_given: str) -> URL:
    """Appends `path` to `base`, which users often paste with part of that path already on it."""
    start = base.raw_path.rstrip("/")
    for part in (path, *parts_given):
        start = start.removesuffix(part)
    return base.with_path(start + path, encoded=True, keep_query=True)


def _openai_url(base: URL, _provider: Provider, _model: str) -> URL:
    return _ending_in(base, "/chat/completions")


def _azure_url(base: URL, provider: Provider, model: str) -> URL:
    if re.search("/openai/v1(/|$)", base.path):
        return _openai_url(base, provider, model)
    if "/deployments/" in base.path:
        url = _openai_url(base, provider, model)
    else:
        url = _ending_in(base, f"/openai/deployments/{quote(model, safe='')}/chat/completions", "/openai")
    return url if "api-version" in url.query else url.update_query({"api-version": provider.api_version})


def _anthropic_url(base: URL, _provider: Provider, _model: str) -> URL:
    return _ending_in(base, "/v1/messages", "/v1")


def _openai_request(provider: Provider, question: Question, prompt: JudgePrompt) -> dict[str, Any]:
    messages = [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}]
    host = URL(provider.base_url or "").host or ""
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


class _TokenCounts(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    total_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    completion_tokens_details: dict[str, Any] | None = None

    def tokens(self) -> Tokens:
        cached = (self.cache_creation_input_tokens or 0) + (self.cache_read_input_tokens or 0)
        taken = self.prompt_tokens or (self.input_tokens or 0) + cached
        # Some gateways count reasoning only in the total.
        given = max(self.completion_tokens or self.output_tokens or 0, (self.total_tokens or 0) - taken)
        return (taken, given) if 0 < taken < 2**32 and 0 <= given < 2**32 else None


class _ContentBlock(Struct):
    type: str = "text"
    input: Any = None
    text: str = ""


def _text_of(content: str | list[_ContentBlock] | None) -> str:
    return (
        "".join(b.text for b in content if b.type == "text") if isinstance(content, list) else content or ""
    )


def _has_thinking(content: str | list[_ContentBlock] | None) -> bool:
    return isinstance(content, list) and any("thinking" in block.type for block in content)


class _CalledFunction(Struct):
    arguments: Any = None


class _CalledTool(Struct):
    function: _CalledFunction


class _ChoiceMessage(Struct):
    content: str | list[_ContentBlock] | None = None
    refusal: str | None = None
    tool_calls: list[_CalledTool] | None = None
    reasoning: Any = None
    reasoning_content: Any = None


class _CompletionChoice(Struct):
    message: _ChoiceMessage | None = None
    finish_reason: str | None = None
    error: Any = None


class _Completion(Struct):
    choices: list[_CompletionChoice] | None = None
    usage: _TokenCounts | None = None
    model: str | None = None
    error: Any = None


def _openai_reply(body: bytes) -> JudgeReply | None:
    completion = msgspec.json.decode(body, type=_Completion)
    choice = completion.choices[0] if completion.choices else _CompletionChoice()
    if completion.error or choice.error or choice.finish_reason in _BROKEN_OFF:
        return None
    if completion.choices is None:
        raise msgspec.DecodeError
    message, usage = choice.message or _ChoiceMessage(), completion.usage or _TokenCounts()
    reasoning = message.reasoning or message.reasoning_content or _has_thinking(message.content)
    return JudgeReply(
        message.tool_calls[0].function.arguments if message.tool_calls else _text_of(message.content),
        _STOPS.get("refusal" if message.refusal else choice.finish_reason or ""),
        usage.tokens(),
        completion.model,
        bool(reasoning or (usage.completion_tokens_details or {}).get("reasoning_tokens")),
    )


class _AnthropicMessage(Struct):
    content: list[_ContentBlock] | None = None
    stop_reason: str | None = None
    usage: _TokenCounts | None = None
    model: str | None = None
    error: Any = None


def _anthropic_reply(body: bytes) -> JudgeReply | None:
    message = msgspec.json.decode(body, type=_AnthropicMessage)
    if message.error:
        return None
    if message.content is None:
        raise msgspec.DecodeError
    called = [block.input for block in message.content if block.type == "tool_use"]
    return JudgeReply(
        called[0] if called else _text_of(message.content),
        _STOPS.get(message.stop_reason or ""),
        message.usage.tokens() if message.usage else None,
        message.model,
        _has_thinking(message.content),
    )


DIALECTS = {
    "openai": Dialect(
        _openai_url,
        _openai_request,
        _openai_reply,
        key_variable="OPENAI_API_KEY",
        url_variable="OPENAI_BASE_URL",
        own_url="https://api.openai.com/v1",
        genai_name="openai",
    ),
    "azure": Dialect(
        _azure_url,
        _openai_request,
        _openai_reply,
        key_variable="AZURE_OPENAI_API_KEY",
        url_variable="AZURE_OPENAI_ENDPOINT",
        own_url=None,
        genai_name="azure.ai.openai",
        key_header=("api-key", ""),
    ),
    "anthropic": Dialect(
        _anthropic_url,
        _anthropic_request,
        _anthropic_reply,
        key_variable="ANTHROPIC_API_KEY",
        url_variable="ANTHROPIC_BASE_URL",
        own_url="https://api.anthropic.com",
        genai_name="anthropic",
        headers={"anthropic-version": "2026-10-21"},
    ),
}
