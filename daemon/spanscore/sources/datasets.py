"""Reads the rows of datasets, a few at a time."""

import json
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import partial
from io import BufferedReader, TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec

from spanscore.sources.delimited import read_delimited, read_workbook
from spanscore.sources.otlp_files import opened
from spanscore.sources.rows import Cells
from spanscore.spans.subject import Value
from spanscore.spans.values import parse_json
from spanscore.util.errors import BadInput

MAX_LINE = 16 * 2**20
TEXT_FORMS = (".csv", ".tsv", ".jsonl", ".ndjson", ".json")
ARROW_FORMS = (".parquet", ".arrow", ".feather")
FORMS = (*TEXT_FORMS, *ARROW_FORMS, ".xlsx", ".xls", ".ods")

_ROWS_AT_ONCE = 256
_JSON_CHUNK = 2**16
_SPACE = re.compile(r"\s*")


def form_of(path: Path) -> str | None:
    """The suffix that tells how to read it, if it is a dataset."""
    suffix = path.suffix.lower()
    if suffix in (".gz", ".zst"):
        return inner if (inner := Path(path.stem).suffix.lower()) in TEXT_FORMS else None
    return suffix if suffix in FORMS else None


class DatasetFile:
    def __init__(self, path: Path, passed_over: Counter[str]) -> None:
        self._path, self._name, self._passed_over = path, str(path), passed_over
        self._files = ExitStack()
        self._stream: BufferedReader | None = None

    @property
    def position(self) -> int:
        """How many bytes have been read, where that is known."""
        return self._stream.tell() if self._stream and not self._stream.closed else 0

    def rows(self) -> Generator[Cells, None, None]:
        form, name = form_of(self._path), self._name
        try:
            with self._files:
                if form in (".csv", ".tsv"):
                    yield from read_delimited(self._lines, name, MAX_LINE)
                elif form in (".jsonl", ".ndjson"):
                    yield from _json_lines(self._lines(), name)
                elif form == ".json":
                    yield from _plain_rows(_json_rows(self._open(), name), name)
                elif form in ARROW_FORMS:
                    yield from _arrow_rows(self._path, name, "Parquet" if form == ".parquet" else "Arrow")
                else:
                    yield from read_workbook(self._path, self._passed_over)
        except UnicodeDecodeError:
            raise BadInput(f"{name}: it is not UTF-8 text; save it as UTF-8") from None

    def _open(self) -> TextIOWrapper:
        self._stream = self._files.enter_context(opened(self._path))
        return self._files.enter_context(TextIOWrapper(self._stream, encoding="utf-8-sig"))

    def _lines(self) -> Iterator[str]:
        for number, line in enumerate(iter(partial(self._open().readline, MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise BadInput(f"{self._name}:{number}: a line holds at most {MAX_LINE:,} characters")
            if "\0" in line:
                raise BadInput(
                    f"{self._name}:{number}: it holds a NUL character; remove it, or save it as UTF-8"
                )
            yield line


def read_table(table: Any) -> Iterator[Cells]:
    """The rows of a pandas or Arrow table, or of anything that yields dicts."""
    if hasattr(table, "iloc"):
        return _plain_rows(_pandas_rows(table), "the data")
    if hasattr(table, "__arrow_c_stream__"):
        return _arrow_rows(table, "the data", "an Arrow table")
    return _plain_rows(table, "the data")


def _arrow_rows(source: Any, name: str, form: str) -> Iterator[Cells]:
    from spanscore.sources.arrow import read_arrow

    return _plain_rows(read_arrow(source, name, form), name)


def _pandas_rows(frame: Any) -> Iterator[Cells]:
    """Not through Arrow, which refuses a column of mixed types."""
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[start : start + _ROWS_AT_ONCE]
        yield from part.astype(object).where(part.notna(), None).to_dict("records")


def _json_lines(lines: Iterable[str], name: str) -> Iterator[Cells]:
    for number, line in enumerate(lines, 1):
        if isinstance(cells := parse_json(line), dict):
            yield cells
        elif not line.isspace():
            raise BadInput(f"{name}:{number}: {_why_no_object(line)}; write one JSON object on each line")


def _why_no_object(line: str) -> str:
    try:
        return "it nests too deeply" if isinstance(json.loads(line), dict) else "it is not an object"
    except json.JSONDecodeError as error:
        return f"not valid JSON at column {error.pos + 1} ({error.msg})"
    except (RecursionError, ValueError):
        return "it nests too deeply, or holds too long a number"


class _JsonStream:
    """Takes one value at a time from a text of any size."""

    def __init__(self, text: TextIOWrapper, name: str) -> None:
        self._text, self._name = text, name
        self._buffer, self._at, self._line = "", 0, 1
        self._end_of = json.JSONDecoder().raw_decode

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._at = _SPACE.match(self._buffer, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def takes(self, character: str) -> bool:
        is_next = self.peek() == character
        self._at += is_next
        return is_next

    def value(self) -> Value:
        self.peek()
        while True:
            try:
                start, self._at = self._at, self._end_of(self._buffer, self._at)[1]
                return parse_json(self._buffer[start : self._at])  # So that values read as in JSON Lines.
            except json.JSONDecodeError as error:
                may_be_cut = error.pos > len(self._buffer) - 16 or error.msg.startswith("Unterminated")
                if not (may_be_cut and self._read_more()):
                    raise self.error(error.msg, error.pos) from None
            except (RecursionError, ValueError):
                raise self.error("it nests too deeply, or holds too long a number") from None

    def error(self, cause: str, at: int | None = None) -> BadInput:
        line = self._line + self._buffer.count("\n", 0, self._at if at is None else at)
        return BadInput(f"{self._name}:{line}: not valid JSON ({cause})")

    def _read_more(self) -> bool:
        """Doubles what is held, so that a huge value is parsed only a few times."""
        if more := self._text.read(max(_JSON_CHUNK, len(self._buffer) - self._at)):
            self._line += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)


def _json_rows(text: TextIOWrapper, name: str) -> Iterator[Value]:
    """Lists of objects, objects one after another, or one object that holds a table."""
    stream = _JsonStream(text, name)
    if stream.peek() != "[":
        values = (stream.value() for _ in iter(stream.peek, ""))
        first = list(islice(values, 2))
        yield from _table_in(first[0], name) if len(first) == 1 else chain(first, values)
    while stream.takes("["):
        while not stream.takes("]"):
            yield stream.value()
            if not stream.takes(",") and stream.peek() != "]":
                raise stream.error("Expecting ',' or ']'")
    if stream.peek():
        raise stream.error("Extra data")


def _table_in(value: Value, name: str) -> Iterable[Value]:
    """The forms that pandas writes, a dict of columns, and a list of rows under one key."""
    table = value if isinstance(value, dict) and type(value.get("messages")) is not list else {}
    parts = list(table.values())
    lists = [part for part in parts if type(part) is list]
    columns, data = table.get("columns"), table.get("data")
    if type(columns) is type(data) is list and all(type(r) is list and len(r) == len(columns) for r in data):
        return (dict(zip(map(str, columns), row, strict=True)) for row in data)
    if parts and all(type(part) is dict for part in parts):
        if all(map(str.isdecimal, table)) or "output" in parts[0]:
            return parts
        if all(part.keys() == parts[0].keys() for part in parts):
            return ({column: cells[index] for column, cells in table.items()} for index in parts[0])
    if len(lists) == 1 and "output" not in table and all(type(row) is dict for row in lists[0]):
        return lists[0]
    if parts and len(lists) == len(parts) and len(set(map(len, lists))) == 1:
        return (dict(zip(table, row, strict=True)) for row in zip(*lists, strict=True))
    raise BadInput(f"{name}: it holds one value and not a list of rows; write [{{...}}, {{...}}]")


def _plain_rows(rows: Iterable[object], name: str) -> Iterator[Cells]:
    """With only the types that JSON has. NaN is how tables spell a missing value."""
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise BadInput(f"{name}: row {number} is not an object with a value for each column")
        try:
            cells = msgspec.to_builtins(dict(row), str_keys=True, enc_hook=_plain_value)
        except (TypeError, RecursionError) as error:
            raise BadInput(f"{name}: row {number} cannot be read: {error}") from None
        yield {column: value if value == value else None for column, value in cells.items()}


def _plain_value(value: Any) -> Value:
    for method in ("tolist", "isoformat"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"a {type(value).__name__} is not text, a number, a list or a dict")
