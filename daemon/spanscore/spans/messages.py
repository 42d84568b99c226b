"""Reads one chat message in any provider's or framework's dialect.

Libraries pass on what they were handed, so every convention meets every dialect: OpenAI's two APIs,
Anthropic, Bedrock, Gemini, LangChain, the Vercel AI SDK and OpenTelemetry's own `parts`.
"""

from msgspec import Struct, field

from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, parse_json

REDACTED = frozenset(
    (
        "__REDACTED__",
        "[REDACTED]",
        "<REDACTED>",
        "[redacted]",
        "<redacted>",
        "redacted-by-litellm",
        "<fully masked due to failed mask function>",
    )
)
_SCRUBBED = "[Scrubbed due to "
REDACTION_MARKS = (*REDACTED, _SCRUBBED)
_ROLES = {
    "human": "user",
    "ai": "assistant",
    "aimessagechunk": "assistant",
    "model": "assistant",
    "chatbot": "assistant",
    "developer": "system",
    "function": "tool",
}
_ROLES |= {role: role for role in _ROLES.values()}
_TEXT_PARTS = (None, "text", "input_text", "output_text")
_CALL_PARTS = ("tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call")
_RESULT_PARTS = (
    "tool_call_response",
    "tool-result",
    "tool_result",
    "function_call_output",
    "custom_tool_call_output",
)
_MEDIA_PARTS = (
    "image",
    "image_url",
    "input_image",
    "input_audio",
    "input_file",
    "file",
    "document",
    "thinking",
)
_KNOWN_PARTS = (*_TEXT_PARTS[1:], *_CALL_PARTS, *_RESULT_PARTS, *_MEDIA_PARTS)
_CALL_IDS = ("call_id", "tool_call_id", "toolCallId", "toolUseId", "tool_use_id", "id")


class ToolRequest(Struct, gc=False):
    name: str
    arguments: Value
    """As recorded: JSON text, or already structured."""
    id: str | None = None


class ToolResult(Struct, gc=False):
    text: str | None
    call_id: str | None = None


class ChatMessage(Struct, gc=False):
    role: str | None
    text: str | None = None
    calls: list[ToolRequest] = field(default_factory=list)
    results: list[ToolResult] = field(default_factory=list)
    has_media: bool = False
    refusal: bool = False
    withheld: bool = False
    """Some of its content was redacted, or left out because capture is off."""
    finish_reason: Value = None


def is_redacted(value: Value) -> bool:
    return type(value) is str and (value in REDACTED or value.startswith(_SCRUBBED))


def pick(fields: Value, *keys: str) -> Value:
    """The first of these keys that has a value, if `fields` is a dict at all."""
    if type(fields) is dict:
        for key in keys:
            if (value := fields.get(key)) is not None:
                return value
    return None


def listed(value: Value) -> list[Value]:
    return value if type(value) is list else [] if value is None else [value]


def read_message(raw: Value, default_role: str | None = None) -> ChatMessage:
    if type(raw) is not dict:
        raw = _as_fields(raw)
    elif "role" not in raw:
        raw = _without_wrapper(raw)
    message = ChatMessage(_role(raw.get("role")) or default_role, finish_reason=raw.get("finish_reason"))
    content = raw["parts"] if "parts" in raw else pick(raw, "content", "blocks")
    if message.role == "tool" and not any(map(_result_in, listed(content))):
        _add_result(message, content, pick(raw, "tool_call_id", "id"))
        return message
    for part in listed(content):
        _add_part(message, part)
    if not message.calls and ("tool_calls" in raw or "function_call" in raw):
        for call in listed(raw.get("tool_calls") or raw.get("function_call")):
            _add_call(message, call)
    if refusal := raw.get("refusal"):
        _add_part(message, {"type": "refusal", "refusal": refusal})
    return message


