"""Reads the requests and responses of model APIs, which several libraries record whole."""

import re

from msgspec import Struct

from spanscore.spans.dumps import Dump, read_dump
from spanscore.spans.messages import (
    THINKING,
    ChatMessage,
    listed,
    parts_or_text,
    pick,
    read_message,
    whole_of,
)
from spanscore.spans.placeholders import NULLS
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text

_FINISH_KEYS = (
    "finish_reason",
    "finishReason",
    "stop_reason",
    "stopReason",
    "done_reason",
    "completionReason",
)
_USAGE_KEYS = ("usage", "token_usage", "usage_metadata", "usageMetadata", "tokenUsage")
ENVELOPE_KEYS = frozenset({"choices", "candidates", "generations", "tool_calls", *_FINISH_KEYS, *_USAGE_KEYS})
"""Only a model's API or a framework writes these."""
_CALL_KEYS = ENVELOPE_KEYS | {"role", "messages", "model", "contents", "delta", "partial", "lc", "kwargs"}
_CONTENT_KEYS = ("content", "text", "output_text", "outputText", "completion", "generated_text")
_TEXT_KEYS = (*_CONTENT_KEYS, "response", "generation")
"""The last two hold a reply's text only beside an envelope's keys."""
_TURN = re.compile(r"^(system|user|human|assistant|ai|tool): ?", re.IGNORECASE | re.MULTILINE)
_INPUT_TOKENS = (
    "input_tokens",
    "prompt_tokens",
    "input",
    "inputTokens",
    "promptTokens",
    "prompt_token_count",
    "promptTokenCount",
)
_OUTPUT_TOKENS = (
    "output_tokens",
    "completion_tokens",
    "output",
    "outputTokens",
    "completionTokens",
    "candidates_token_count",
    "candidatesTokenCount",
)


class Prompt(Struct, gc=False):
    """What was sent to the model. Messages stay unread, since most tasks want only the last."""

    messages: list[Value]
    instructions: Value = None
    """System instructions that are recorded apart from the messages."""
    lost_start: bool = False
    lost_end: bool = False
    """The first, or the last, messages may be missing."""
    has_roles: bool = True

    def last_user_message(self) -> ChatMessage | None:
        if self.lost_end:
            return None
        for raw in reversed(self.messages):
            message = read_message(raw, "user" if type(raw) is str else None)
            if message.is_from_user:
                return message
        return None


class Reply(Struct, gc=False):
    """What the model answered: its first choice."""

    message: ChatMessage
    model: Value = None
    usage: Value = None
    id: Value = None
    is_bare: bool = False
    """Only its text was recorded, which does not say whether it also called tools."""


def read_prompt(request: Value) -> Prompt | None:
    """The chat in a request or a list of messages. None if it is neither."""
    instructions = None
    for _ in range(3):  # A request may be an argument of the recorded function.
        if type(request) is not dict or "role" in request:
            break
        instructions = pick(request, "system", "instructions", "system_instruction", "systemInstruction")
        instructions = instructions or pick(request.get("config"), "system_instruction")
        inner = pick(request, "messages", "input", "contents", "prompt", "request")
        request = _unwrapped(_argument_in(request) if inner is None else inner)
    messages = listed(request)
    if len(messages) == 1 and type(messages[0]) is list and type(next(iter(messages[0]), "")) is not str:
        messages = messages[0]  # LangChain sends a batch of one chat.
    messages = as_messages(messages)
    has_roles = len(messages) == 1 or not all(type(raw) is str for raw in messages)
    return Prompt(messages, instructions, has_roles=has_roles) if messages else None


def _argument_in(call: dict[str, Value]) -> Value:
    positional = listed(call.get("args"))
    return positional[0] if len(positional) == 1 else call.get("kwargs")


def as_messages(items: list[Value]) -> list[Value]:
    """Some libraries write each message of a list as JSON text, or as a repr."""
    return list(map(_unwrapped, items)) if items and type(items[-1]) is str else items


def _unwrapped(value: Value) -> Value:
    if type(value) is not str or (dump := read_dump(value)) is None or not _is_envelope(dump):
        return value
    return {"role": "user", "parts": [None]} if dump.is_cut else dump.value


def read_reply(response: Value) -> Reply | None:
    """The answer in a response, a message, or a list of messages or chunks. None for anything else."""
    if type(response) is list:
        return _from_list(as_messages(response))
    if type(response) is not dict or (message := _answer_in(response)) is None:
        return None
    details = _langchain_details(response) if "generations" in response else response
    model = pick(details, "model", "model_name", "model_version", "modelVersion")
    return Reply(message, model, pick(details, *_USAGE_KEYS), pick(details, "id"))


