"""Reads one chat message in any provider's or framework's dialect.

Libraries record what they are given, so every convention meets every dialect: OpenAI's two APIs,
Anthropic, Bedrock, Gemini, LangChain, Pydantic AI, the Vercel AI SDK and OpenTelemetry's own `parts`.
"""

import re
from itertools import pairwise

from msgspec import Struct, field

from spanscore.spans.dumps import read_dump
from spanscore.spans.placeholders import MASK, MASK_STARTS, NULLS, is_masked
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, parse_if_json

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
)
THINKING = ("thinking", "reasoning", "redacted_thinking", "reasoning_content", "thought")
"""As the type of a part, or as the role of a message."""
_KNOWN_PARTS = (*_TEXT_PARTS[1:], *_CALL_PARTS, *_RESULT_PARTS, *_MEDIA_PARTS, *THINKING)
_PYDANTIC_AI_PARTS = {
    **dict.fromkeys(("user-prompt", "text"), "text"),
    **dict.fromkeys(("tool-return", "retry-prompt"), "tool-result"),
    **{kind: kind for kind in ("tool-call", "thinking", "file")},
}
_CALL_IDS = ("call_id", "tool_call_id", "toolCallId", "toolUseId", "tool_use_id", "id", "ref")
_CALL_LISTS = ("tool_calls", "toolCalls", "function_call", "toolExecutionRequests")
_BESIDE_THE_CONTENT = frozenset({*_CALL_LISTS, "invalid_tool_calls", "additional_kwargs", "refusal"})
_KEYS_OF_A_CALL = {"name", "arguments", "parameters", "args", "function", "type", "index", *_CALL_IDS}
_HOSTED_TOOL = re.compile(
    r"(?:web_search|file_search|code_interpreter|image_generation|mcp)_call|mcp_list_tools"
)
_HOSTED_IDS = ("srvtoolu_", "mcptoolu_", "ws_", "mcp_")
_LEADING_THOUGHTS = re.compile(
    r"(?:\s*(?:<((?:\w+:)?(?:think|thinking|thought|reasoning))>.*?(?:</\1>|\Z)|\[THINK\].*?(?:\[/THINK\]|\Z)"
    r"|◁think▷.*?(?:◁/think▷|\Z)|"
    r"(?=<\|channel\|>(?:analysis|final)).*?(?:<\|channel\|>final<\|message\|>|\Z)))+\s*",
    re.DOTALL,
)
_END_OF_THOUGHTS = "</think>\n"
_TAGGED_CALL = re.compile(
    r"<tool_call>(.*?)(?:</tool_call>|\Z)|(?:\[TOOL_CALLS\]|<\|python_tag\|>)(.*)", re.DOTALL
)
_NAMED_CALL = re.compile(r"\s*<function=([\w.-]+)>(.*?)</function>", re.DOTALL)
_ODD_STARTS = frozenset({*MASK_STARTS, *"◁{Nnu \t\r\n", ""})
_MAY_BE_MORE_THAN_TEXT = re.compile(
    rf"""\s*(?:[\[<◁]|\{{\s*["'](?:name|type|id|index|function|arguments|tool_calls)["']"""
    rf"|(?i:{MASK})$|(?:{'|'.join(NULLS)})?$)"
).match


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
    has_thoughts: bool = False
    has_unread_calls: bool = False
    """It made tool calls that are cut short, dropped, or in an unknown form."""
    has_hosted_calls: bool = False
    """It used tools that the provider ran itself. Those are not among `calls`."""

    @property
    def is_from_user(self) -> bool:
        """Some providers send tools' results under the user's role, with or without the user's own text."""
        return self.role == "user" and bool(self.text or not self.results)


def pick(fields: Value, *keys: str) -> Value:
    """The first of these keys that has a value, if `fields` is a dict at all."""
    if type(fields) is dict:
        for key in keys:
            if (value := fields.get(key)) is not None:
                return value
    return None


def listed(value: Value) -> list[Value]:
    return value if type(value) is list else [] if value is None else [value]


def is_plain(text: Value) -> bool:
    """Whether reading a message would leave this text of it as it is, so that a short cut may return it."""
    if type(text) is not str or (text[:1] in _ODD_STARTS and _MAY_BE_MORE_THAN_TEXT(text)):
        return False
    return "<" not in text or _END_OF_THOUGHTS not in text


