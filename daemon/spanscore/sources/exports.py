"""How `export` lays out a dataset, so that a spreadsheet can neither run its text nor change it.

In CSV, text that a spreadsheet would take for a formula, a number or a date gains a leading `'`. Any other
value that a cell cannot hold as it is, such as a list, is written as JSON, and the row's `spanscore_json`
cell names those columns. Text too long for one cell goes on in the columns `NAME (part 2)` and so on. A file
with `spanscore_json` is read back to exactly the values that were written.
"""

import re
from collections.abc import Container

import msgspec

from spanscore.sources.rows import Cells, Row
from spanscore.spans.subject import Value
from spanscore.spans.values import parse_json
from spanscore.util.errors import BadInput

ESCAPED = "spanscore_json"
OWN_PREFIX = "spanscore."
"""A variable keeps its name, and the export's own column of that name gains this."""

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r]")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CONVERTED = re.compile(rf"(?=.*\d)(?:[\W\de]|[ap]m|{_MONTH})+|\s*(?:true|false)\s*|#.*", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,10}")
_LONGEST_CONVERTED = 64
_LONGEST_CELL = 16_000
"""Excel keeps 32,767 UTF-16 units, and a character may take two."""
_PART = re.compile(r"(.+) \(part \d+\)")
_NOT_IN_A_CELL = re.compile(r"[\x00-\x08\x0b-\x1f]")


def without_formula(text: str) -> str:
    return "'" + text if _FORMULA.match(text) else text


def escaped(cells: Cells, as_they_are: Container[str]) -> Cells:
    """Numbers in the columns `as_they_are` are for people to sort by, and come back as text."""
    row: Cells = {}
    in_json = []
    for column, value in cells.items():
        if value is None or (column in as_they_are and type(value) is float):
            row[column] = value
        elif type(value) is str and value and not _NOT_IN_A_CELL.search(value):
            row[column] = "'" + value if _needs_quote(value) else value
        else:
            text = msgspec.json.encode(value).decode()
            row[column] = "'" + text if _needs_quote(text) else text
            in_json.append(column)
    for column, text in list(row.items()):
        if type(text) is str and len(text) > _LONGEST_CELL:
            row[column] = text[:_LONGEST_CELL]
            for number, start in enumerate(range(_LONGEST_CELL, len(text), _LONGEST_CELL), 2):
                row[f"{column} (part {number})"] = "'" + text[start : start + _LONGEST_CELL]
    return row | {ESCAPED: msgspec.json.encode(in_json).decode() if in_json else None}


def unescaped(row: Cells, place: str) -> Cells:
    in_json = parse_json(row.pop(ESCAPED) or "[]")
    cells = {column: text and text.removeprefix("'") for column, text in row.items()}
    for column in list(cells):
        if (part := _PART.fullmatch(column)) and part[1] in cells and (more := cells.pop(column)):
            cells[part[1]] = (cells[part[1]] or "") + more
    if not isinstance(in_json, list):
        raise BadInput(f"{place}: {ESCAPED} is not a JSON list of columns; restore it from the export")
    for column in filter(cells.get, map(str, in_json)):
        if (value := parse_json(cells[column])) is None:
            raise BadInput(f"{place}: {column} is not JSON; if you replaced it, take it out of {ESCAPED}")
        cells[column] = value
    return cells


def own_column(name: str, columns: Container[str]) -> str:
    """Which of an export's columns is its own `score`, `human` and so on."""
    return OWN_PREFIX + name if OWN_PREFIX + name in columns else name


def own_cell(row: Row, name: str) -> Value:
    return row.cell(own_column(name, row.cells))


def _needs_quote(text: str) -> bool:
    if text.startswith("'") or _FORMULA.match(text):
        return True
    return (
        len(text) <= _LONGEST_CONVERTED
        and bool(_CONVERTED.fullmatch(text))
        and not _PLAIN_NUMBER.fullmatch(text)
    )