def _as_fields(raw: Value) -> dict[str, Value]:
    if type(raw) is list and len(raw) == 2 and type(raw[0]) is str and raw[0] in _ROLES:
        return {"role": raw[0], "content": raw[1]}
    return {"content": raw}


def _without_wrapper(raw: dict[str, Value]) -> dict[str, Value]:
    """Gives a role to LangChain's objects, and to the items of OpenAI's Responses API that have none."""
    kind = raw.get("type")
    if kind in _CALL_PARTS or kind == "reasoning":
        return {"role": "assistant", "content": raw}
    if kind in _RESULT_PARTS:
        return {"role": "tool", "content": raw}
    if type(inner := pick(raw, "kwargs", "data")) is dict:
        raw = inner
        kind = raw.get("type", kind)
    role = _ROLES.get(kind.lower()) if type(kind) is str else None
    return {"role": role, "refusal": pick(raw.get("additional_kwargs"), "refusal"), **raw}


def _role(role: Value) -> str | None:
    if type(role) is not str:
        return None
    if role in _ROLES:
        return _ROLES[role]
    role = role.lower().removeprefix("messagerole.")
    return _ROLES.get(role, role)


def _add_part(message: ChatMessage, part: Value) -> None:
    if type(part) is not dict:
        _add_text(message, part)
        return
    kind = part.get("type")
    if kind == "text" or (kind in _TEXT_PARTS and type(part.get("text")) is str and not part.get("thought")):
        _add_text(message, pick(part, "content", "text"))
    elif kind == "refusal":
        message.refusal = True
        if (text := pick(part, "refusal", "content", "text")) != message.text and type(text) is str:
            _add_text(message, text)
    elif call := (part if kind in _CALL_PARTS else pick(part, "toolUse", "function_call", "functionCall")):
        _add_call(message, call)
    elif result := _result_in(part):
        _add_result(
            message, pick(result, "response", "result", "output", "content"), pick(result, *_CALL_IDS)
        )
    elif kind not in ("reasoning", "thinking"):
        message.has_media = True


def _add_text(message: ChatMessage, text: Value) -> None:
    if text is None or is_redacted(text):
        message.withheld = True
    elif type(text) is str:
        message.text = f"{message.text}\n{text}" if message.text and text else message.text or text


def _add_call(message: ChatMessage, call: Value) -> None:
    function = pick(call, "function", "custom") or call
    if type(name := pick(function, "name", "toolName")) is str:
        arguments = pick(function, "arguments", "input", "args")
        message.withheld |= is_redacted(arguments)
        message.calls.append(ToolRequest(name, arguments, as_text(pick(call, *_CALL_IDS))))


def _result_in(part: Value) -> Value:
    if pick(part, "type") in _RESULT_PARTS:
        return part
    return pick(part, "toolResult", "function_response", "functionResponse")


def _add_result(message: ChatMessage, content: Value, call_id: Value) -> None:
    text = result_text(content)
    message.withheld |= is_redacted(text)
    message.results.append(ToolResult(text, as_text(call_id)))


def result_text(content: Value) -> str | None:
    """A tool's result as text, out of the blocks that some providers wrap it in."""
    if type(content) is dict and content.keys() == {"type", "value"}:
        return as_text(content["value"])
    blocks = [_block_content(block) for block in content] if type(content) is list else []
    return "\n".join(map(str, blocks)) if blocks and None not in blocks else as_text(content)


def _block_content(block: Value) -> str | None:
    if pick(block, "type") in _TEXT_PARTS[1:]:
        return as_text(pick(block, "text", "content"))
    return as_text(pick(block, "text", "json")) if type(block) is dict and len(block) == 1 else None


def parts_or_text(content: Value) -> Value:
    """Content that a library wrote as one string, which for a message of several parts is their JSON."""
    if type(content) is str and content.startswith("[{"):
        parts = parse_json(content)
        if type(parts) is list and all(pick(part, "type") in _KNOWN_PARTS for part in parts):
            return parts
    return content
