"""Parses what programs write in place of text: JSON, whole or cut, objects' reprs, and a stream's frames."""

import re
from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

from spanscore.spans.subject import Value
from spanscore.spans.values import MAX_DEPTH, as_text, join_surrogates, parse_json

_CLASS = r"(?:[\w$]{1,80}\.){0,12}_?[A-Z]{1,20}[a-z][\w$]{0,80}"
_OPAQUE = re.compile(
    r"<(?:[\w.]+ (?:object|at 0x)|(?:class|function|bound method) ['\w.<>]+(?: at| of|>)"
    rf"|{_CLASS}(?:\(|: | \[| \d| \w+=|>$))[^\n]*(?<!/)(?<=>)"
    r"|\[object \w+\]|(?:[\w$]+\.)+[\w$/]+@[0-9a-f]{5,8}|System\.[\w.]+`\d\S+"
    r"|(?:[A-Z]\w+\.){2,12}[A-Z][a-z]+[A-Z]\w+|Promise \{ <pending> \}"
    r"|<(?:not |non-?|un)seriali[sz]able[^>\n]*>"
)
_OBJECT = re.compile(
    rf"""[\[(]{{0,4}}(?:{_CLASS}(?:\[\w+\])?(?:[(\[]| ?\{{)"""
    rf"""\s*(?:\w+ ?=|{_CLASS}\(|\)$|[\[{{]*['"])|<{_CLASS}[(: ])"""
    r"""|[a-z_]+=(?:[^\s'"]* [a-z_]+=|['"\[{<])"""
)
_LITERAL = re.compile(r"""[\[(\s]{0,40}(?:\{\s*['"]|(?<=[\[(\s])['"])""")
_FRAME = re.compile(r"""^(?:data: ?|[0-9a-z]:(?=["{\[]))([^\r\n]*)""", re.MULTILINE)
_STREAM = re.compile(
    r"""(?:(?:event|id|retry|):[^\n]*\n+){0,4}data:[^\n]*\n(?:\r?\n|data:)|data: \{"|[0f]:["{]"""
)
_MAY_BE_DUMP = re.compile(
    r"""\s*+(?:[\[{<(:]|[\w.$]{1,200}+(?:[(\[=@`/]| ?\{)|(?:data|event|id|retry|0|f):|[A-Z]\w*+\.[A-Z])"""
)
_TOKEN = re.compile(
    # Most members have a simple value, which is read with its key to save a turn of the loop.
    r"""[\s,]*+(?:(?:_*+(?P<key>\w++) ?= ?|['"](?P<quoted_key>\w++)['"]: ?)"""
    r"""(?:(?P<simple>None|null|True|False|\d{1,15}+|'[^'\\]*+')(?=, ?['"]|,? \w+ ?=| ?[)\]}]|$))?"""
    r"""|b?(?P<text>'(?:[^'\\]++|\\.)*+|"(?:[^"\\]++|\\.)*+)(?P<closed>['"])?"""
    r"|(?P<name>[\w.$]*+)(?:(?<=\w)\[\w++\](?=\()| (?=\{))?(?P<open>[(\[{])"
    r"|(?P<close>[)\]}])|(?P<colon>:)|(?P<angle><(?:[^<>]++|<[^<>]*+>|(?<=-)>)*+>?)"
    r"""|(?P<word>[^\s,:()\[\]{}]++))""",
    re.DOTALL,
)
_END_OF_BARE_TEXT = re.compile(r",? \w{1,60} ?=|,\s|\s?[)\]}](?=[,)\]}]|\s[)\]}]|\s?$)|$")
_ENUM = re.compile(r"<[\w.]+: '([^']*)'>")
_ESCAPE = re.compile(
    r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U(00(?:0[0-9a-f]|10)[0-9a-f]{4})|(.))", re.DOTALL
)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}
_CONSTANTS = {"None": None, "null": None, "True": True, "true": True, "False": False, "false": False}
_MESSAGE_CLASS = re.compile(r"(User|Human|System|AI|Ai|Assistant|Tool)\w*Message")
_PART_CLASSES = {"ToolCall": "tool_call", "ToolCallResult": "tool_result", "ToolResult": "tool_result"}
_QUOTED_REPR = re.compile(rf'"<?{_CLASS}\(\w+=| at 0x[0-9a-f]+>"')


class Dump(Struct, gc=False):
    """A recorded value that is serialised data, not plain text."""

    text: str
    value: Value
    """As JSON would hold it. An object is a dict of its members."""
    form: Literal["json", "literal", "object", "frames"]
    """A literal is Python's dict or list, or JSON that is cut short."""
    is_cut: bool = False
    is_opaque: bool = False
    """It has a part that shows no content, such as `<generator object at 0x1>`."""

    def holds_reprs(self) -> bool:
        """Whether it is JSON into which a library has written the objects that it could not encode."""
        return _QUOTED_REPR.search(self.text) is not None


def _dropped(_text: str) -> None:
    return None


