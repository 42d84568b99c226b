"""Reads the rows of datasets, a few at a time."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from io import BufferedReader, TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import msgspec

from spanscore.sources.delimited import read_delimited
from spanscore.spans.subject import Value
from spanscore.spans.values import parse_json
from spanscore.util.errors import BadInput

Cells: TypeAlias = dict[str, Value]

MAX_LINE = 16 * 2**20
_ROWS_AT_ONCE = 256


def read_dataset(path: Path, file: BufferedReader) -> Generator[Cells, None, None]:
    try:
        yield from READERS[path.suffix.lower()](file, str(path))
    except UnicodeDecodeError:
        raise BadInput(f"{path}: it is not UTF-8 text; save it as UTF-8") from None


def read_table(table: Any) -> Iterator[Cells]:
    """The rows of a pandas or Arrow table, or of anything that yields dicts."""
    if hasattr(table, "iloc"):
        table = _pandas_rows(table)
    elif hasattr(table, "__arrow_c_stream__"):
        import pyarrow

        table = _arrow_rows(pyarrow.RecordBatchReader.from_stream(table))
    return _plain_rows(table, "the data")


def _lines(file: BufferedReader, name: str) -> Iterator[str]:
    text = TextIOWrapper(file, encoding="utf-8-sig")
    for number, line in enumerate(iter(partial(text.readline, MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise BadInput(f"{name}:{number}: a line holds at most {MAX_LINE:,} characters")
        if "\0" in line:
            raise BadInput(f"{name}:{number}: it holds a NUL character; remove it, or save it as UTF-8")
        yield line
    text.detach()  # Or it would close the file, which is the caller's.


def _read_csv(file: BufferedReader, name: str) -> Iterator[Cells]:
    return read_delimited(_lines(file, name), name, MAX_LINE)


def _read_json_lines(file: BufferedReader, name: str) -> Iterator[Cells]:
    for number, line in enumerate(_lines(file, name), 1):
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


def _read_json(file: BufferedReader, name: str) -> Iterator[Cells]:
    """A list of objects, or objects one after another."""
    import ijson  # type: ignore[import-untyped]

    if file.peek().startswith(BOM_UTF8):
        file.read(len(BOM_UTF8))
    is_list = file.peek().lstrip().startswith(b"[")
    rows = ijson.items(file, "item" if is_list else "", multiple_values=True, use_float=True)
    try:
        first = list(islice(rows, 2))
        if not is_list and len(first) == 1:
            raise BadInput(f"{name}: it holds one value and not a list of rows; write [{{...}}, {{...}}]")
        yield from _plain_rows(chain(first, rows), name)
    except ijson.JSONError as error:
        said = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        cause, _, excerpt = said.partition("\n")
        near = excerpt.partition("(right here)")[0].strip()
        raise BadInput(f"{name}: not valid JSON in UTF-8 ({cause}){near and f', near {near!r}'}") from None


def _read_parquet(file: BufferedReader, name: str) -> Iterator[Cells]:
    import pyarrow
    import pyarrow.parquet

    try:
        parquet = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        yield from _plain_rows(_arrow_rows(parquet.iter_batches(_ROWS_AT_ONCE, use_threads=False)), name)
    except (pyarrow.ArrowException, OSError) as error:
        raise BadInput(f"{name}: not readable as Parquet: {error}") from None


def _arrow_rows(batches: Iterable[Any]) -> Iterator[Cells]:
    import pyarrow

    for batch in batches:
        # Python's own times cannot hold nanoseconds.
        as_text = [
            f.with_type(pyarrow.string()) if pyarrow.types.is_timestamp(f.type) else f for f in batch.schema
        ]
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            part = batch.slice(start, _ROWS_AT_ONCE).cast(pyarrow.schema(as_text))
            yield from part.to_pylist(maps_as_pydicts="lossy")


def _pandas_rows(frame: Any) -> Iterator[Cells]:
    """Not through Arrow, which refuses a column of mixed types."""
    for start in range(0, len(frame), _ROWS_AT_ONCE):
        part = frame.iloc[start : start + _ROWS_AT_ONCE]
        yield from part.astype(object).where(part.notna(), None).to_dict("records")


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


READERS: Mapping[str, Callable[[BufferedReader, str], Iterator[Cells]]] = {
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".json": _read_json,
    ".parquet": _read_parquet,
}
