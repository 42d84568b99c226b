"""Reads CSV, TSV and spreadsheets. Every cell stays text, and an empty one is missing."""

import csv
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, time
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TypeAlias

from spanscore.sources.exports import ESCAPED, unescaped
from spanscore.sources.rows import Cells
from spanscore.util.errors import BadInput

_Record: TypeAlias = tuple[int, list[str]]
"""The number of its first line, and its cells."""

_DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab"}
_MOST_TITLE_LINES = 10
_COLUMN_NAME = re.compile(r"[^\W\d][\w .()/#%-]{0,63}")
_USUAL_COLUMNS = frozenset({"input", "output", "inputs", "outputs", "messages"})


def read_delimited(open_lines: Callable[[], Iterator[str]], name: str, max_cell: int) -> Iterator[Cells]:
    """`open_lines` starts at the top of the file each time."""
    csv.field_size_limit(max(csv.field_size_limit(), max_cell))
    filled = ((number, line) for number, line in enumerate(open_lines(), 1) if line.strip(',;"\t \n'))
    head = list(islice(filled, _MOST_TITLE_LINES))
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\n?', head[0][1], re.IGNORECASE) if head else None
    if not (head := head[1:] if declared else head):
        return
    delimiters = [declared[1]] if declared else list(_DELIMITERS)
    outside_quotes = takewhile(lambda line: line.count('"') % 2 == 0, (line for _, line in head))
    first, text = head[_header_index([_split(line, delimiters)[1] for line in outside_quotes])]
    delimiter = _split(text, delimiters)[0]
    is_spaced = 0 < text.count(delimiter) == text.count(delimiter + " ")  # As in `id, input, output`.

    def records(has_quoting: bool = True) -> Iterator[_Record]:
        reader = csv.reader(
            islice(open_lines(), first - 1, None),
            delimiter=delimiter,
            skipinitialspace=is_spaced,
            quoting=csv.QUOTE_MINIMAL if has_quoting else csv.QUOTE_NONE,
            strict=True,
        )
        line = first
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, cells
                line = first + reader.line_num
        except csv.Error as error:
            fix = 'close each quoted cell, and write a " inside one as ""'
            raise _BadQuoting(f"{name}:{line}: not valid CSV ({error}); {fix}") from None

    fix = f"put any cell that holds a {_DELIMITERS.get(delimiter, delimiter)} in double quotes"
    yield from _rows(records(delimiter != "\t" or _is_quoted(records())), name, fix)


def read_workbook(path: Path, passed_over: Counter[str]) -> Iterator[Cells]:
    """The first visible sheet with a column such as `output`, or else the first that holds anything."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            visible = [
                sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
            ]
            sheets = [
                sheet
                for sheet in (book.get_sheet_by_name(name, load_merged_cells=False) for name in visible)
                if sheet.height
            ]
    except CalamineError as error:
        raise BadInput(f"{path}: not readable as a spreadsheet: {error}") from None
    sheets.sort(key=lambda sheet: not any(map(_has_usual_column, sheet.to_python(nrows=_MOST_TITLE_LINES))))
    if others := [sheet.name for sheet in sheets[1:]]:
        passed_over[f"other sheets ({', '.join(others)})"] += len(others)
    for sheet in sheets[:1]:
        numbered = enumerate((list(map(_as_text, row)) for row in sheet.iter_rows()), 1)
        records = (record for record in numbered if any(map(str.strip, record[1])))
        head = list(islice(records, _MOST_TITLE_LINES))
        margin = min((len(list(takewhile("".__eq__, cells))) for _, cells in head), default=0)
        start = _header_index([cells[margin:] for _, cells in head])
        yield from _rows(chain(head[start:], records), str(path), "give each column a name")


class _BadQuoting(BadInput):
    pass


def _is_quoted(records: Iterator[_Record]) -> bool:
    """Many programs write TSV with no quoting at all, so that a quote is part of the text."""
    try:
        deque(records, maxlen=0)
    except _BadQuoting:
        return False
    return True


def _split(line: str, delimiters: Iterable[str]) -> tuple[str, list[str]]:
    """The delimiter that gives the most cells, and those cells."""
    splits = [(delimiter, next(csv.reader([line], delimiter=delimiter))) for delimiter in delimiters]
    return max(splits, key=lambda split: (len(split[1]), not split[1][-1]))  # A title is padded.


def _header_index(head: Sequence[list[str]]) -> int:
    """Which line is the header. Lines above it count as a title only if they have fewer cells than it."""
    widest = 0
    for index, cells in enumerate(head):
        names = [cell.strip() for cell in cells if cell.strip()]
        is_usual = _has_usual_column(cells)
        if (
            index
            and len(names) > widest
            and all(map(_COLUMN_NAME.fullmatch, names))
            and (is_usual or widest == 1)
        ):
            return index
        if is_usual or not cells[0].strip():
            break
        widest = max(widest, len(names))
    return 0


def _has_usual_column(cells: Iterable[object]) -> bool:
    return any(str(cell).strip().casefold() in _USUAL_COLUMNS for cell in cells)


def _rows(records: Iterator[_Record], name: str, fix: str) -> Iterator[Cells]:
    first, header = next(records, (0, []))
    if repeated := [column for column, count in Counter(header).items() if count > 1 and column.strip()]:
        raise BadInput(f"{name}:{first}: two columns are named {repeated[0]!r}; rename one")
    named = [(index, column) for index, column in enumerate(header) if column.strip()]
    # A title that a spreadsheet saved is a first cell and then empty ones.
    width, is_export = 1 if len(named) == 1 and named[0][0] == 0 else len(header), ESCAPED in header
    for line, cells in records:
        if len(cells) < width or any(cells[width:]):
            raise BadInput(f"{name}:{line}: {_why_ragged(len(cells), width, first, fix)}")
        if len(named) > 1 and cells[1:] == header[1:] and cells[0].lstrip("\ufeff") == header[0]:
            raise BadInput(f"{name}:{line}: it repeats the header, as where files were joined; delete it")
        row: Cells = {column: cells[index] or None for index, column in named}
        yield unescaped(row, f"{name}:{line}") if is_export else row


def _why_ragged(cells: int, columns: int, header_line: int, fix: str) -> str:
    found = f"{cells} {'cell' if cells == 1 else 'cells'}, but the header on line {header_line} has {columns}"
    if cells < columns:
        return f"{found}; give each row every cell, and delete any note below the table"
    return f"{found}; if line {header_line} is a title, delete it, or else {fix}"


def _as_text(cell: object) -> str:
    """As the same sheet would read if it were saved as CSV with no number formats."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return cell.isoformat() if isinstance(cell, date | time) else str(cell).replace("\r\n", "\n")