def read_message(raw: Value, default_role: str | None = None) -> ChatMessage:
    if type(raw) is not dict:
        raw = _as_fields(raw)
    elif "role" not in raw:
        raw = _without_wrapper(raw)
    content = raw["parts"] if "parts" in raw else pick(raw, "content", "blocks", "contents", "text")
    if type(content) is dict and "parts" in content:  # Gemini's content has a role of its own.
        raw, content = raw | content, content["parts"]
    reason = pick(raw, "finish_reason", "finishReason")
    message = ChatMessage(_role(raw.get("role")) or default_role, finish_reason=reason)
    if message.role == "tool" and not any(map(_result_in, listed(content))):
        _add_result(message, content, pick(raw, "tool_call_id", "id"))
        return message
    if type(content) is list and len(content) == 1 and _is_text_part(content[0]):
        content = content[0]["text"]
    if is_plain(content) and not any(map(raw.get, _BESIDE_THE_CONTENT)):  # Most are no more than this.
        message.text = content
        return message
    texts = [text for part in listed(content) if (text := _add_part(message, part)) is not None]
    if (refusal := raw.get("refusal")) and refusal not in texts:
        texts += listed(_add_part(message, {"type": "refusal", "refusal": refusal}))
    message.refusal |= bool(refusal)
    if len(texts) > 1:
        texts = [(message.role == "assistant" and whole_of(texts)) or "\n".join(filter(None, texts))]
    message.text = texts[0] if texts else None
    if message.role in ("assistant", None):
        _finish_reply(message, raw)
    return message


def _is_text_part(part: Value) -> bool:
    if type(part) is not dict or type(part.get("text")) is not str:
        return False
    return len(part) == 1 or (len(part) == 2 and part.get("type") == "text")


def whole_of(texts: list[str]) -> str | None:
    """The text of which these are a stream's chunks. None if each seems to be a text of its own."""
    *earlier, last = texts = list(filter(None, texts)) or [""]
    grows = all(len(after) > len(before) and after.startswith(before) for before, after in pairwise(texts))
    if len(earlier) > 1 and (grows or last == "".join(earlier)):
        return last
    meet_at_a_space = any(before[-1] == " " or after[0] == " " for before, after in pairwise(texts))
    return "".join(texts) if meet_at_a_space and not all(text[0] == " " for text in texts) else None


def without_thoughts(text: str) -> str:
    """Leaves out the thinking that some models put before their answer."""
    if thoughts := _LEADING_THOUGHTS.match(text):
        return text[thoughts.end() :]
    before, end, answer = text.partition(_END_OF_THOUGHTS)  # The prompt's template may hold the opening tag.
    return answer.lstrip() if end and "<think>" not in before and before.count("```") % 2 == 0 else text


def _finish_reply(message: ChatMessage, raw: dict[str, Value]) -> None:
    """Adds the tool calls that stand beside the content, and takes out of the text what is no answer."""
    for holder in (raw, raw.get("additional_kwargs")):
        if not message.calls and type(holder) is dict and not _BESIDE_THE_CONTENT.isdisjoint(holder):
            calls = parse_if_json(next(filter(None, map(holder.get, _CALL_LISTS)), None))
            for call in listed(calls) + listed(holder.get("invalid_tool_calls")):
                _add_call(message, call)
    if message.results:
        answered = {result.call_id for result in message.results if result.call_id}
        pending = [call for call in message.calls if call.id not in answered]
        message.has_hosted_calls |= pending != message.calls
        message.calls = pending
    if not (text := message.text) or is_plain(text):
        return
    if (answer := without_thoughts(text)) != text:
        message.text, message.has_thoughts = answer or None, True
    if calls := _calls_in(answer):
        message.text = None
        for call in () if message.calls else calls:
            _add_call(message, call)
    elif answer in NULLS and message.calls:
        message.text = None


def _calls_in(text: str) -> list[Value]:
    """The tool calls that a library or a model server has written as the reply's text."""
    if _NAMED_CALL.match(text):
        return [{"name": name, "arguments": arguments} for name, arguments in _NAMED_CALL.findall(text)]
    tagged = _TAGGED_CALL.findall(text) if _TAGGED_CALL.match(text.lstrip()) else ()
    dumps = map(read_dump, ["".join(groups) for groups in tagged] or [text])
    values = [dump.value for dump in dumps if dump and not dump.is_cut]
    calls = [call for value in values for call in listed(pick(value, "tool_calls") or value)]
    return calls if all(map(_is_call, calls)) else []


def _is_call(value: Value) -> bool:
    if pick(value, "type") in _CALL_PARTS:
        return True
    function = pick(value, "function") or value
    name, arguments = pick(function, "name"), pick(function, "arguments", "parameters", "args")
    has_arguments = type(parse_if_json(arguments)) is dict or function is not value
    is_schema = pick(arguments, "type") == "object" and "properties" in arguments
    return (
        type(name) is str
        and " " not in name
        and has_arguments
        and not is_schema
        and value.keys() <= _KEYS_OF_A_CALL
    )


