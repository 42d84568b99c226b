"""Reads CSV and TSV. Every cell stays text, and an empty one is missing."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from spanscore.spans.subject import Value
from spanscore.util.errors import BadInput

_DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab"}


def read_delimited(lines: Iterator[str], name: str, max_cell: int) -> Iterator[dict[str, Value]]:
    csv.field_size_limit(max(csv.field_size_limit(), max_cell))
    first, text = next(((n, line) for n, line in enumerate(lines, 1) if line.strip(',;"\t \n')), (0, ""))
    if not text:
        return
    delimiter = max(_DELIMITERS, key=lambda candidate: len(next(csv.reader([text], delimiter=candidate))))
    is_spaced = 0 < text.count(delimiter) == text.count(delimiter + " ")  # As in `id, input, output`.
    records = _records(chain([text], lines), delimiter, is_spaced, name, first)
    _, header = next(records)
    if repeated := [column for column, count in Counter(header).items() if count > 1 and column.strip()]:
        raise BadInput(f"{name}:{first}: two columns are named {repeated[0]!r}; rename one")
    named = [(index, column) for index, column in enumerate(header) if column.strip()]
    # A title that a spreadsheet saved is a first cell and then empty ones.
    width = 1 if len(named) == 1 and named[0][0] == 0 else len(header)
    for line, cells in records:
        if len(cells) < width or any(cells[width:]):
            raise BadInput(f"{name}:{line}: {_why_ragged(len(cells), width, first, delimiter)}")
        if len(named) > 1 and cells[1:] == header[1:] and cells[0].lstrip("\ufeff") == header[0]:
            raise BadInput(f"{name}:{line}: it repeats the header, as where files were joined; delete it")
        yield {column: cells[index] or None for index, column in named}


def _records(
    lines: Iterable[str], delimiter: str, is_spaced: bool, name: str, first: int
) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not empty, with the line on which it starts."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    line = first
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        fix = 'close each quoted cell, and write a " inside one as ""'
        raise BadInput(f"{name}:{line}: not valid CSV ({error}); {fix}") from None


def _why_ragged(cells: int, columns: int, header_line: int, delimiter: str) -> str:
    found = f"{cells} {'cell' if cells == 1 else 'cells'}, but the header on line {header_line} has {columns}"
    quote = f"put any cell that holds a {_DELIMITERS[delimiter]} in double quotes"
    if cells < columns:
        return f"{found}; give each row every cell, and delete any note below the table"
    return f"{found}; if line {header_line} is a title, delete it, or else {quote}"
