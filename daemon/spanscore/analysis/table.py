"""Collects any number of scores in flat memory, and adds them up with each id once and by unit.

Each score becomes a few numbers. Those are sorted by unit into parts of a temporary file, so that a part
holds whole units with all their repeats, and can be added up alone.
"""

import math
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from spanscore.analysis.estimates import Sums
from spanscore.analysis.score_lines import Score, group_text
from spanscore.tasks.quality import Quality
from spanscore.util.errors import Failed

OTHER_GROUPS, OTHER_LABELS = "other", "(others)"
MOST_TRENDS = 6
"""A score with more groups than this has a trend only as a whole."""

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


class SeriesKey(NamedTuple):
    """The scores that share a mean."""

    task: str
    name: str
    evaluator: str
    version: str


class _Cell(NamedTuple):
    """Scores that differ only in their numbers."""

    series: SeriesKey
    group: str | None
    label: str | None
    error: str | None
    always: bool
    unit: str
    has_score: bool
    is_bad: bool


@dataclass
class Totals:
    """Of one series, or of one of its groups. What only `always` let in is in `always` and `errors` alone."""

    sums: Sums = field(default_factory=Sums)
    """Of the scores. In a series that has none, of 1 for each `pass` and 0 for each `fail`."""
    trend: dict[float, Sums] = field(default_factory=lambda: defaultdict(Sums))
    """By the start of each step, in epoch seconds."""
    count: int = 0
    always: int = 0
    weight: float = 0.0
    bad_weight: float = 0.0
    error_weight: float = 0.0
    errors: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    label_weights: dict[str, float] = field(default_factory=lambda: defaultdict(float))


@dataclass
class SeriesTotals:
    whole: Totals = field(default_factory=Totals)
    groups: dict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    group_by: tuple[str, ...] = ()
    units: set[str] = field(default_factory=set)
    """Which of `session`, `trace` and `row` its scores are counted by."""
    has_scores: bool = False
    needs_threshold: bool = False
    """Some score has no `pass` or `fail` label to tell whether it is bad."""
    latest: float = -math.inf
    sums_by_badness: tuple[Sums, Sums] = field(default_factory=lambda: (Sums(), Sums()))
    """Of the scores labelled `pass`, and of those labelled `fail`."""


class ScoreTable:
    """Close it to free its file. `kept_groups` are never folded into `other`."""

    def __init__(self, kept_groups: Iterable[str] = ()) -> None:
        self.repeats = 0
        self.first, self.last = math.inf, -math.inf
        """The times of the earliest and the latest score, in epoch seconds."""
        self.trend_step = 0
        self._cells = _Cells(frozenset(kept_groups))
        self._waiting: list[_Rows] = []
        self._file: IO[bytes] | None = None
        self._chunks: list[NDArray[np.int64]] = []
        """For each chunk in the file, the row at which each bucket starts."""
        self._has_ids = False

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
            )
            for s in lines
        ]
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
        self._has_ids = True

    def add(
        self,
        kinds: Sequence[Any],
        units: Iterable[bytes],
        scores: Sequence[float | None],
        rates: Sequence[float],
    ) -> _Rows:
        """For scores that cannot repeat. A kind is a `_Cell` with its group's paths and values."""
        if sum(map(len, self._waiting)) >= _PART_ROWS:
            self._spill()
        rows = np.zeros(len(kinds), _ROW)
        rows["cell"] = list(map(self._cells.__getitem__, kinds))
        rows["unit"] = list(map(xxh3_64_intdigest, units))
        rows["score"], rows["rate"], rows["time"] = np.array(scores, float), rates, math.nan
        self._waiting.append(rows)
        return rows

    def totals(self, *, with_trends: bool = False) -> dict[SeriesKey, SeriesTotals]:
        """A failed call counts against each score that the call would have given."""
        if with_trends and self.first <= self.last:
            least = (self.last - self.first) / _MOST_TREND_POINTS
            week = _TREND_STEPS[-1]
            self.trend_step = next((s for s in _TREND_STEPS if s >= least), week * math.ceil(least / week))
        adder = _Adder(self._cells, self.trend_step)
        with np.errstate(all="ignore"):  # Scores near the largest float overflow, and then have no interval.
            for rows in self._parts():
                if self._has_ids:
                    rows = self._once_each(rows, adder)
                adder.add(rows)
        return adder.finish()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _once_each(self, rows: _Rows, adder: "_Adder") -> _Rows:
        """Of a repeated id the highest rate counts, and a failure does not where a retry succeeded."""
        order = np.lexsort((rows["rate"], ~adder.always[rows["cell"]], rows["id"]))
        ids = rows["id"][order]
        once: _Rows = rows[order[np.append(ids[1:] != ids[:-1], True)]]
        if (failed := adder.failed[once["cell"]]).any():
            calls = once["subject"] + adder.callers[once["cell"]]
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
        self.numbers: dict[_Cell, int] = {}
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
        has_label = _is_verdict(label) or _admits(labels, label, _MOST_LABELS)
        cell = _Cell(
            series, group if has_group else OTHER_GROUPS, label if has_label else OTHER_LABELS, *kind[3:]
        )
        number = self.numbers.setdefault(cell, len(self.numbers))
        if has_group and has_label:
            self[kind] = number
        return number


