"""Lists the paths that have a value in the data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from spanscore.commands.preview.report import FieldReport
from spanscore.spans.fields import FIELD_NAMES
from spanscore.spans.subject import Subject, Value
from spanscore.spans.values import parse_json
from spanscore.tasks.comparisons import is_empty, kind_of
from spanscore.tasks.paths import parse_path

MAX_PATHS = 5000
_MAX_MEMBERS = 50
_QUOTED_OR_INDEX = re.compile(r'("[^"]*")|\[\d+\]')


def structure_of(value: Value) -> Value:
    """The list or object that a value is, or that it holds as JSON text. Otherwise None."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return parse_json(value)
    return value if isinstance(value, list | dict) else None


def paths_of(subject: Subject, depth: int) -> Iterator[tuple[str, Value]]:
    """Each path as a config would write it, going `depth` steps into lists, objects and JSON text."""
    tops = [(name, subject.field(name)) for name in FIELD_NAMES]
    tops += [("attributes" + _steps(key), value) for key, value in subject.attributes_under("").items()]
    tops += [("resource" + _steps(key), value) for key, value in subject.resource.items()]
    for path, value in tops:
        yield from _with_members(path, value, depth)


def _with_members(path: str, value: Value, depth: int) -> Iterator[tuple[str, Value]]:
    if value is None:
        return
    yield path, value
    if depth and (inner := structure_of(value)):
        if isinstance(inner, list):
            members = [(f"{path}[0]", inner[0])] if depth > 1 else []
        else:
            members = [(path + _steps(str(key)), member) for key, member in inner.items()]
        for member_path, member in members[:_MAX_MEMBERS]:
            yield from _with_members(member_path, member, depth - 1)


def _steps(key: str) -> str:
    if re.fullmatch(r"[\w@$][\w@$/:-]*(\.[\w@$][\w@$/:-]*)*", key):
        return re.sub(r"\.(0|[1-9][0-9]*)(?=\.|$)", r"[\1]", "." + key)
    return '."' + key.replace('"', '""') + '"'


class Census:
    """How often each path is present. The items of a flattened list count as one path, with [*]."""

    def __init__(self) -> None:
        self.subjects = 0
        self._counts: Counter[str] = Counter()
        self._samples: dict[str, Value] = {}

    def add(self, subjects: Iterable[Subject]) -> None:
        for subject in subjects:
            self.subjects += 1
            found = paths_of(subject, depth=1)
            present = {
                listed: value for path, value in found if (listed := self._listed(path, value, subject))
            }
            for path, value in present.items():
                if path in self._counts or len(self._counts) < MAX_PATHS:
                    self._counts[path] += 1
                    if is_empty(self._samples.get(path)):
                        self._samples[path] = value

    def _listed(self, path: str, value: Value, subject: Subject) -> str | None:
        """The path as it is listed, or None if a config that gave it would not get this value.

        A longer key may hide the value, and no path names an empty key.
        """
        general = _QUOTED_OR_INDEX.sub(lambda match: match[1] or "[*]", path)
        if general in self._counts:
            return general
        if len(self._counts) >= MAX_PATHS:
            return None
        with suppress(ValueError):
            if general != path and value in (parse_path(general).read(subject) or ()):
                return general
            if repr(parse_path(path).read(subject)) == repr(value):  # NaN is not equal to itself.
                return path
        return None

    def report(self) -> list[FieldReport]:
        """Fields first, then attributes, then the resource."""
        order = sorted(self._counts, key=lambda path: (path.startswith(("attributes", "resource")), path))
        return [
            FieldReport(path, self._counts[path], _type_of(self._samples[path]), self._samples[path])
            for path in order
        ]


def _type_of(value: Value) -> str:
    return "JSON text" if isinstance(value, str) and structure_of(value) is not None else str(kind_of(value))