def one_reply(messages: list[ChatMessage], *, are_items: bool = False) -> ChatMessage | None:
    """The first choice among output messages, which may also be its chunks, its items or an agent's steps."""
    if not messages:
        return None
    if len(messages) == 1 and messages[0].role == "assistant":
        return messages[0]
    asked = [index for index, message in enumerate(messages) if message.role in ("user", "tool")]
    own = [message for message in messages[asked[-1] + 1 if asked else 0 :] if message.role == "assistant"]
    if len(own) < 2:
        thought = any(message.role in THINKING for message in messages)
        return own[0] if own else ChatMessage("assistant", has_thoughts=True) if thought else None
    said = [message for message in own if message.text or message.calls or message.withheld] or own
    finished = [index for index, message in enumerate(own) if message.finish_reason]
    texts = [message.text for message in own if message.text]
    if are_items or (len(texts) < 2 and len(finished) < 2):
        # A call that has no arguments, and that an answer follows, was of a tool that the provider ran.
        for message in own[:-1] if own[-1].text else ():
            if message.calls and all(call.arguments is None for call in message.calls):
                message.calls, message.has_hosted_calls = [], True
        return _merged(own, "\n".join(texts))
    if not said[0].finish_reason and (finished or said[0].finish_reason == ""):
        own = own[: finished[0] + 1] if finished else own
        texts = [message.text for message in own if message.text]
        return _merged(own, whole_of(texts) or "".join(texts))
    return _merged(own, whole) if (whole := whole_of(texts)) else said[0]


def _merged(messages: list[ChatMessage], text: str) -> ChatMessage:
    """Reads the text again, since a tag around thoughts may lie across chunks."""
    answer = read_message({"role": "assistant", "content": text or None})
    for message in messages:
        answer.calls += [call for call in message.calls if not call.id or call not in answer.calls[-20:]]
        answer.finish_reason = message.finish_reason or answer.finish_reason
        for flag in ("refusal", "withheld", "has_thoughts", "has_unread_calls", "has_hosted_calls"):
            setattr(answer, flag, getattr(answer, flag) or getattr(message, flag))
    return answer


def _from_list(items: list[Value]) -> Reply | None:
    last: Value = items[-1] if items else None
    if type(pick(last, "response")) is dict:  # The last event of a stream of OpenAI's Responses.
        return read_reply(last["response"])
    if any(_delta_in(item) is not None or "Chunk" in str(pick(item, "type")) for item in items[:20]):
        return _from_chunks(items)
    messages = [_answer_in(item) or read_message(item) for item in items if type(item) is dict]
    are_items = any(pick(item, "type") in ("message", "function_call") for item in items)
    message = one_reply(messages, are_items=are_items)
    return Reply(message, usage=pick(last, *_USAGE_KEYS)) if message else None


def _delta_in(chunk: Value) -> Value:
    return pick(chunk, "delta") or pick(_first(pick(chunk, "choices")), "delta")


def _from_chunks(chunks: list[Value]) -> Reply:
    texts, reason, has_calls = [], None, False
    for chunk in chunks:
        choice = _first(pick(chunk, "choices"))
        if not pick(choice, "index"):
            delta = _delta_in(chunk) or chunk
            texts.append(delta if type(delta) is str else pick(delta, "content", "text"))
            reason = pick(choice or delta, *_FINISH_KEYS) or reason
            has_calls |= bool(pick(delta, "tool_calls", "tool_call_chunks", "partial_json"))
    message = read_message("".join(text for text in texts if type(text) is str) or [], "assistant")
    message.finish_reason, message.has_unread_calls = reason, has_calls
    return Reply(message, usage=pick(chunks[-1], *_USAGE_KEYS))


def _langchain_details(result: dict[str, Value]) -> Value:
    """A streamed call has no `llm_output`."""
    message = pick(pick(_first(result["generations"]), "message"), "kwargs")
    metadata = pick(message, "response_metadata")
    return result.get("llm_output") or {
        "model": pick(metadata, "model_name"),
        "usage": pick(message, "usage_metadata"),
    }


def _first(items: Value) -> Value:
    while type(items) is list and items:
        items = items[0]
    return items


