"""Turns a subject's dialogue and a call's variables into excerpts of a bounded size, for the page."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import msgspec

from spanscore.spans.steps import TALKERS
from spanscore.spans.subject import Scope, Subject, Value
from spanscore.spans.values import parse_if_json

_VARIABLES = 12
_VARIABLE_CHARACTERS = 6000
"""For all of one call's variables together."""
_SAID_CHARACTERS = 2000
_NAME_CHARACTERS = 40
_FIRST_MESSAGES, _LAST_MESSAGES = 2, 6
_LARGEST_PARSED = 2**20
_LARGEST_INDENTED = 20_000


class ShownMessage(NamedTuple):
    role: str | None
    """None for the note that stands for the messages which are left out."""
    text: str


@dataclass(frozen=True, slots=True)
class Excerpt:
    title: str
    """Such as "Question". Empty for a variable that is not part of the dialogue."""
    content: str | list[ShownMessage]
    digest: int | None = None
    """A hash of the uncut text, to recognise a variable with the same content."""
    variable: str = ""


def dialogue_of(subject: Subject, scope: Scope) -> list[Excerpt]:
    if scope == "session":
        said = {"Conversation": subject.field("messages")}
    else:
        is_talk = scope == "trace" or subject.field("span_kind") in (*TALKERS, "LLM")
        titles = ("Question", "Answer") if is_talk else ("Input", "Output")
        said = dict(zip(titles, map(subject.field, ("input", "output")), strict=True))
    most = 2 * _SAID_CHARACTERS // len(said)
    return [Excerpt(title, _shown(value, most), _digest(value)) for title, value in said.items() if value]


def with_variables(dialogue: list[Excerpt], arguments: Mapping[str, Value]) -> list[Excerpt]:
    """Adds an excerpt for each variable. One that repeats part of the dialogue only labels that part."""
    excerpts, most = list(dialogue), _VARIABLE_CHARACTERS // max(1, min(len(arguments), _VARIABLES))
    for name, value in islice(arguments.items(), _VARIABLES):
        digest = _digest(value) if dialogue else None
        same = [at for at, each in enumerate(excerpts) if each.digest == digest and not each.variable]
        if same:
            excerpts[same[-1]] = replace(excerpts[same[-1]], variable=name)
        else:
            excerpts.append(Excerpt("", _shown(value, most), variable=name))
    return excerpts


def cut(text: str, most: int) -> str:
    """Shortens text by cutting out its middle, since a long prompt has its question last."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]} … [{len(text) - most:,} characters left out] … {text[-(most // 2) :]}"


def _shown(value: Value, most: int) -> str | list[ShownMessage]:
    if not (messages := _chat(value)):
        return cut(_as_text(value), most)
    left_out = len(messages) - _FIRST_MESSAGES - _LAST_MESSAGES
    if left_out > 1:
        messages[_FIRST_MESSAGES:-_LAST_MESSAGES] = [(None, f"{left_out:,} messages left out")]
    each = most // len(messages)
    return [
        ShownMessage(role[:_NAME_CHARACTERS], cut(_as_text(said), each)) if role else ShownMessage(None, said)
        for role, said in messages
    ]


def _chat(value: Value) -> list[tuple[str | None, Value]]:
    """Roles and contents from a `messages` or `conversation` value, as a list or as JSON. Else empty."""
    if isinstance(value, str) and value.startswith("[") and len(value) < _LARGEST_PARSED:
        value = parse_if_json(value)
    if not (isinstance(value, list) and all(isinstance(each, dict) for each in value)):
        return []
    if all(each.keys() == {"input", "output"} for each in value):
        sides = (("user", "input"), ("assistant", "output"))
        return [(role, each[side]) for each in value for role, side in sides if each[side] is not None]
    if all(isinstance(each.get("role"), str) and each["role"] for each in value):
        return [(each["role"], _body(each)) for each in value]
    return []


def _body(message: dict[str, Value]) -> Value:
    rest = {key: part for key, part in message.items() if part and key not in ("role", "tool_call_id")}
    return rest.get("content", "") if rest.keys() <= {"content"} else rest


def _digest(value: Value) -> int:
    return hash(_as_text(_chat(value) or value))


def _as_text(value: Value) -> str:
    if isinstance(value, str):
        return value
    encoded = msgspec.json.encode(value, enc_hook=repr)
    return (msgspec.json.format(encoded) if len(encoded) < _LARGEST_INDENTED else encoded).decode()
