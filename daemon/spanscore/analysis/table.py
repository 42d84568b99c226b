"""Collects any number of scores in flat memory, and adds them up, counting each id once.

Each score becomes a few numbers. Those are sorted by unit into parts of a temporary file, so that a part
holds whole units with all their repeats, and can be added up alone.
"""

import math
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from spanscore.analysis.provenance import binding_of
from spanscore.analysis.score_lines import Score, group_text
from spanscore.analysis.totals import Cell, SeriesKey, SeriesTotals, TotalsBuilder, is_verdict
from spanscore.tasks.quality import Quality
from spanscore.tasks.scores import is_by_student
from spanscore.util.errors import Failed

_OTHER_GROUPS, _OTHER_LABELS = "other", "(others)"

_MOST_GROUPS, _MOST_LABELS, _MOST_SERIES = 1000, 200, 10_000
_PART_ROWS = 2**16
_BUCKET_BITS = 10
_TREND_STEPS = (60, 300, 900, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86_400, 7 * 86_400)
_MOST_TREND_POINTS = 32
_ROW = np.dtype(
    [
        ("cell", "u4"),
        ("unit", "u8"),
        ("score", "f8"),
        ("rate", "f8"),
        ("id", "u8"),
        ("subject", "i8"),
        ("time", "f8"),
    ]
)

_Rows: TypeAlias = NDArray[np.void]


