"""Picks the question or the answer out of a dump, by what the trace's model calls show was said."""

import json
import re
from collections.abc import Callable
from enum import Enum

from msgspec import Struct

from spanscore.spans.dumps import Dump, read_dump
from spanscore.spans.leaves import (
    HELD_BACK,
    NOT_PLAIN,
    PLAIN_KEYS,
    VAGUE,
    CutText,
    Leaf,
    Leaves,
    Side,
    closing_message,
    normal_key,
)
from spanscore.spans.messages import is_plain, without_thoughts
from spanscore.spans.placeholders import NULLS, is_masked
from spanscore.spans.subject import Value
from spanscore.spans.values import as_text, parse_json

_KEYS_OF_THE_REPLY = ("raw", "completion")
"""These hold the model's raw reply, which the application may have replaced."""
_FAILED_RESPONSE = re.compile(r"<\w*Response [^>]*\[[45]\d\d").match
_OPENS_A_DUMP = re.compile(r"""(?:b['"]|[&#])?[\w.:$]{0,200} ?[(\[{<]""").match
_QUOTED = re.compile(r"""(['"])((?:(?!\1)[^\\]|\\.)*+)\1""").findall
_ENDS = frozenset(")]}>'\"")
_ODD_ENDS = _ENDS | {"\n"}
_PIECE_STARTS = re.compile(r"""(?:^|[\n>"\]:.!?。])[\s*]*$""").search
_PIECE_ENDS = re.compile(r"""[ *]*(?:$|[\r\n<"\[])""").match


class Unread(Enum):
    """Why a recorded value gives no text."""

    EMPTY = "it is a dump with nothing readable in it"
    NO_WORDS = "it is a dump that holds no words"
    UNDECIDED = "it is a dump, and nothing shows which part of it the user saw"
    PENDING = "its chat ends without an answer, as when a run is paused for a tool"
    MASKED = "the content was redacted"
    ERROR = "the span failed, and its output is only the error"


class Evidence(Struct):
    """What a trace's model calls show was said, against which the texts in a dump are checked."""

    said: str | None
    """The last reply, or the user's last message in the first call."""
    said_elsewhere: Callable[[str], bool]
    """Whether a text is another reply or a tool's argument or, for a question, in the first prompt."""
    explains: Callable[[str], bool]
    """Whether the calls were given a text, or made it."""
    arguments: Value = None
    """Those of the last reply's tool call, which is one way to give a structured reply."""


def words_in(
    recorded: Value, side: Side, gather: Callable[[], Evidence] | None, *, is_state: bool = False
) -> str | Unread:
    """What the user said or saw, of an agent's or a chain's recorded input or output.

    JSON that the evidence does not explain is the application's own and is returned whole, unless
    `is_state` says that it is a framework's state.
    """
    if (dump := read_dump(recorded, CutText)) is None:
        return _plain_text(str(recorded), side, gather)
    if (words := _chat_words(dump, side)) is not None:
        # A framework may make a message of any result, with `str()`. The user's own words may look the same.
        inner = read_dump(words) if side == "output" and type(words) is str else None
        return words_in(words, side, gather) if inner and inner.form == "object" else words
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
    """Kept, since the application may have rewritten the reply. Only quotes, thoughts and the like go."""
    if not text or (
        is_plain(text) and text[0] != '"' and text[-1] not in _ODD_ENDS and not text.startswith("assistant: ")
    ):
        return text
    evidence = gather() if gather else None
    said = evidence.said if evidence else None
    if said and text in (said, f"{said}\n", f"assistant: {said}"):
        return said
    if said and evidence and (rest := _syntax_around(said, text)):
        others = [quoted for _, quoted in _QUOTED(rest) if is_prose(quoted) or is_masked(quoted)]
        is_contested = HELD_BACK(rest.lower()) or not all(map(evidence.explains, others))
        return Unread.UNDECIDED if is_contested else said
    if text[0] == '"' and type(inner := parse_json(text)) is str and (inner == said or "\\" in text):
        return words_in(inner, side, gather)
    if is_masked(text):
        return Unread.MASKED
    if text in NULLS:
        return Unread.EMPTY
    return (without_thoughts(text) or Unread.EMPTY) if side == "output" else text


def _syntax_around(said: str, text: str) -> str | None:
    """The rest of the text, if it is a dump of `said` in a language that `read_dump` does not know."""
    if not _OPENS_A_DUMP(text):
        return None
    for written in (
        said,
        json.dumps(said, ensure_ascii=False)[1:-1],
        json.dumps(said)[1:-1],
        repr(said)[1:-1],
    ):
        before, found, after = text.partition(written)
        is_inside = sum(map(before.count, "([{<")) > sum(map(before.count, ")]}>"))
        if (
            found
            and is_inside
            and len(before) > 1
            and before.rstrip()[-1] in "=:([{\"'"
            and after[-1:] in _ENDS
        ):
            return before + after
    return None