class _Adder:
    """Adds up the parts. Its arrays are by cell."""

    def __init__(self, cells: _Cells, trend_step: int) -> None:
        self._cells, self._trend_step = list(cells.numbers), trend_step
        self._series: dict[SeriesKey, SeriesTotals] = defaultdict(SeriesTotals)
        for cell in self._cells:
            series = self._series[cell.series]
            series.group_by = cells.group_by.get(cell.series, ())
            series.has_scores |= cell.has_score and not cell.always
        succeeded = {cell.series for cell in self._cells if not cell.error}
        failed = {cell.series for cell in self._cells if cell.error}
        self._callers = {key: _caller_of(key, failed, succeeded) for key in self._series}
        self.callers = np.array([hash(self._callers[cell.series]) for cell in self._cells], np.int64)
        self.always = np.array([cell.always for cell in self._cells], bool)
        self.failed = np.array([bool(cell.error) for cell in self._cells], bool)
        self._counts, self._weights = np.zeros(len(self._cells), np.int64), np.zeros(len(self._cells))
        self._latest = np.full(len(self._cells), -math.inf)
        self._label_scores = np.array([self._label_score(cell) for cell in self._cells], float)
        self._wholes = self._targets(lambda cell, series: series.whole)
        self._groups = self._targets(lambda c, series: None if c.group is None else series.groups[c.group])
        self._trended = np.array(
            [len(self._series[c.series].groups) <= MOST_TRENDS for c in self._cells], bool
        )
        self._by_badness = self._targets(
            lambda c, series: (
                series.sums_by_badness[c.is_bad] if c.has_score and _is_verdict(c.label) else None
            )
        )

    def add(self, rows: _Rows) -> None:
        cells, size = rows["cell"], len(self._cells)
        self._counts += np.bincount(cells, minlength=size)
        self._weights += np.bincount(cells, 1 / rows["rate"], size)
        np.fmax.at(self._latest, cells, rows["time"])
        scores = np.where(np.isnan(rows["score"]), self._label_scores[cells], rows["score"])
        (kept,) = np.nonzero(~np.isnan(scores) & ~self.always[cells] & ~self.failed[cells])
        kept = kept[np.argsort(rows["unit"][kept])]
        cells, columns = cells[kept], (rows["unit"][kept], 1 / rows["rate"][kept], scores[kept])
        for targets, numbers in (self._wholes, self._groups):
            for number, sums in _sums_by(numbers[cells], *columns):
                targets[number].sums.merge(sums)
            if self._trend_step:
                steps = rows["time"][kept] // self._trend_step
                is_drawn = (
                    (numbers[cells] >= 0)
                    & (steps >= 0)
                    & (self._trended[cells] | (targets is self._wholes[0]))
                )
                keys = np.where(is_drawn, steps.astype(np.int64) * len(targets) + numbers[cells], -1)
                for key, sums in _sums_by(keys, *columns):
                    targets[key % len(targets)].trend[key // len(targets) * self._trend_step].merge(sums)
        for number, sums in _sums_by(self._by_badness[1][cells], *columns):
            self._by_badness[0][number].merge(sums)

    def finish(self) -> dict[SeriesKey, SeriesTotals]:
        given_by = defaultdict(list)
        for key in dict.fromkeys(cell.series for cell in self._cells if not cell.error):
            given_by[self._callers[key]].append(key)
        for cell, count, weight, latest in zip(
            self._cells, self._counts.tolist(), self._weights.tolist(), self._latest.tolist(), strict=True
        ):
            for key in (given_by[cell.series] if cell.error else []) or [cell.series] if count else ():
                series = self._series[key]
                series.latest = max(series.latest, latest)
                series.units.add(cell.unit)
                series.needs_threshold |= cell.has_score and not _is_verdict(cell.label)
                for totals in (series.whole, *([] if cell.group is None else [series.groups[cell.group]])):
                    _count(totals, cell, count, weight)
        for series in self._series.values():
            series.groups = {name: of for name, of in series.groups.items() if of.count or of.errors}
        return {key: series for key, series in self._series.items() if series.units}

    def _label_score(self, cell: _Cell) -> float | None:
        return (
            None if self._series[cell.series].has_scores or not _is_verdict(cell.label) else not cell.is_bad
        )

    def _targets(self, of: Callable[[_Cell, SeriesTotals], Any]) -> tuple[list[Any], NDArray[np.int64]]:
        """The distinct things that cells add to, and for each cell the number of its own, or -1."""
        chosen = [of(cell, self._series[cell.series]) for cell in self._cells]
        distinct = {id(target): target for target in chosen if target is not None}
        numbers = {key: number for number, key in enumerate(distinct)}
        return list(distinct.values()), np.array([numbers.get(id(target), -1) for target in chosen], np.int64)


def _count(totals: Totals, cell: _Cell, count: int, weight: float) -> None:
    if cell.error:
        totals.errors[cell.error] += count
        totals.error_weight += 0 if cell.always else weight
    elif cell.always:
        totals.always += count
    else:
        totals.count += count
        totals.weight += weight
        totals.bad_weight += weight * cell.is_bad
        if cell.label is not None:
            totals.labels[cell.label] += count
            totals.label_weights[cell.label] += weight


def _sums_by(
    keys: NDArray[np.int64], units: NDArray[Any], weights: NDArray[Any], scores: NDArray[Any]
) -> Iterator[tuple[int, Sums]]:
    """The rows are in order of unit. Those whose key is negative are left out."""
    order = np.argsort(keys, kind="stable")
    if not len(order := order[keys[order] >= 0]):
        return
    keys, units, weights, scores = keys[order], units[order], weights[order], scores[order]
    is_new_key = np.append(True, keys[1:] != keys[:-1])
    (key_starts,), (unit_starts,) = (
        np.nonzero(is_new_key),
        np.nonzero(is_new_key | np.append(True, units[1:] != units[:-1])),
    )
    (first_units,), key_of_row = np.nonzero(is_new_key[unit_starts]), np.cumsum(is_new_key) - 1
    add = np.add.reduceat
    weight, total = add(weights, key_starts), add(weights * scores, key_starts)
    unit_weights = add(weights, unit_starts)
    residuals = add(weights * (scores - (total / weight)[key_of_row]), unit_starts)
    columns = (
        np.diff(key_starts, append=len(keys)),
        np.diff(first_units, append=len(unit_starts)),
        weight,
        total,
        add(unit_weights * unit_weights, first_units),
        add(unit_weights * residuals, first_units),
        add(residuals * residuals, first_units),
        np.minimum.reduceat(scores, key_starts),
        np.maximum.reduceat(scores, key_starts),
    )
    yield from zip(
        keys[key_starts].tolist(), map(Sums, *(column.tolist() for column in columns)), strict=True
    )


def _caller_of(key: SeriesKey, failed: set[SeriesKey], succeeded: set[SeriesKey]) -> SeriesKey:
    """The series of the errors of the call that gives this score. A call may give several named scores."""
    if key in failed:
        return key
    if (renamed := key._replace(name=key.name.partition(".")[0])) in failed:
        return renamed
    return own if (own := key._replace(name=key.evaluator)) not in succeeded else key


def _admits(words: set[str], word: str | None, most: int) -> bool:
    if word is not None and len(words) < most:
        words.add(word)
    return word is None or word in words


def _is_verdict(label: str | None) -> bool:
    return label is not None and label.lower() in ("pass", "fail")
