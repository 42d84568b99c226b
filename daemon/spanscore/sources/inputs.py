"""Files, folders and tables as batches of a bounded size."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, count
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol, Self, TypeAlias, TypeVar

from spanscore.sources.datasets import DatasetFile, read_table
from spanscore.sources.discovery import Found, discover, reading
from spanscore.sources.otlp_files import holds_logs, read_requests
from spanscore.sources.payloads import decode_log_payloads
from spanscore.sources.rows import Cells, Row
from spanscore.spans.otlp import SpanGroup
from spanscore.util.errors import BadInput
from spanscore.windows.routing import SpanLogs

_T = TypeVar("_T")

_BATCH_ITEMS = 500
_BATCH_BYTES = 2 * 2**20
_NAMES_SHOWN = 3


class Table(Protocol):
    """A pandas or Arrow table."""

    @property
    def columns(self) -> Any: ...


PathLike: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = PathLike | Sequence[PathLike] | Iterable[Mapping[str, Any]] | Table


@dataclass(frozen=True)
class InputBatch:
    groups: Sequence[SpanGroup] = ()
    rows: Sequence[Row] = ()
    logs: Sequence[SpanLogs] = ()
    share_read: float | None = None

    @classmethod
    def of(cls, parts: Sequence[SpanGroup | SpanLogs]) -> Self:
        groups = [part for part in parts if isinstance(part, SpanGroup)]
        return cls(groups, logs=[part for part in parts if isinstance(part, SpanLogs)])


class Inputs:
    def __init__(self, data: Data) -> None:
        self.passed_over: Counter[str] = Counter()
        paths = _paths_in(data)
        self._table = None if paths else data
        self._found = discover(paths) if paths else Found()
        self._numbers = count(1)
        """Rows are numbered on from one dataset to the next."""
        if ignored := list(dict.fromkeys(path.name for path in self._found.ignored)):
            names = ", ".join(ignored[:_NAMES_SHOWN]) + (", …" if ignored[_NAMES_SHOWN:] else "")
            self.passed_over[f"other files ({names})"] = len(self._found.ignored)

    @property
    def are_rows(self) -> bool:
        return not self._found.otlp

    @property
    def files(self) -> list[Path]:
        return self._found.otlp or self._found.datasets

    @cached_property
    def has_logs(self) -> bool:
        return any(map(_holds_logs, self._found.otlp))

    def batches(self) -> Generator[InputBatch, None, None]:
        if self._table is not None:
            yield from (InputBatch(rows=rows) for rows in self._in_batches(read_table(self._table)))
            return
        sizes = [path.stat().st_size for path in self.files]
        total = sum(sizes)
        read = self._read_dataset if self.are_rows else self._read_otlp
        has_spans = False
        for path, size, end in zip(self.files, sizes, accumulate(sizes), strict=True):
            with reading(path):
                for batch, position in read(path):
                    yield replace(batch, share_read=(end - size + min(position, size)) / total)
                    has_spans = has_spans or bool(batch.groups)
        if not has_spans and not self.are_rows:
            raise BadInput(f"{self.files[0]} holds OTLP logs and no spans; give the files of spans too")

    def _read_otlp(self, path: Path) -> Iterator[tuple[InputBatch, int]]:
        position = 0
        for requests in _batched(read_requests(path), lambda request: len(request.payload)):
            position += sum(len(request.payload) for request in requests)
            groups = [group for request in requests for group in request.groups or ()]
            logs = decode_log_payloads(payload for payload, spans in requests if spans is None)
            yield InputBatch(groups, logs=logs), position

    def _read_dataset(self, path: Path) -> Iterator[tuple[InputBatch, int]]:
        rows: list[Row] = []
        file = DatasetFile(path, self.passed_over)
        with closing(file.rows()) as cells:
            for rows in self._in_batches(cells):
                yield InputBatch(rows=rows), file.position
        if not rows:
            raise BadInput(f"{path} has no rows")

    def _in_batches(self, cells: Iterable[Cells]) -> Iterator[list[Row]]:
        rows = (Row(next(self._numbers), each) for each in cells)
        return _batched(rows, attrgetter("size"))


def _holds_logs(path: Path) -> bool:
    with reading(path):
        return holds_logs(path)


def _batched(items: Iterable[_T], size_of: Callable[[_T], int]) -> Iterator[list[_T]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if len(batch) >= _BATCH_ITEMS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _paths_in(data: Data) -> list[Path]:
    items: Any = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(items, Mapping):
        raise BadInput("the data is one dict; give a list with a dict for each row")
    if isinstance(items, list | tuple) and all(isinstance(item, str | os.PathLike) for item in items):
        return [Path(item) for item in items]
    return []