def _chat_words(dump: Dump, side: Side) -> str | Unread | None:
    """For a dump that is a chat, or a state that holds one and has no plain key beside it."""
    chat = dump.value
    if type(chat) is dict:
        if any(PLAIN_KEYS[side].get(normal_key(key), VAGUE) < VAGUE and value for key, value in chat.items()):
            return None
        chat = chat.get("messages", [chat])
    if dump.is_cut or dump.form != "json" or (message := closing_message(chat, side)) is None:
        return None
    if message.withheld:
        return Unread.MASKED
    if side == "input":
        return message.text or Unread.NO_WORDS
    if message.results:
        return None  # A tool's result may be the answer, if the trace bears that out.
    is_answer = message.role == "assistant" and not message.calls
    return (message.text or Unread.NO_WORDS) if is_answer else Unread.PENDING


class _DumpReading:
    """Chooses among the texts of one dump. A text is *borne out* if the model calls show that it was said."""

    def __init__(self, dump: Dump, side: Side, evidence: Evidence | None) -> None:
        self._dump, self._side, self._evidence = dump, side, evidence
        self._ranks = PLAIN_KEYS[side]
        self._said = (evidence and evidence.said) or ""
        self._structured = _structure_of(self._said)
        """The value of what was said, if that is JSON."""
        self._leaves: Leaves

    def words(self, *, is_state: bool) -> str | Unread:
        dump, said = self._dump, self._said
        if self._structured is not None and dump.value == self._structured:
            return dump.text if dump.form == "json" else said
        if self._evidence and dump.value == self._evidence.arguments and len(dump.value) > 1:
            return dump.text if dump.form == "json" else str(as_text(dump.value))
        if self._side == "input" and dump.text in said:
            return dump.text
        if self._holds_only_what_was_said():
            return said
        self._leaves = Leaves(dump, self._side, said, self._structured)
        for leaf in (leaves := self._leaves.all):
            leaf.text = self._text_meant(leaf)
        if borne := self._borne_out(leaves):
            return self._decide(borne, leaves)
        if not (is_state or self._leaves.is_from_framework or dump.holds_reprs()):
            return dump.text
        return self._without_evidence(leaves)

    def _holds_only_what_was_said(self) -> bool:
        """The usual dump, which needs no search: its one plain key holds what was said, and no other text."""
        members = self._dump.value if type(self._dump.value) is dict else {}
        plain = [value for key, value in members.items() if normal_key(key) in self._ranks]
        others = (value for value in members.values() if value != self._said)
        return (
            bool(self._said)
            and plain == [self._said]
            and not any(v is True or isinstance(v, str) for v in others)
        )

    def _text_meant(self, leaf: Leaf) -> str:
        """What was said, where the leaf is its cut start or a log of it. Otherwise the leaf's own text."""
        said, is_named = self._said, leaf.rank < NOT_PLAIN
        text = without_thoughts(leaf.text) if self._side == "output" else leaf.text
        if type(leaf.text) is CutText:
            start = text.rstrip(". …")
            is_of_it = start and (said.startswith(start) or (is_prose(start) and start in said))
            return leaf.text if not is_of_it else said if is_named or is_prose(start) else ""
        if not is_prose(said) or said not in text:
            return text
        adds_to_it = self._side == "output" and (is_named or text.startswith(said))
        return text if (adds_to_it or leaf.rank == 0) and text != f"assistant: {said}" else said

    def _is_said(self, leaf: Leaf) -> bool:
        return bool(self._said) and leaf.text.strip() == self._said.strip()

    def _borne_out(self, leaves: list[Leaf]) -> list[Leaf]:
        if (evidence := self._evidence) is None:
            return []
        whole = [leaf for leaf in leaves if leaf.text.strip() and type(leaf.text) is str]
        borne = list(filter(self._is_part_of_said, whole))
        if self._side == "output" or not borne:
            others = (leaf for leaf in whole if leaf.rank < VAGUE and not self._is_part_of_said(leaf))
            borne += [
                leaf
                for leaf in others
                if _is_retouched(leaf.text, self._said)
                or evidence.said_elsewhere(leaf.text.strip().rstrip(".…"))
            ]
        return [
            leaf for leaf in borne if leaf.rank == 0 or is_prose(leaf.text) or self._is_said(leaf)
        ] or borne

    def _is_part_of_said(self, leaf: Leaf) -> bool:
        """Under a vague key, the text must be a whole line or sentence of what was said, not just occur."""
        text, said = leaf.text.strip(), self._said
        if self._is_said(leaf) or (is_prose(said) and said in text):
            return True
        if text not in said:
            return False
        if leaf.rank == NOT_PLAIN:
            return is_prose(text) and (
                is_piece_of(said, text) or (self._side == "input" and text[-1] in "?.!")
            )
        return self._side == "input" or is_prose(text) or (leaf.rank < VAGUE and is_piece_of(said, text))

    def _is_unexplained(self, leaf: Leaf) -> bool:
        """Whether it may be words that the application wrote itself."""
        text = leaf.text.strip().rstrip(".…")
        is_label = not text or (" " not in text and (text.islower() or text.isupper() or not text.isalpha()))
        if (not text or is_masked(text)) and leaf.rank < VAGUE:
            return True
        is_words = is_prose(text) or leaf.rank == 0 or (leaf.rank < NOT_PLAIN and not is_label)
        return is_words and not (text and self._evidence and self._evidence.explains(text))

    def _decide(self, borne: list[Leaf], leaves: list[Leaf]) -> str | Unread:
        texts = {leaf.text for leaf in borne}
        rivals = [leaf for leaf in leaves if leaf.text not in texts and self._is_unexplained(leaf)]
        if self._side == "output":
            borne = [leaf for leaf in borne if not any(map(HELD_BACK, leaf.keys))]
            borne = [
                leaf
                for leaf in borne
                if not (self._leaves.is_held_back and self._is_said(leaf) and leaf.rank > 0)
            ]
        if not (candidates := borne + rivals):
            return Unread.UNDECIDED
        place = min((leaf.depth, leaf.rank) for leaf in candidates)
        best = [leaf for leaf in candidates if (leaf.depth, leaf.rank) == place]
        leaf, is_alone = best[0], len({leaf.text.strip() for leaf in candidates}) == 1
        if leaf.rank < NOT_PLAIN and len({each.text for each in best}) == 1:
            is_contested = leaf.keys[-1] in _KEYS_OF_THE_REPLY and any(
                rival.depth <= leaf.depth for rival in rivals
            )
            if (leaf.text in texts and not is_contested) or leaf.rank < VAGUE or not borne:
                return _text_of(leaf)
        elif self._is_own_json(borne):
            return self._dump.text
        elif is_alone and borne:
            return _text_of(leaf)
        is_verbatim = self._side == "input" and any(map(self._is_said, borne)) and leaf.rank >= VAGUE
        return self._said if is_verbatim else Unread.UNDECIDED

    def _is_own_json(self, borne: list[Leaf]) -> bool:
        """Whether it is a structured reply to which the application has added, or from which it has taken."""
        return (
            self._structured is not None
            and not self._leaves.is_from_framework
            and not any(map(self._is_said, borne))
        )

    def _without_evidence(self, leaves: list[Leaf]) -> str | Unread:
        unexplained = list(filter(self._is_unexplained, leaves))
        spoken = {leaf.text for leaf in leaves if leaf.is_spoken}
        named = [leaf for leaf in unexplained if leaf.text and leaf.rank < NOT_PLAIN]
        named = [leaf for leaf in named if leaf.text in spoken or leaf.depth == 0]
        if named and not (self._said and self._side == "input"):
            place = min((leaf.depth, leaf.rank) for leaf in named)
            best = [leaf for leaf in named if (leaf.depth, leaf.rank) == place]
            return _text_of(best[0]) if len({leaf.text for leaf in best}) == 1 else Unread.UNDECIDED
        if self._leaves.is_held_back or any(leaf.text for leaf in unexplained):
            return Unread.UNDECIDED if self._side == "output" or not self._leaves.is_partial else Unread.EMPTY
        if self._leaves.is_pending:
            return Unread.PENDING
        return Unread.EMPTY if self._leaves.is_partial else Unread.NO_WORDS


def _is_retouched(text: str, said: str) -> bool:
    """Whether they have mostly the same words, as after markup is taken out or links are put in."""
    one, other = (set(re.findall(r"\w+", each.lower())) for each in (text, said))
    return len(one & other) > max(3, 0.7 * len(one), 0.7 * len(other))


def _text_of(leaf: Leaf) -> str | Unread:
    if is_masked(leaf.text):
        return Unread.MASKED
    return leaf.text if type(leaf.text) is str and leaf.text else Unread.UNDECIDED


def _structure_of(said: str) -> Value:
    text = said.strip().removeprefix("```json").strip("`\n ")
    return parse_json(text) if text.startswith(("{", "[")) else None
