"""A dataset's row as a subject, and a plan made to fit rows."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import TypeAlias

import msgspec
from xxhash import xxh3_64_digest

from spanscore.sources.platforms import CellReader, reader_for, unwrapper_for
from spanscore.spans.span import LONGEST_NAME
from spanscore.spans.subject import Subject, Target, Value
from spanscore.tasks.paths import parse_path
from spanscore.tasks.plan import Binding, Plan
from spanscore.tasks.variables import Variable
from spanscore.util.errors import BadInput

Cells: TypeAlias = dict[str, Value]

_COLUMNS_SHOWN = 12
_encode = msgspec.msgpack.Encoder().encode


class _Header(dict[str, str | None]):
    """Which column a name finds, if any. Letter case and surrounding spaces matter only to break a tie."""

    def __init__(self, columns: Iterable[str]) -> None:
        super().__init__((column, column) for column in columns)
        self._columns = list(self)
        self.readers: dict[str, CellReader | None] = {}

    def find_reader(self, name: str) -> CellReader | None:
        if (column := self[name]) is None:
            self.readers[name] = reader_for(name, self._columns)
        else:
            self.readers[name] = unwrapper_for(name, self._columns) or itemgetter(column)
        return self.readers[name]

    def __missing__(self, name: str) -> str | None:
        found = [column for column in self._columns if column.strip().casefold() == name.casefold()]
        if len(found) > 1:
            raise BadInput(f"{name} could mean the column {found[0]!r} or {found[1]!r}; rename one")
        column = self[name] = found[0] if found else None
        return column


_header_of = lru_cache(maxsize=256)(_Header)


class Row:
    __slots__ = ("_identity", "cells", "header", "number", "sampling_key", "size")

    def __init__(self, number: int, cells: Cells) -> None:
        try:
            content = _encode([value for value in cells.values() if value is not None])
        except (OverflowError, UnicodeEncodeError, RecursionError) as error:
            raise BadInput(f"row {number} cannot be read: {error}") from None
        self.number = number
        self.size = len(content)
        self.sampling_key = b"row %d " % number
        # With the content in it, the scores of two datasets are not taken for repeats of each other.
        self._identity = self.sampling_key + xxh3_64_digest(content)
        self.cells = cells
        self.header = _header_of(tuple(cells))

    @property
    def resource(self) -> Mapping[str, Value]:
        cells = self.cells.items()
        return {key.removeprefix("resource."): value for key, value in cells if key.startswith("resource.")}

    def has_column(self, name: str) -> bool:
        return self.header[name] is not None

    def cell(self, name: str) -> Value:
        column = self.header[name]
        return None if column is None else self.cells[column]

    def field(self, name: str, /) -> Value:
        readers = self.header.readers
        read = readers[name] if name in readers else self.header.find_reader(name)
        return None if read is None else read(self.cells)

    def attribute(self, key: str, /) -> Value:
        value = self.cell(key)
        if value is None and (value := self.cell("attributes." + key)) is None:
            return self.field(key)
        return value

    def attributes_under(self, prefix: str, /) -> Mapping[str, Value]:
        cells = ((column.removeprefix("attributes."), value) for column, value in self.cells.items())
        return {key: value for key, value in cells if key.startswith(prefix) and value is not None}

    def why_missing(self, field: str, /) -> str | None:
        return "its cell is empty" if self.has_column(field) else None

    def columns_in_words(self) -> str:
        columns = list(self.cells)
        return ", ".join(map(repr, columns[:_COLUMNS_SHOWN])) + (", …" if columns[_COLUMNS_SHOWN:] else "")

    def looks_like_a_header(self, column: str) -> bool:
        return any(str(value).strip().casefold() == column.casefold() for value in self.cells.values())

    def target(self) -> Target:
        session = self.field("session_id")
        # LangSmith's runs have their project's id in that column.
        is_session = type(session) in (str, int) and not self.has_column("run_type")
        return Target(
            self._identity,
            session_id=str(session)[:LONGEST_NAME] if is_session else None,
            row=self.number,
        )


def for_rows(plan: Plan, mapped_by_hand: Collection[str] = ()) -> Plan:
    """Filters and scopes do not apply, and a column named like a variable wins unless `mapped_by_hand`."""

    def fitted(binding: Binding) -> Binding:
        variables = tuple(_on_rows(v, binding, v.name in mapped_by_hand) for v in binding.variables)
        return replace(binding, origin=replace(binding.origin, scope="span"), variables=variables)

    tasks = (
        replace(task, scope="span", filter=None, always=None, bindings=tuple(map(fitted, task.bindings)))
        for task in plan.tasks
    )
    return replace(plan, tasks=tuple(tasks))


def _on_rows(original: Variable, binding: Binding, mapped_by_hand: bool) -> Variable:
    paths = (
        (parse_path(column_or_path(original.name)),)
        if _differs_by_spans(original, binding)
        else original.paths
    )
    variable = replace(original, paths=paths, members=None, pick=None)
    name, read_mapped = variable.name, variable.read
    own = qualified_column(binding, name)

    def read(row: Subject) -> Value:
        assert isinstance(row, Row)
        if (column := row.header[own]) is not None:
            return row.cells[column]
        return read_mapped(row) if row.header[name] is None else row.field(name)

    if not mapped_by_hand:
        variable.read = read
    return variable


def qualified_column(binding: Binding, variable: str) -> str:
    """`EVALUATOR:VARIABLE`, the column for a variable whose value differs between a task's evaluators."""
    return f"{binding.origin.name}:{variable}"


def _differs_by_spans(variable: Variable, binding: Binding) -> bool:
    """Whether it has another variable's path and differs only in `from` or `pick`, which rows lack."""

    def choice(of: Variable) -> tuple[str | None, str | None]:
        return of.members.text if of.members else None, of.pick

    texts = {path.text for path in variable.paths}
    others = (other for other in binding.variables if choice(other) != choice(variable))
    return any(choice(variable)) and any(path.text in texts for other in others for path in other.paths)


def column_or_path(text: str) -> str:
    """A column's name may be no valid path, as with `Model answer`."""
    try:
        return parse_path(text).text
    except ValueError:
        return 'attributes."' + text.replace('"', '""') + '"'