def read_dump(recorded: Value, cut_text: Callable[[str], Value] = _dropped) -> Dump | None:
    """None for plain text. A string in it that may be cut short is replaced by `cut_text(string)`."""
    if type(recorded) is not str:
        return Dump(as_text(recorded) or "", recorded, "json") if type(recorded) in (dict, list) else None
    if not _MAY_BE_DUMP.match(recorded):
        return None
    text = recorded.strip()
    if text[0] in "[{" and (value := parse_json(text)) is not None:
        return Dump(recorded, value, "json")
    if _OPAQUE.fullmatch(text) and "</" not in text:
        return Dump(recorded, None, "object", is_opaque=True)
    if _STREAM.match(recorded):
        frames = [frame for frame in _FRAME.findall(recorded) if frame != "[DONE]"]
        return Dump(recorded, list(map(_frame, frames)), "frames")
    if _LITERAL.match(text):
        return _parse(text, Dump(recorded, None, "literal"), cut_text)
    return _parse(text, Dump(recorded, None, "object"), cut_text) if _OBJECT.match(text) else None


def _frame(data: str) -> Value:
    parsed = parse_json(data) if data.startswith(("{", "[", '"')) else None
    return data if parsed is None else parsed


class _Container(Struct, gc=False):
    """What has been read since a bracket opened."""

    name: str = ""
    bracket: str = ""
    items: list[Value] = field(default_factory=list)
    members: dict[str, Value] = field(default_factory=dict)
    key: str | None = None

    def add(self, value: Value) -> None:
        if self.key is None:
            self.items.append(value)
        else:
            self.members[self.key], self.key = value, None

    def value(self) -> Value:
        if self.members or (self.bracket == "{" and not self.items):
            if role := _MESSAGE_CLASS.match(self.name):
                self.members.setdefault("role", role[1].lower())
            elif self.name in _PART_CLASSES:
                self.members.setdefault("type", _PART_CLASSES[self.name])
            return self.members | {"args": self.items} if self.items else self.members
        return self.items[0] if self.name and len(self.items) == 1 else self.items


def _parse(text: str, dump: Dump, cut_text: Callable[[str], Value]) -> Dump | None:
    """Reads the syntax that the reprs of Python, Java and Kotlin share. None if prose stands around it."""
    stack, position = [_Container()], 0
    while len(stack) < MAX_DEPTH and (token := _TOKEN.match(text, position)):
        top, position, kind = stack[-1], token.end(), token.lastgroup
        if kind == "simple":
            key, quoted_key, word = token.group(1, 2, 3)
            top.members[key or quoted_key] = (
                word[1:-1] if word[0] == "'" else int(word) if word.isdecimal() else _CONSTANTS[word]
            )
        elif kind in ("key", "quoted_key"):
            top.key = token[kind]
        elif kind == "closed":
            top.add(_unescaped(token["text"][1:]))
        elif kind == "open":
            stack.append(_Container(token["name"], token[kind]))
        elif kind == "text":
            top.add(cut_text(_unescaped(token[kind][1:])))
            dump.is_cut = True
        elif kind == "angle":
            top.add(enum[1] if (enum := _ENUM.fullmatch(token[kind])) else None)
            dump.is_opaque |= not enum
        elif len(stack) == 1 and top.key is None:
            if token["word"] != "...":
                return None
        elif kind == "close" and len(stack) > 1:
            dump.is_opaque |= bool(top.name) and not top.items and not top.members
            stack[-2].add(top.value())
            stack.pop()
        elif kind == "colon" and top.items:
            top.key = str(top.items.pop())[:100]
        elif kind == "word":
            end = _END_OF_BARE_TEXT.search(text, position) if top.key and dump.form == "object" else None
            position = end.start() if end else position
            word = text[token.start(kind) : position]
            is_whole = " " not in word and end is not None and bool(end[0].strip(", \n"))
            top.add(_constant(word, str if is_whole else cut_text))
    dump.is_cut |= len(stack) > 1
    while len(stack) > 1:
        stack[-2].add(stack[-1].value())
        stack.pop()
    return _finished(dump, stack[0])


def _finished(dump: Dump, whole: _Container) -> Dump | None:
    if whole.members:  # Pydantic's str() of a model has no class around it.
        dump.value = whole.members
        is_prose = whole.items or not re.search(r"""=['"\[{]""", dump.text)
        return None if is_prose and not dump.is_cut else dump
    if len(whole.items) == 1:
        dump.value = whole.items[0]
        return dump
    is_sequence = all(type(item) is dict for item in whole.items)
    return Dump(dump.text, whole.items, "frames", dump.is_cut) if is_sequence else None


def _constant(word: str, as_value: Callable[[str], Value]) -> Value:
    if word in _CONSTANTS:
        return _CONSTANTS[word]
    number = parse_json(word) if word[0] in "-0123456789" else None
    return number if type(number) in (int, float) else as_value(word)


def _unescaped(text: str) -> str:
    return join_surrogates(_ESCAPE.sub(_character, text)) if "\\" in text else text


def _character(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2] or escape[3]
    return chr(int(code, 16)) if code else _CONTROLS.get(escape[4], escape[4])