def _answer_in(response: dict[str, Value]) -> ChatMessage | None:
    if choices := pick(response, "choices", "candidates", "generations"):
        return _read_choice(_first(choices))
    if "results" in response and pick(result := _first(response["results"]), *_FINISH_KEYS):
        response = result
    if response.get("partial") is True and "finish_reason" not in response:
        return None
    if type(output := pick(response, "output", "messages", "replies")) is list:
        messages = list(map(read_message, as_messages(output)))
        message = one_reply(messages, are_items="output" in response)
    else:
        holder = output if type(output) is dict else response
        message = read_message(holder["message"] if type(holder.get("message")) is dict else holder)
        if message.role is None and not ENVELOPE_KEYS.isdisjoint(holder):
            content = pick(holder, *_TEXT_KEYS)
            if content is not None or message.calls:
                message = read_message(holder | {"role": "assistant", "content": content})
    if message is None or message.role != "assistant":
        return None
    message.finish_reason = (
        pick(response, *_FINISH_KEYS)
        or pick(response.get("response_metadata"), *_FINISH_KEYS)
        or pick(response.get("incomplete_details"), "reason")
        or (response.get("status") if type(output) is list else None)
        or message.finish_reason
    )
    return message


def _read_choice(choice: Value) -> ChatMessage | None:
    reason = pick(pick(choice, "generation_info", "generationInfo") or choice, *_FINISH_KEYS)
    answer = pick(choice, "message", "content")
    if type(answer) is not dict:
        answer = pick(choice, "text") if reason or pick(choice, "type") == "Generation" else None
    if answer is None:
        return None
    message = read_message(answer, "assistant")
    message.finish_reason = reason
    return message


def recorded_prompt(recorded: Value) -> Prompt | None:
    """The prompt in an attribute that holds either a request or the user's bare words."""
    if recorded is None or (type(recorded) is str and recorded in NULLS):
        return None
    if dump := read_dump(recorded):
        prompt = None if dump.is_cut else read_prompt(dump.value)
        if prompt and any(type(raw) is str or read_message(raw).role for raw in prompt.messages):
            return prompt
        if _is_envelope(dump) or not dump.value:
            return None
    return _from_transcript(as_text(recorded) or "")


def _from_transcript(text: str) -> Prompt:
    """A chat may be recorded as one text, with each message after its role."""
    if not _TURN.match(text):
        return Prompt([text])
    pieces = _TURN.split(text)[1:]
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    return Prompt([{"role": role, "content": content.strip()} for role, content in turns if content.strip()])


def recorded_reply(recorded: Value) -> Reply | None:
    """The reply in an attribute that holds either a response or the bare answer, which may be JSON too."""
    if recorded is None:
        return None
    text = as_text(recorded) or ""
    if dump := read_dump(recorded):
        if (content := _content_alone(dump)) is not None:
            return Reply(read_message({"role": "assistant", "content": content}), is_bare=True)
        if not dump.is_cut and (reply := read_reply(dump.value)):
            return reply
        if _is_envelope(dump) and not read_message(text, "assistant").calls:
            return None
    elif turn := _TURN.match(text):
        text = text[turn.end() :] if turn[1] == "assistant" else text
    message = read_message(text, "assistant")
    return Reply(message, is_bare=not message.calls)


def _content_alone(dump: Dump) -> Value:
    """A message's content that is recorded in a wrapper, with no message around it."""
    value = None if dump.is_cut else dump.value
    if type(value) is list and pick(_first(value), "generated_text"):  # Hugging Face's list of choices.
        value = value[0]
    if type(value) is dict and len(value) == 1:
        text = pick(value, *_CONTENT_KEYS)
        return text if type(text) is str else None
    if type(value) is list and value and all(type(item) is str for item in as_messages(value)):
        is_sentence = len(value) == 1 and value[0].count(" ") > 1
        return value[0] if is_sentence else "".join(value) if dump.form == "frames" else whole_of(value)
    return parts if type(parts := parts_or_text(dump.text)) is list else None


def _is_envelope(dump: Dump) -> bool:
    """Whether it is an API's or a framework's object, which must never be taken for what someone said."""
    first = _first(dump.value)
    keys = _CALL_KEYS | {"id", "tools"} if dump.is_cut else _CALL_KEYS
    return (
        dump.form in ("object", "frames")
        or dump.holds_reprs()
        or (type(first) is dict and not keys.isdisjoint(first))
    )


def token_counts(usage: Value) -> tuple[Value, Value]:
    return pick(usage, *_INPUT_TOKENS), pick(usage, *_OUTPUT_TOKENS)