def _as_fields(raw: Value) -> dict[str, Value]:
    if type(raw) is list and len(raw) == 2 and type(raw[0]) is str and raw[0] in _ROLES:
        return {"role": raw[0], "content": raw[1]}
    return {"content": raw}


def _without_wrapper(raw: dict[str, Value]) -> dict[str, Value]:
    """Gives a role to frameworks' objects, and to the items of OpenAI's Responses API that have none."""
    kind, outer = raw.get("type"), raw
    if kind in _CALL_PARTS or kind in THINKING:
        return {"role": "assistant", "content": raw}
    if kind in _RESULT_PARTS:
        return {"role": "tool", "content": raw}
    if raw.get("kind") in ("request", "response") and type(raw.get("parts")) is list:
        return _from_pydantic_ai(raw)
    if type(inner := pick(raw, "kwargs", "data")) is dict:
        raw = inner
        kind = raw.get("type", kind)
    if type(path := outer.get("id")) is list and path and "lc" in outer:
        kind = path[-1]
    role = (
        _ROLES.get(kind.lower().removesuffix("chunk").removesuffix("message")) if type(kind) is str else None
    )
    role = role or ("user" if raw.get("source") == "user" else None)
    return {"role": role, "refusal": pick(raw.get("additional_kwargs"), "refusal"), **raw}


def _from_pydantic_ai(raw: dict[str, Value]) -> dict[str, Value]:
    """Its requests mix the system's, the user's and tools' parts. The system's are left out."""
    kinds = ((_PYDANTIC_AI_PARTS.get(str(pick(part, "part_kind"))), part) for part in raw["parts"])
    parts = [part | {"type": kind} for kind, part in kinds if kind]
    return raw | {"role": "user" if raw["kind"] == "request" else "assistant", "parts": parts}


def _role(role: Value) -> str | None:
    if type(role) is not str:
        return None
    if role in _ROLES:
        return _ROLES[role]
    role = role.lower().removeprefix("messagerole.")
    return _ROLES.get(role, role)


def _add_part(message: ChatMessage, part: Value) -> str | None:
    """Returns the part's text, if it is one of text."""
    if type(part) is not dict:
        return _text(message, part)
    kind = part.get("type")
    if kind in THINKING or part.get("thought") is True or pick(part, "reasoning", "reasoningContent"):
        message.has_thoughts = True
    elif kind == "text" or (kind in _TEXT_PARTS and type(part.get("text")) is str):
        text = pick(part, "content", "text")
        return _text(message, pick(text, "value") or text)
    elif kind == "refusal":
        message.refusal = True
        return _text(message, text) if type(text := pick(part, "refusal", "content", "text")) is str else None
    elif call := _call_in(part):
        _add_call(message, call)
    elif result := _result_in(part):
        _add_result(
            message, pick(result, "response", "result", "output", "content"), pick(result, *_CALL_IDS)
        )
    else:
        message.has_media = True
    return None


def _text(message: ChatMessage, text: Value) -> str | None:
    if type(text) is str and not is_masked(text):
        return text
    message.withheld |= text is None or isinstance(text, str)
    return None


def _call_in(part: dict[str, Value]) -> Value:
    if _is_call(part):
        return part
    return pick(part, "toolUse", "function_call", "functionCall", "toolRequest", "tool_call", "toolCall")


def _add_call(message: ChatMessage, call: Value) -> None:
    function = pick(call, "function", "custom", "tool_call") or call
    name, call_id = pick(function, "name", "toolName", "tool_name"), as_text(pick(call, *_CALL_IDS))
    if type(name) is not str:
        message.has_unread_calls = True
    elif (
        _HOSTED_TOOL.fullmatch(name)
        or (call_id or "").startswith(_HOSTED_IDS)
        or pick(call, "providerExecuted", "builtin")
    ):
        message.has_hosted_calls = True
    else:
        arguments = pick(function, "arguments", "input", "args", "parameters")
        message.withheld |= is_masked(arguments)
        message.calls.append(ToolRequest(name, arguments, call_id))


def _result_in(part: Value) -> Value:
    if pick(part, "type") in _RESULT_PARTS:
        return part
    return pick(part, "toolResult", "function_response", "functionResponse", "toolResponse")


def _add_result(message: ChatMessage, content: Value, call_id: Value) -> None:
    text = result_text(content)
    message.withheld |= is_masked(text)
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
    if type(content) is str and content.startswith("[") and (dump := read_dump(content)):
        parts = listed(dump.value)
        if parts and all(
            pick(part, "type") in _KNOWN_PARTS for part in parts[: -1 if dump.is_cut else None] or parts
        ):
            return [None] if dump.is_cut else parts
    return content
