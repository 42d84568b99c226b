"""Paths: how a config names a value on a subject."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from operator import methodcaller

from spanscore.spans.fields import FIELD_NAMES, RECORDED
from spanscore.spans.subject import Subject, Value
from spanscore.tasks.walk import EVERY, Step, Steps, look_up, splits, walk, whole_key
from spanscore.util.wording import nearest

WINDOW_FIELDS = frozenset({"spans", "conversation"})
FIELDS = frozenset(FIELD_NAMES) | WINDOW_FIELDS
ROOTS = FIELDS | {"attributes", "resource", *RECORDED.values()}

_QUOTED = r'"(?:[^"]|"")+"'
_KEY = rf"(?:[\w@$][\w@$/:-]*|{_QUOTED})"
_SUBSCRIPT = rf"\[\s*(?:-?[0-9]+|\*|{_QUOTED}|'[^']+')\s*\]"
PATTERN = rf"(?![0-9]){_KEY}(?:\.{_KEY}|{_SUBSCRIPT})*"
_SURROGATE = r"[\ud800-\udfff]"  # No key holds one, and protobuf raises when asked for it.
_MAX_STEPS = 64


@dataclass(frozen=True, slots=True)
class Path:
    text: str
    root: str
    """A field's name, `attributes` or `resource`."""
    steps: Steps
    read: Callable[[Subject], Value]


@cache
def parse_path(text: str, *, bare_keys: bool = True) -> Path:
    """With `bare_keys`, a path that starts with no known name reads an attribute or a dataset's column."""
    text = text.strip()
    if not re.fullmatch(PATTERN, text) or re.search(_SURROGATE, text):
        raise ValueError(
            'write a path such as output or attributes.metadata.tags[0], with odd keys in "double quotes"'
        )
    steps = steps_of(text)
    root, dot, key = str(steps[0]).partition(".")
    if root in ROOTS:
        return _path(text, root, (key, *steps[1:]) if dot else steps[1:])
    if not text.startswith('"'):
        _refuse_mistakes(text, root, bare_keys=bare_keys)
    return _path(text, "attributes", steps)


def steps_of(text: str) -> Steps:
    if len(steps := tuple(_steps(text))) > _MAX_STEPS:
        raise ValueError(f"a path has at most {_MAX_STEPS} steps")
    return steps


def path_named(name: str) -> Path:
    """Where a variable looks when nothing maps it."""
    return _path(name, name, ()) if name in ROOTS else _path(name, "attributes", (name,))


def _refuse_mistakes(text: str, root: str, *, bare_keys: bool) -> None:
    if root == "$":
        raise ValueError("write the path without JSONPath's $, such as output or attributes.output.value")
    if guess := nearest(root, ROOTS, cutoff=0.85 if bare_keys else 0.75):
        raise ValueError(
            f"{root} is not a field; did you mean {guess}? "
            f"For an attribute or a column, write attributes.{text}"
        )
    if not bare_keys:
        raise ValueError(f"{root} is not a field; write attributes.{text} or resource.{text}")


def _steps(text: str) -> Iterator[Step]:
    for token in re.findall(f"{_SUBSCRIPT}|{_KEY}", text):
        step = token[1:-1].strip() if token.startswith("[") else token
        if step == "*":
            yield EVERY
        elif step[0] in "\"'":
            yield step[1:-1].replace('""', '"')
        elif re.fullmatch("0|-?[1-9][0-9]*", step):
            yield int(step)
        else:
            yield step


def _path(text: str, root: str, steps: Steps) -> Path:
    return Path(text, root, steps, _reader(root, steps))


def _reader(root: str, steps: Steps) -> Callable[[Subject], Value]:
    if root == "attributes":
        return _attribute_reader(steps)
    if root == "resource":
        return _resource_reader(steps)
    if steps and root in RECORDED:
        return _text_reader(root, steps)
    if steps:
        return lambda subject: walk(subject.field(root), steps)
    return methodcaller("field", root)


def _text_reader(field: str, steps: Steps) -> Callable[[Subject], Value]:
    """The text may have been taken out of the JSON that the path walks into, or be JSON itself."""

    def read(subject: Subject) -> Value:
        value = walk(subject.field(RECORDED[field]), steps)
        return walk(subject.field(field), steps) if value is None else value

    return read


def _resource_reader(steps: Steps) -> Callable[[Subject], Value]:
    key = whole_key(steps)

    def read(subject: Subject) -> Value:
        if key and (value := subject.resource.get(key)) is not None:
            return value
        return walk(subject.resource, steps) if steps else dict(subject.resource)

    return read


def _attribute_reader(steps: Steps) -> Callable[[Subject], Value]:
    if not splits(steps):
        return lambda subject: walk(dict(subject.attributes_under("")), steps)
    key = whole_key(steps)

    def read(subject: Subject) -> Value:
        if key and (value := subject.attribute(key)) is not None:
            return value
        return look_up(subject.attribute, subject.attributes_under, steps)

    return read
