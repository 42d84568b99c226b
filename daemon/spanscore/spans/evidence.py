"""Picks the question or the answer out of a dump, by what the trace's model calls show was said."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import Enum
from itertools import chain
from typing import Literal, TypeAlias

from msgspec import Struct

from spanscore.spans.dumps import Dump, read_dump
from spanscore.spans.envelopes import ENVELOPE_KEYS, as_messages
from spanscore.spans.messages import ChatMessage, is_plain, pick, read_message, whole_of, without_thoughts
from spanscore.spans.placeholders import NULLS, is_masked
from spanscore.spans.subject import Value
from spanscore.spans.values import MAX_DEPTH, as_text, parse_json

Side: TypeAlias = Literal["input", "output"]


def _ranks(*tiers: str) -> dict[str, int]:
    return {key: rank for rank, keys in enumerate(tiers) for key in keys.split()}


_PLAIN_KEYS = {
    "input": _ranks(
        "question userquestion usermessage usermsg userinput userquery userprompt newmessage",
        "query querystr input inputtext prompt task",
        "message text content",
    ),
    "output": _ranks(
        "answer reply final finalanswer finaloutput finalresponse finalresult finaltext",
        "response output outputtext responsetext generation",
        "result text content message completion raw delta",
    ),
}
"""The keys that say what they hold, without underscores, from the most telling to the least."""
_VAGUE, _NOT_PLAIN = 2, 3
_WRAPPER_KEYS = frozenset({"data", "parts", "blocks", "value", "args", "kwargs", "inputs", "outputs", "body"})
_ASIDE = re.compile(
    r"(?:next)?(?:reasoning|rationale|thinking|thought)\w*|(?:response)?metadata|meta|(?:source)?(?:documents|nodes)"
    r"|sources?|citations|context|(?:chat)?history|tools?|config|usage|instructions|system(?:prompt)?"
).fullmatch
_HELD_BACK = re.compile(r"draft|original|rejected|blocked|withheld|unfiltered|unsafe|flagged").search
_FAILED_RESPONSE = re.compile(r"<\w*Response [^>]*\[[45]\d\d").match
_PIECE_STARTS = re.compile(r"""(?:^|[\n>"\]:.!?。])[\s*]*$""").search
_PIECE_ENDS = re.compile(r"""[ *]*(?:$|[\r\n<"\[])""").match
_FRAMEWORK_KEYS = ENVELOPE_KEYS - {"choices", "candidates", "usage"} | {"__interrupt__"}


class Unread(Enum):
    """Why a recorded value gives no text."""

    EMPTY = "it is a dump with nothing readable in it"
    NO_WORDS = "it is a dump that holds no words"
    UNDECIDED = "it is a dump, and nothing shows which part of it the user saw"
    PENDING = "its chat ends without an answer, as when a run is paused for a tool"
    MASKED = "the content was redacted"
    ERROR = "the span failed, and its output is only the error"


class Evidence(Struct):
    said: str | None
    """The last reply, or the user's last message in the first call."""
    said_elsewhere: Callable[[str], bool]
    """Whether a text is another reply or a tool's argument or, for a question, in the first prompt."""
    explains: Callable[[str], bool]
    """Whether the calls were given a text, or made it."""
    arguments: Value = None
    """Those of the last reply's tool call, which is one way to give a structured reply."""


class CutText(str):
    """Text whose end is missing, or unknown since it has no quotes. It can be evidence, but never a value."""

    __slots__ = ()


class _Leaf(Struct, gc=False):
    text: str
    keys: tuple[str, ...]
    is_spoken: bool = False
    """It is the closing message of a chat in the dump."""
    rank: int = _NOT_PLAIN
    depth: int = 0
    """Leaves out the plain keys and wrappers that lead to it."""


def words_in(
    recorded: Value, side: Side, gather: Callable[[], Evidence] | None, *, is_state: bool = False
) -> str | Unread:
    """What the user said or saw, of an agent's or a chain's recorded input or output.

    JSON that nothing bears out is the application's own and stays as it is, unless it `is_state`.
    """
    if (dump := read_dump(recorded, CutText)) is None:
        return _plain_text(str(recorded), side, gather)
    if (words := _chat_words(dump, side)) is not None:
        return words
    evidence = gather and gather()
    if evidence and dump.text == evidence.said:
        return dump.text
    if dump.value in ({}, None):
        return Unread.NO_WORDS if _FAILED_RESPONSE(dump.text) else Unread.EMPTY
    if evidence is None and dump.form != "json":
        return Unread.UNDECIDED
    return _DumpReading(dump, side, evidence).words(is_state=is_state)


def is_piece_of(whole: str, text: str) -> bool:
    """Whether the text stands apart in the whole, as lines, sentences or a labelled field do."""
    start = whole.rfind(text)
    if start < 0 or not _PIECE_STARTS(whole, max(0, start - 8), start):
        return False
    return text[-1] in ".!?。" or bool(_PIECE_ENDS(whole, start + len(text)))


def is_prose(text: str) -> bool:
    return text.count(" ") > 1 or (len(text) > 5 and len(text.encode()) > 2 * len(text))


def _plain_text(text: str, side: Side, gather: Callable[[], Evidence] | None) -> str | Unread:
    """It stands, since the application may have rewritten the reply. Only a thin wrapping comes off."""
    if not text or (
        is_plain(text) and text[0] != '"' and text[-1] != "\n" and not text.startswith("assistant: ")
    ):
        return text
    said = gather().said if gather else None
    if said and text in (said, f"{said}\n", f"assistant: {said}"):
        return said
    if text[0] == '"' and type(inner := parse_json(text)) is str and (inner == said or "\\" in text):
        return words_in(inner, side, gather)
    if is_masked(text):
        return Unread.MASKED
    if text in NULLS:
        return Unread.EMPTY
    return (without_thoughts(text) or Unread.EMPTY) if side == "output" else text


def _chat_words(dump: Dump, side: Side) -> str | Unread | None:
    """For a dump that is a chat, or a state that holds one and has no plain key beside it."""
    chat = dump.value
    if type(chat) is dict:
        if any(_PLAIN_KEYS[side].get(_normal(key), _VAGUE) < _VAGUE and value for key, value in chat.items()):
            return None
        chat = chat.get("messages", [chat])
    if dump.is_cut or dump.form != "json" or (message := _closing_message(chat, side)) is None:
        return None
    if message.withheld:
        return Unread.MASKED
    if side == "input":
        return message.text or Unread.NO_WORDS
    if message.results:
        return None  # A tool's result may be the answer, if the trace bears that out.
    is_answer = message.role == "assistant" and not message.calls
    return (message.text or Unread.NO_WORDS) if is_answer else Unread.PENDING


def _closing_message(chat: Value, side: Side) -> ChatMessage | None:
    """The user's last message, or the last of all. None if it is no chat."""
    if type(chat) is not list or not chat or (last := _as_message(as_messages(chat[-1:])[0])) is None:
        return None
    earlier = (read_message(as_messages([raw])[0]) for raw in reversed(chat[:-1]))
    if side == "input":
        asked = (m for m in chain([last], earlier) if m.role == "user" and (m.text or not m.results))
        return next(asked, ChatMessage("user"))
    texts = [last.text or ""]
    for message in earlier if last.role == "assistant" and len(chat) > 1 else ():
        if message.role != "assistant":
            break
        texts.append(message.text or "")
    last.text = whole_of(texts[::-1]) or last.text if len(texts) > 1 else last.text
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


def _normal(key: str) -> str:
    return key[:100].lower().replace("_", "")


class _DumpReading:
    def __init__(self, dump: Dump, side: Side, evidence: Evidence | None) -> None:
        self._dump, self._side, self._evidence = dump, side, evidence
        self._ranks = _PLAIN_KEYS[side]
        self._said = (evidence and evidence.said) or ""
        self._structured = _structure_of(self._said)
        """The value of what was said, if that is JSON."""
        self._is_frameworks = dump.form != "json"
        self._is_partial = dump.is_cut or dump.is_opaque
        self._is_held_back = self._is_pending = False

    def words(self, *, is_state: bool) -> str | Unread:
        dump, said = self._dump, self._said
        if self._structured is not None and dump.value == self._structured:
            return dump.text if dump.form == "json" else said
        if self._evidence and dump.value == self._evidence.arguments and len(dump.value) > 1:
            return dump.text if dump.form == "json" else str(as_text(dump.value))
        if self._side == "input" and dump.form == "json" and dump.text in said:
            return dump.text
        if self._is_plainly_said():
            return said
        leaves = [self._ranked(leaf) for leaf in self._with_chunks_joined(list(self._leaves()))]
        if borne := [leaf for leaf in leaves if self._is_borne_out(leaf)]:
            return self._decide(borne, leaves)
        if not (is_state or self._is_frameworks or dump.holds_reprs()):
            return dump.text
        return self._without_evidence(leaves)

    def _is_plainly_said(self) -> bool:
        """The usual dump, which needs no search: its one plain key holds what was said."""
        members = self._dump.value if type(self._dump.value) is dict else {}
        plain = [value for key, value in members.items() if _normal(key) in self._ranks]
        return bool(self._said) and plain == [self._said] and True not in members.values()

    def _leaves(self) -> Iterator[_Leaf]:
        stack: list[tuple[Value, tuple[str, ...]]] = [(self._dump.value, ())]
        while stack:
            value, keys = stack.pop()
            if isinstance(value, str):
                if (
                    value != self._said
                    and (inner := read_dump(str(value), CutText))
                    and len(keys) < MAX_DEPTH
                ):
                    self._is_frameworks |= inner.form in ("object", "frames")
                    self._is_partial |= inner.is_opaque or inner.is_cut
                    stack.append((inner.value, (*keys, "value")))
                else:
                    yield _Leaf(value, keys)
            elif self._structured is not None and value == self._structured:
                yield _Leaf(self._said, keys)
            elif type(value) in (dict, list):
                yield from self._open(value, keys, stack)
            elif keys and value is None and self._ranks.get(keys[-1]) == 0:
                yield _Leaf("", keys)
            elif keys and value is True and self._side == "output" and _HELD_BACK(keys[-1]):
                self._is_held_back = True

    def _open(
        self, value: Value, keys: tuple[str, ...], stack: list[tuple[Value, tuple[str, ...]]]
    ) -> Iterator[_Leaf]:
        """Yields a chat's closing words. Any other container's members go on the stack."""
        message = _closing_message(value if type(value) is list else [value], self._side)
        if message and not message.withheld and not (self._dump.is_cut and type(value) is list):
            self._is_frameworks = True
            self._is_pending |= self._side == "output" and bool(message.calls or message.results)
            wanted = "user" if self._side == "input" else "assistant"
            if message.results and self._side == "output":
                yield _Leaf(message.results[-1].text or "", (*keys, "toolresult"))
            elif message.text and message.role == wanted and not message.calls:
                yield _Leaf(message.text, (*keys, "content"), is_spoken=True)
        elif type(value) is list:
            stack += [(item, keys) for item in reversed(value)]
        else:
            self._is_frameworks |= not _FRAMEWORK_KEYS.isdisjoint(value)
            members = ((member, _normal(key)) for key, member in reversed(value.items()))
            stack += [(member, (*keys, key)) for member, key in members if not _ASIDE(key)]

    def _with_chunks_joined(self, leaves: list[_Leaf]) -> Iterator[_Leaf]:
        by_keys: dict[tuple[str, ...], list[_Leaf]] = defaultdict(list)
        for leaf in leaves:
            by_keys[leaf.keys].append(leaf)
        for keys, alike in by_keys.items():
            texts = [leaf.text for leaf in alike]
            whole = None if len(texts) == 1 else "".join(texts)
            if whole and without_thoughts(whole).strip() != self._said.strip():
                whole = whole_of(texts)
            if whole:
                yield _Leaf(CutText(whole) if self._dump.is_cut else whole, keys or ("delta",))
            else:
                yield from alike

    def _ranked(self, leaf: _Leaf) -> _Leaf:
        keys = leaf.keys
        leaf.depth = len(keys)
        while leaf.depth and (keys[leaf.depth - 1] in self._ranks or keys[leaf.depth - 1] in _WRAPPER_KEYS):
            leaf.depth -= 1
            leaf.rank = min(leaf.rank, self._ranks.get(keys[leaf.depth], _NOT_PLAIN))
        if leaf.depth == len(keys):
            leaf.depth -= 1
        if type(leaf.text) is CutText:
            start = without_thoughts(leaf.text).rstrip(". …")
            if (
                self._said
                and start
                and (self._said.startswith(start) or (is_prose(start) and start in self._said))
            ):
                leaf.text = self._said if is_prose(start) or leaf.rank < _NOT_PLAIN else ""
        elif self._side == "output":
            leaf.text = without_thoughts(leaf.text)
        return leaf

    def _is_said(self, leaf: _Leaf) -> bool:
        return bool(self._said) and leaf.text.strip() == self._said.strip()

    def _is_borne_out(self, leaf: _Leaf) -> bool:
        text, said, is_named = leaf.text.strip(), self._said, leaf.rank < _NOT_PLAIN
        if not text or self._evidence is None or type(leaf.text) is CutText:
            return False
        if self._is_said(leaf) or (is_prose(said) and said in text):
            return True
        if text in said:
            if is_named:
                return (
                    self._side == "input"
                    or is_prose(text)
                    or (leaf.rank < _VAGUE and is_piece_of(said, text))
                )
            return is_prose(text) and (
                is_piece_of(said, text) or (self._side == "input" and text[-1] in "?.!")
            )
        return leaf.rank < _VAGUE and (
            _is_retouched(text, said) or self._evidence.said_elsewhere(text.rstrip(".…"))
        )

    def _is_unexplained(self, leaf: _Leaf) -> bool:
        """Whether it may be words that the application wrote itself."""
        text = leaf.text.strip().rstrip(".…")
        is_label = not text or (" " not in text and (text.islower() or text.isupper() or not text.isalpha()))
        if (not text or is_masked(text)) and leaf.rank < _VAGUE:
            return True
        is_words = is_prose(text) or leaf.rank == 0 or (leaf.rank < _NOT_PLAIN and not is_label)
        return is_words and not (text and self._evidence and self._evidence.explains(text))

    def _decide(self, borne: list[_Leaf], leaves: list[_Leaf]) -> str | Unread:
        texts = {leaf.text for leaf in borne}
        rivals = [leaf for leaf in leaves if leaf.text not in texts and self._is_unexplained(leaf)]
        if self._side == "output":
            borne = [leaf for leaf in borne if not any(map(_HELD_BACK, leaf.keys))]
            borne = [
                leaf for leaf in borne if not (self._is_held_back and self._is_said(leaf) and leaf.rank > 0)
            ]
        if not (candidates := borne + rivals):
            return Unread.UNDECIDED
        place = min((leaf.depth, leaf.rank) for leaf in candidates)
        best = [leaf for leaf in candidates if (leaf.depth, leaf.rank) == place]
        leaf, is_alone = best[0], len({leaf.text.strip() for leaf in candidates}) == 1
        if leaf.rank < _NOT_PLAIN and len({each.text for each in best}) == 1:
            if leaf.text in texts or leaf.rank < _VAGUE or not borne:
                return _text_of(leaf)
        elif self._is_own_json(borne):
            return self._dump.text
        elif is_alone and borne:
            return _text_of(leaf)
        is_verbatim = self._side == "input" and any(map(self._is_said, borne)) and leaf.rank >= _VAGUE
        return self._said if is_verbatim else Unread.UNDECIDED

    def _is_own_json(self, borne: list[_Leaf]) -> bool:
        """Whether it is a structured reply to which the application has added, or from which it has taken."""
        return self._structured is not None and not self._is_frameworks and not any(map(self._is_said, borne))

    def _without_evidence(self, leaves: list[_Leaf]) -> str | Unread:
        unexplained = list(filter(self._is_unexplained, leaves))
        spoken = {leaf.text for leaf in leaves if leaf.is_spoken}
        named = [leaf for leaf in unexplained if leaf.text and leaf.rank < _NOT_PLAIN]
        named = [leaf for leaf in named if leaf.text in spoken or leaf.depth == 0]
        if named and not (self._said and self._side == "input"):
            place = min((leaf.depth, leaf.rank) for leaf in named)
            best = [leaf for leaf in named if (leaf.depth, leaf.rank) == place]
            return _text_of(best[0]) if len({leaf.text for leaf in best}) == 1 else Unread.UNDECIDED
        if self._is_held_back or any(leaf.text for leaf in unexplained):
            return Unread.UNDECIDED if self._side == "output" or not self._is_partial else Unread.EMPTY
        if self._is_pending:
            return Unread.PENDING
        return Unread.EMPTY if self._is_partial else Unread.NO_WORDS


def _is_retouched(text: str, said: str) -> bool:
    """Whether they have mostly the same words, as after markup is taken out or links are put in."""
    one, other = (set(re.findall(r"\w+", each.lower())) for each in (text, said))
    return len(one & other) > max(3, 0.7 * len(one), 0.7 * len(other))


def _text_of(leaf: _Leaf) -> str | Unread:
    if is_masked(leaf.text):
        return Unread.MASKED
    return leaf.text if type(leaf.text) is str and leaf.text else Unread.UNDECIDED


def _structure_of(said: str) -> Value:
    text = said.strip().removeprefix("```json").strip("`\n ")
    return parse_json(text) if text.startswith(("{", "[")) else None
