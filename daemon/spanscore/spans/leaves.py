"""Lists the texts in a dump, each with how plainly its keys say that it is a question or an answer."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Literal, TypeAlias

from msgspec import Struct

from spanscore.spans.dumps import Dump, read_dump
from spanscore.spans.envelopes import ENVELOPE_KEYS, as_messages
from spanscore.spans.messages import ChatMessage, pick, read_message, whole_of, without_thoughts
from spanscore.spans.subject import Value
from spanscore.spans.values import MAX_DEPTH

Side: TypeAlias = Literal["input", "output"]


def _ranks(*tiers: str) -> dict[str, int]:
    return {key: rank for rank, keys in enumerate(tiers) for key in keys.split()}


PLAIN_KEYS = {
    "input": _ranks(
        "question userquestion usermessage usermsg userinput userquery userprompt newmessage",
        "query querystr input inputtext",
        "message text content prompt task",
    ),
    "output": _ranks(
        "answer reply final finalanswer finaloutput finalresponse finalresult finaltext",
        "response output outputtext responsetext generation",
        "result text content message completion raw delta",
    ),
}
"""Keys that name a question or an answer, without underscores, in three tiers from the most telling."""
VAGUE, NOT_PLAIN = 2, 3
"""The last tier, and the rank of any other key."""
_WRAPPER_KEYS = frozenset({"data", "parts", "blocks", "value", "args", "kwargs", "inputs", "outputs", "body"})
_ASIDE = re.compile(
    r"(?:next)?(?:reasoning|rationale|thinking|thought)\w*|(?:response)?metadata|(?:source)?(?:documents|nodes)"
    r"|meta|sources?|citations|context|(?:chat)?history|tools?|config|usage|instructions|system(?:prompt)?"
).fullmatch
"""Keys whose prose is neither the question nor the answer."""
HELD_BACK = re.compile(r"draft|original|rejected|blocked|withheld|unfiltered|unsafe|flagged").search
_FRAMEWORK_KEYS = ENVELOPE_KEYS - {"choices", "candidates", "usage"} | {"__interrupt__"}


class CutText(str):
    """Text whose end is missing, or unknown since it has no quotes. It can be evidence, but never a value."""

    __slots__ = ()


class Leaf(Struct, gc=False):
    """One text in a dump, with the keys that lead to it."""

    text: str
    keys: tuple[str, ...]
    is_spoken: bool = False
    """It is the closing message of a chat in the dump."""
    rank: int = NOT_PLAIN
    """The best tier of PLAIN_KEYS among its last keys. Lower is more telling."""
    depth: int = 0
    """How deeply it is nested, not counting the plain keys and wrappers just above it."""


def closing_message(chat: Value, side: Side) -> ChatMessage | None:
    """The user's last message, or the last of all. None if it is no chat."""
    if type(chat) is not list or not chat or (last := _as_message(as_messages(chat[-1:])[0])) is None:
        return None
    earlier = (read_message(as_messages([raw])[0]) for raw in reversed(chat[:-1]))
    if side == "input":
        return next((m for m in chain([last], earlier) if m.is_from_user), ChatMessage("user"))
    texts = [last.text or ""]
    for message in earlier if last.role == "assistant" else ():
        if message.role != "assistant":
            break
        texts.append(message.text or "")
    last.text = whole_of(texts[::-1]) or last.text
    return last


def _as_message(raw: Value) -> ChatMessage | None:
    if (
        type(raw) is not list
        and pick(raw, "role", "type", "source") is None
        and not pick(pick(raw, "content"), "role")
    ):
        return None
    message = read_message(raw)
    has_content = (
        message.text is not None or message.calls or message.results or message.withheld or message.has_media
    )
    return message if has_content and message.role in ("system", "user", "assistant", "tool") else None


def normal_key(key: str) -> str:
    return key[:100].lower().replace("_", "")


