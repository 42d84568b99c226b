"""Adds up a table's rows: for each score, for each of its groups, and for each step of time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from spanscore.analysis.estimates import Sums

MOST_TRENDS = 6
"""A score with more groups than this has a trend only as a whole."""

_Columns: TypeAlias = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]
"""Units, weights and scores."""


class SeriesKey(NamedTuple):
    """The scores that share a mean."""

    task: str
    name: str
    evaluator: str
    version: str


class Cell(NamedTuple):
    """One cell of the cross-tabulation: what its scores share, which is all but their value and weight."""

    series: SeriesKey
    group: str | None
    label: str | None
    error: str | None
    always: bool
    unit: str
    has_score: bool
    is_bad: bool
    by_student: bool


@dataclass
class Totals:
    """The totals of a series or of one group. Unsampled scores count only in `always` and `errors`."""

    sums: Sums = field(default_factory=Sums)
    """In a series with no numeric score, `pass` counts as 1 and `fail` as 0."""
    trend: dict[float, Sums] = field(default_factory=lambda: defaultdict(Sums))
    """By the start of each step, in epoch seconds."""
    count: int = 0
    always: int = 0
    weight: float = 0.0
    bad_weight: float = 0.0
    student_weight: float = 0.0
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
    pass_and_fail: tuple[Sums, Sums] = field(default_factory=lambda: (Sums(), Sums()))
    """The sums of the scores labelled `pass` and of those labelled `fail`, which show what is better."""


class _Accumulators(NamedTuple):
    """The totals or sums that cells add to."""

    items: list[Any]
    numbers: NDArray[np.int64]
    """For each cell, the index of its item, or -1."""


class TotalsBuilder:
    """Takes rows a part at a time, each part with whole units. Its arrays have an item for each cell.

    `bindings` names the binding that gave each series, where that is known.
    """

    def __init__(
        self,
        cells: Iterable[Cell],
        group_by: Mapping[SeriesKey, tuple[str, ...]],
        trend_step: int,
        bindings: Mapping[SeriesKey, str | None],
    ) -> None:
        self._cells, self._trend_step = list(cells), trend_step
        self._series: dict[SeriesKey, SeriesTotals] = defaultdict(SeriesTotals)
        for cell in self._cells:
            series = self._series[cell.series]
            series.group_by = group_by.get(cell.series, ())
            series.has_scores |= cell.has_score and not cell.always
        succeeded = {cell.series for cell in self._cells if not cell.error}
        failed = {cell.series for cell in self._cells if cell.error}
        self._call_series = {
            key: key._replace(name=binding)
            if (binding := bindings.get(key))
            else _call_series(key, failed, succeeded)
            for key in self._series
        }
        """For each series, the one that holds the errors of whole calls of its binding."""
        error_series = (c.series if c.series in failed else self._call_series[c.series] for c in self._cells)
        self.bindings = np.array(list(map(hash, error_series)), np.int64)
        """Equal for a score and for the errors that it replaces when a retry succeeds."""
        self.always = np.array([cell.always for cell in self._cells], bool)
        self.failed = np.array([bool(cell.error) for cell in self._cells], bool)
        self._counts, self._weights = np.zeros(len(self._cells), np.int64), np.zeros(len(self._cells))
        self._latest = np.full(len(self._cells), -math.inf)
        self._label_scores = np.array([self._label_score(cell) for cell in self._cells], float)
        self._wholes = self._accumulators(lambda _, series: series.whole)
        self._groups = self._accumulators(
            lambda c, series: None if c.group is None else series.groups[c.group]
        )
        self._pass_and_fail = self._accumulators(
            lambda c, series: series.pass_and_fail[c.is_bad] if c.has_score and is_verdict(c.label) else None
        )
        self._has_few_groups = np.array(
            [len(self._series[cell.series].groups) <= MOST_TRENDS for cell in self._cells], bool
        )

    def add(self, rows: NDArray[np.void]) -> None:
        cells, size = rows["cell"], len(self._cells)
        self._counts += np.bincount(cells, minlength=size)
        self._weights += np.bincount(cells, 1 / rows["rate"], size)
        np.fmax.at(self._latest, cells, rows["time"])
        scores = np.where(np.isnan(rows["score"]), self._label_scores[cells], rows["score"])
        (kept,) = np.nonzero(~np.isnan(scores) & ~self.always[cells] & ~self.failed[cells])
        kept = kept[np.argsort(rows["unit"][kept])]
        cells, columns = cells[kept], (rows["unit"][kept], 1 / rows["rate"][kept], scores[kept])
        for totals, numbers in (self._wholes, self._groups):
            for number, sums in _sums_by(numbers[cells], *columns):
                totals[number].sums.merge(sums)
        for number, sums in _sums_by(self._pass_and_fail.numbers[cells], *columns):
            self._pass_and_fail.items[number].merge(sums)
        if self._trend_step:
            steps = rows["time"][kept] // self._trend_step
            self._add_trends(self._wholes.items, self._wholes.numbers[cells], steps, columns)
            groups = np.where(self._has_few_groups, self._groups.numbers, -1)
            self._add_trends(self._groups.items, groups[cells], steps, columns)

    def finish(self) -> dict[SeriesKey, SeriesTotals]:
        """An error counts against each score that its call would have given."""
        scores_of_errors = defaultdict(list)
        for key in dict.fromkeys(cell.series for cell in self._cells if not cell.error):
            for with_errors in {key, self._call_series[key]}:
                scores_of_errors[with_errors].append(key)
        columns = self._counts.tolist(), self._weights.tolist(), self._latest.tolist()
        for cell, count, weight, latest in zip(self._cells, *columns, strict=True):
            if not count:  # Each of its rows was a repeat.
                continue
            for key in (cell.error and scores_of_errors[cell.series]) or [cell.series]:
                series = self._series[key]
                series.latest = max(series.latest, latest)
                series.units.add(cell.unit)
                series.needs_threshold |= cell.has_score and not is_verdict(cell.label)
                _count(series.whole, cell, count, weight)
                if cell.group is not None:
                    _count(series.groups[cell.group], cell, count, weight)
        for series in self._series.values():
            series.groups = {name: of for name, of in series.groups.items() if of.count or of.errors}
        return {key: series for key, series in self._series.items() if series.units}

    def _add_trends(
        self, totals: list[Totals], numbers: NDArray[np.int64], steps: NDArray[Any], columns: _Columns
    ) -> None:
        keys = np.where((numbers >= 0) & (steps >= 0), steps.astype(np.int64) * len(totals) + numbers, -1)
        for key, sums in _sums_by(keys, *columns):
            step, number = divmod(key, len(totals))
            totals[number].trend[step * self._trend_step].merge(sums)

    def _label_score(self, cell: Cell) -> float | None:
        """In a series with no numbers, `pass` stands for 1 and `fail` for 0."""
        return None if self._series[cell.series].has_scores or not is_verdict(cell.label) else not cell.is_bad

    def _accumulators(self, of: Callable[[Cell, SeriesTotals], Any]) -> _Accumulators:
        chosen = [of(cell, self._series[cell.series]) for cell in self._cells]
        distinct = {id(target): target for target in chosen if target is not None}
        numbers = {key: number for number, key in enumerate(distinct)}
        return _Accumulators(
            list(distinct.values()), np.array([numbers.get(id(t), -1) for t in chosen], np.int64)
        )


def _count(totals: Totals, cell: Cell, count: int, weight: float) -> None:
    if cell.error:
        totals.errors[cell.error] += count
        totals.error_weight += 0 if cell.always else weight
    elif cell.always:
        totals.always += count
    else:
        totals.count += count
        totals.weight += weight
        totals.bad_weight += weight * cell.is_bad
        totals.student_weight += weight * cell.by_student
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
    key_starts = np.flatnonzero(is_new_key)
    unit_starts = np.flatnonzero(is_new_key | np.append(True, units[1:] != units[:-1]))
    first_units, key_of_row = np.flatnonzero(is_new_key[unit_starts]), np.cumsum(is_new_key) - 1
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


def _call_series(key: SeriesKey, failed: set[SeriesKey], succeeded: set[SeriesKey]) -> SeriesKey:
    """Infers the binding, after which a failed call is named. A renamed binding's scores are BINDING.NAME."""
    if "." in key.name and (renamed := key._replace(name=key.name.partition(".")[0])) in failed:
        return renamed
    return own if (own := key._replace(name=key.evaluator)) not in succeeded else key


def is_verdict(label: str | None) -> bool:
    return label is not None and label.lower() in ("pass", "fail")
