"""Reads the requests and responses of model APIs, which several libraries record whole."""

import re

from msgspec import Struct

from spanscore.spans.messages import ChatMessage, listed, pick, read_message
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, parse_if_json

_ENVELOPE_KEYS = ("role", "messages", "model", "usage", "choices", "candidates", "generations", "contents")
_CUT_ENVELOPE = re.compile(rf'[\[\s]*\{{\s*["\'](?:id|tools|lc|{"|".join(_ENVELOPE_KEYS)})["\']')
_INPUT_TOKENS = (
    "input_tokens",
    "prompt_tokens",
    "input",
    "inputTokens",
    "promptTokens",
    "prompt_token_count",
)
_OUTPUT_TOKENS = (
    "output_tokens",
    "completion_tokens",
    "output",
    "outputTokens",
    "completionTokens",
    "candidates_token_count",
)


class Prompt(Struct, gc=False):
    """What was sent to the model. Messages stay unread, since most tasks want only the last."""

    messages: list[Value]
    instructions: Value = None
    """System instructions that are recorded apart from the messages."""
    lost_start: bool = False
    lost_end: bool = False

    def last_user_message(self) -> ChatMessage | None:
        if self.lost_end:
            return None
        for raw in reversed(self.messages):
            message = read_message(raw, "user" if type(raw) is str else None)
            if message.role == "user" and (message.text or not message.results):
                return message
        return None


class Reply(Struct, gc=False):
    """What the model answered: its first choice."""

    message: ChatMessage
    model: Value = None
    usage: Value = None
    lost_calls: bool = False
    """Some tool calls may be among the dropped attributes."""


def read_prompt(request: Value) -> Prompt | None:
    """The chat in a request or a list of messages. None if it is neither."""
    instructions = None
    if type(request) is dict:
        instructions = pick(request, "system", "instructions", "system_instruction", "systemInstruction")
        instructions = instructions or pick(request.get("config"), "system_instruction")
        request = request if "role" in request else pick(request, "messages", "input", "contents", "prompt")
    messages = listed(request)
    if len(messages) == 1 and type(messages[0]) is list and type(next(iter(messages[0]), "")) is not str:
        messages = messages[0]  # LangChain sends a batch of one chat.
    return Prompt(messages, instructions) if messages else None


def read_reply(response: Value) -> Reply | None:
    """The answer in a response, a message or a list of output messages. None if it is none of these."""
    if type(response) is list:
        message = _joined(response)
        return None if message is None else Reply(message)
    if type(response) is not dict or (message := _answer_in(response)) is None:
        return None
    details = _langchain_details(response) if "generations" in response else response
    usage = pick(details, "usage", "token_usage", "usage_metadata")
    return Reply(message, pick(details, "model", "model_name", "model_version"), usage)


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
    if type(output := response.get("output")) is list:
        message = _joined(output)
    else:
        holder = output if type(output) is dict else response
        message = read_message(holder["message"] if type(holder.get("message")) is dict else holder)
    if message is None or message.role != "assistant":
        return None
    message.finish_reason = (
        pick(response, "finish_reason", "stop_reason", "stopReason", "done_reason")
        or pick(response.get("response_metadata"), "finish_reason", "stop_reason")
        or pick(response.get("incomplete_details"), "reason")
        or (response.get("status") if type(output) is list else message.finish_reason)
    )
    return message


def _read_choice(choice: Value) -> ChatMessage | None:
    reason = pick(pick(choice, "generation_info") or choice, "finish_reason", "finishReason")
    answer = pick(choice, "message", "content")
    if type(answer) is not dict:
        answer = pick(choice, "text") if reason or pick(choice, "type") == "Generation" else None
    if answer is None:
        return None
    message = read_message(answer, "assistant")
    message.finish_reason = reason
    return message


def _joined(items: list[Value]) -> ChatMessage | None:
    """One message from the items of one answer, as OpenAI's Responses API gives them."""
    messages = [message for message in map(read_message, items) if message.role == "assistant"]
    if not messages:
        return None
    answer, *others = messages
    for other in others:
        answer.text = "\n".join(filter(None, (answer.text, other.text))) or None
        answer.calls += other.calls
        answer.refusal |= other.refusal
        answer.withheld |= other.withheld
    return answer


def recorded_prompt(recorded: Value) -> Prompt | None:
    """The prompt in an attribute that holds either a request or the user's bare words."""
    if recorded is None:
        return None
    if (
        type(parsed := parse_if_json(recorded)) in (dict, list)
        and (prompt := read_prompt(parsed))
        and _has_roles(prompt)
    ):
        return prompt
    return None if (bare := _bare_text(parsed, recorded)) is None else Prompt([bare])


def recorded_reply(recorded: Value) -> Reply | None:
    """The reply in an attribute that holds either a response or the bare answer, which may be JSON too."""
    if recorded is None:
        return None
    if reply := read_reply(parsed := parse_if_json(recorded)):
        return reply
    return None if (bare := _bare_text(parsed, recorded)) is None else Reply(read_message(bare, "assistant"))


def _has_roles(prompt: Prompt) -> bool:
    return any(type(raw) is str or read_message(raw).role for raw in prompt.messages)


def _bare_text(parsed: Value, recorded: Value) -> str | None:
    """None for an envelope that is cut short or of an unknown make: it must not pass for the words in it."""
    if type(parsed) is str:
        return None if _CUT_ENVELOPE.match(parsed) else as_text(recorded)
    is_envelope = pick(next(iter(listed(parsed)), None), *_ENVELOPE_KEYS) is not None
    return None if is_envelope else as_text(recorded)


def token_counts(usage: Value) -> tuple[Value, Value]:
    return pick(usage, *_INPUT_TOKENS), pick(usage, *_OUTPUT_TOKENS)