class ScoreTable:
    """Scores to add up. Close it to free its temporary file. `kept_groups` never fold into `other`."""

    def __init__(self, kept_groups: Iterable[str] = ()) -> None:
        self.repeats = 0
        self.first, self.last = math.inf, -math.inf
        """The times of the earliest and the latest score, in epoch seconds."""
        self._cells = _Cells(frozenset(kept_groups))
        self._waiting: list[_Rows] = []
        self._file: IO[bytes] | None = None
        self._chunks: list[NDArray[np.int64]] = []
        """For each chunk in the file, the row at which each bucket starts."""
        self._has_lines = False
        self._bindings: dict[SeriesKey, str | None] = {}

    def add_lines(self, lines: Sequence[Score], quality_of: Callable[[str], Quality]) -> None:
        """`quality_of` takes an evaluator's name."""
        is_bad = {name: quality_of(name).is_bad for name in set(map(attrgetter("evaluator"), lines))}
        kinds = [
            (
                (s.task, s.name, s.evaluator, s.version),
                s.group and tuple(s.group.items()),
                s.label,
                s.error and s.error.type,
                s.always,
                "session" if s.session_id else "trace" if s.trace_id else "row",
                s.score is not None,
                is_bad[s.evaluator](s.score, s.label),
                is_by_student(s.metadata),
            )
            for s in lines
        ]
        for series, line in {k[0]: s for k, s in zip(kinds, lines, strict=True) if not s.error}.items():
            if series not in self._bindings:
                self._bindings[SeriesKey(*series)] = binding_of(line)
        # A row's number is its own only within one run, but the items of a row must share a unit.
        units = [
            (s.session_id or s.trace_id or (s.id if s.item is None else f"{s.row}")).encode() for s in lines
        ]
        rows = self.add(kinds, units, [s.score for s in lines], [s.sample_rate for s in lines])
        rows["id"] = [xxh3_64_intdigest(s.id.encode()) for s in lines]
        rows["subject"] = [hash((s.trace_id, s.span_id, s.row, s.item)) for s in lines]
        rows["time"] = [datetime.fromisoformat(s.time).timestamp() if s.time else math.nan for s in lines]
        self.first = np.fmin.reduce(rows["time"], initial=self.first).item()
        self.last = np.fmax.reduce(rows["time"], initial=self.last).item()
        self._has_lines = True

    def add(
        self,
        kinds: Sequence[Any],
        units: Iterable[bytes],
        scores: Sequence[float | None],
        rates: Sequence[float],
    ) -> _Rows:
        """Adds a run's own scores, which cannot repeat, and whose series name a binding as their evaluator.

        A kind is a tuple of a `Cell`'s fields, with the group as (path, value) pairs.
        """
        if sum(map(len, self._waiting)) >= _PART_ROWS:
            self._spill()
        rows = np.zeros(len(kinds), _ROW)
        rows["cell"] = list(map(self._cells.__getitem__, kinds))
        rows["unit"] = list(map(xxh3_64_intdigest, units))
        rows["score"], rows["rate"], rows["time"] = np.array(scores, float), rates, math.nan
        self._waiting.append(rows)
        return rows

    def totals(self, *, with_trends: bool = False) -> dict[SeriesKey, SeriesTotals]:
        step = 0
        if with_trends and self.first <= self.last:
            least = (self.last - self.first) / _MOST_TREND_POINTS
            week = _TREND_STEPS[-1]
            step = next((s for s in _TREND_STEPS if s >= least), week * math.ceil(least / week))
        cells = self._cells.numbers
        bindings = self._bindings if self._has_lines else {c.series: c.series.evaluator for c in cells}
        builder = TotalsBuilder(cells, self._cells.group_by, step, bindings)
        with np.errstate(all="ignore"):  # Scores near the largest float overflow, and then have no interval.
            for rows in self._parts():
                if self._has_lines:
                    rows = self._once_each(rows, builder)
                builder.add(rows)
        return builder.finish()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _once_each(self, rows: _Rows, builder: TotalsBuilder) -> _Rows:
        """Keeps one row for each id, that with the highest rate, and drops failures that a retry mended."""
        order = np.lexsort((rows["rate"], ~builder.always[rows["cell"]], rows["id"]))
        ids = rows["id"][order]
        once: _Rows = rows[order[np.append(ids[1:] != ids[:-1], True)]]
        if (failed := builder.failed[once["cell"]]).any():
            calls = once["subject"] + builder.bindings[once["cell"]]
            once = once[~(failed & np.isin(calls, calls[~failed]))]
        self.repeats += len(rows) - len(once)
        return once

    def _spill(self) -> None:
        rows, self._waiting = np.concatenate(self._waiting), []
        buckets = (rows["unit"] >> np.uint64(64 - _BUCKET_BITS)).astype(np.uint16)
        order = np.argsort(buckets, kind="stable")
        start = self._chunks[-1][-1] if self._chunks else 0
        self._chunks.append(start + np.searchsorted(buckets[order], np.arange(2**_BUCKET_BITS + 1)))
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(rows[order].tobytes())
            self._file.flush()
        except OSError as error:
            raise Failed(f"the scores cannot be kept in the temporary folder: {error.strerror}") from None

    def _parts(self) -> Iterator[_Rows]:
        if self._file and self._waiting:
            self._spill()
        if not self._file:
            yield from filter(len, [np.concatenate(self._waiting or [np.zeros(0, _ROW)])])
            return
        buckets = 2**_BUCKET_BITS
        step = max(1, buckets // len(self._chunks))
        for first in range(0, buckets, step):
            part = bytearray()
            for starts in self._chunks:
                start, end = starts[[first, min(first + step, buckets)]] * _ROW.itemsize
                self._file.seek(start)
                part += self._file.read(end - start)
            if part:
                yield np.frombuffer(part, _ROW)


class _Cells(dict[Any, int]):
    """Numbers each cell. Past a limit, a series' further groups and labels share one name."""

    def __init__(self, kept_groups: frozenset[str]) -> None:
        self.numbers: dict[Cell, int] = {}
        self.group_by: dict[SeriesKey, tuple[str, ...]] = {}
        self._kept_groups = kept_groups
        self._words: dict[SeriesKey, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))

    def __missing__(self, kind: Any) -> int:
        series, pairs, label = SeriesKey(*kind[0]), kind[1], kind[2]
        groups, labels = self._words[series]
        if len(self._words) > _MOST_SERIES:
            fix = "put what varies in the label or the metadata"
            raise Failed(f"{series.evaluator} gave its scores over {_MOST_SERIES:,} different names; {fix}")
        group = group_text(value for _, value in pairs) if pairs else None
        if pairs:
            self.group_by[series] = tuple(path for path, _ in pairs)
        has_group = group in self._kept_groups or _admits(groups, group, _MOST_GROUPS)
        has_label = is_verdict(label) or _admits(labels, label, _MOST_LABELS)
        cell = Cell(
            series, group if has_group else _OTHER_GROUPS, label if has_label else _OTHER_LABELS, *kind[3:]
        )
        number = self.numbers.setdefault(cell, len(self.numbers))
        if has_group and has_label:
            self[kind] = number
        return number


def _admits(words: set[str], word: str | None, most: int) -> bool:
    if word is not None and len(words) < most:
        words.add(word)
    return word is None or word in words