class Leaves:
    """The texts in a dump, with a stream's chunks joined, and what else the dump shows."""

    def __init__(self, dump: Dump, side: Side, said: str, structured: Value) -> None:
        """What was `said` counts as one text, even where it is JSON and the dump holds it as `structured`."""
        self._dump, self._side, self._said, self._structured = dump, side, said, structured
        self._ranks = PLAIN_KEYS[side]
        self.is_from_framework = dump.form != "json"
        self.is_partial = dump.is_cut or dump.is_opaque
        self.is_held_back = self.is_pending = False
        self.all = list(map(self._ranked, self._with_chunks_joined(list(self._walk()))))

    def _walk(self) -> Iterator[Leaf]:
        stack: list[tuple[Value, tuple[str, ...]]] = [(self._dump.value, ())]
        while stack:
            value, keys = stack.pop()
            if isinstance(value, str):
                if (
                    value != self._said
                    and (inner := read_dump(str(value), CutText))
                    and len(keys) < MAX_DEPTH
                ):
                    self.is_from_framework |= inner.form in ("object", "frames")
                    self.is_partial |= inner.is_opaque or inner.is_cut
                    stack.append((inner.value, (*keys, "value")))
                else:
                    self.is_held_back |= self._side == "output" and value.lower() in ("blocked", "withheld")
                    yield Leaf(value, keys)
            elif self._structured is not None and value == self._structured:
                yield Leaf(self._said, keys)
            elif type(value) in (dict, list):
                yield from self._open(value, keys, stack)
            elif keys and value is None and self._ranks.get(keys[-1]) == 0:
                yield Leaf("", keys)
            elif keys and value is True and self._side == "output" and HELD_BACK(keys[-1]):
                self.is_held_back = True

    def _open(
        self, value: Value, keys: tuple[str, ...], stack: list[tuple[Value, tuple[str, ...]]]
    ) -> Iterator[Leaf]:
        """Yields a chat's closing words. Any other container's members go on the stack."""
        message = closing_message(value if type(value) is list else [value], self._side)
        if message and not message.withheld and not (self._dump.is_cut and type(value) is list):
            self.is_from_framework = True
            self.is_pending |= self._side == "output" and bool(message.calls or message.results)
            wanted = "user" if self._side == "input" else "assistant"
            if message.results and self._side == "output":
                yield Leaf(message.results[-1].text or "", (*keys, "toolresult"))
            elif message.text and message.role == wanted and not message.calls:
                yield Leaf(message.text, (*keys, "content"), is_spoken=True)
        elif type(value) is list:
            stack += [(item, keys) for item in reversed(value)]
        else:
            self.is_from_framework |= not _FRAMEWORK_KEYS.isdisjoint(value)
            members = ((member, normal_key(key)) for key, member in reversed(value.items()))
            stack += [(member, (*keys, key)) for member, key in members if not _ASIDE(key)]

    def _with_chunks_joined(self, leaves: list[Leaf]) -> Iterator[Leaf]:
        by_keys: dict[tuple[str, ...], list[Leaf]] = defaultdict(list)
        for leaf in leaves:
            by_keys[leaf.keys].append(leaf)
        for keys, alike in by_keys.items():
            texts = [leaf.text for leaf in alike]
            whole = None if len(texts) == 1 else "".join(texts)
            if whole and without_thoughts(whole).strip() != self._said.strip():
                whole = whole_of(texts)
            if whole:
                yield Leaf(CutText(whole) if self._dump.is_cut else whole, keys or ("delta",))
            else:
                yield from alike

    def _ranked(self, leaf: Leaf) -> Leaf:
        keys = leaf.keys
        leaf.depth = len(keys)
        while leaf.depth and (keys[leaf.depth - 1] in self._ranks or keys[leaf.depth - 1] in _WRAPPER_KEYS):
            leaf.depth -= 1
            leaf.rank = min(leaf.rank, self._ranks.get(keys[leaf.depth], NOT_PLAIN))
        if leaf.depth == len(keys):
            leaf.depth -= 1
        return leaf
