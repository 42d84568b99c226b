"""Adds up a table's rows: for each score, for each of its groups, and for each step of time."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from spanscore.analysis.estimates import Sums

MOST_TRENDS = 6
"""A score with more groups than this has a trend only as a whole."""


class SeriesKey(NamedTuple):
    """The scores that share a mean."""

    task: str
    name: str
    evaluator: str
    version: str


class Cell(NamedTuple):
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


class TotalsBuilder:
    """Takes rows a part at a time, each part with whole units. Its arrays are by cell."""

    def __init__(
        self, cells: Iterable[Cell], group_by: Mapping[SeriesKey, tuple[str, ...]], trend_step: int
    ) -> None:
        self._cells, self._trend_step = list(cells), trend_step
        self._series: dict[SeriesKey, SeriesTotals] = defaultdict(SeriesTotals)
        for cell in self._cells:
            series = self._series[cell.series]
            series.group_by = group_by.get(cell.series, ())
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
                series.sums_by_badness[c.is_bad] if c.has_score and is_verdict(c.label) else None
            )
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
                series.needs_threshold |= cell.has_score and not is_verdict(cell.label)
                for totals in (series.whole, *([] if cell.group is None else [series.groups[cell.group]])):
                    _count(totals, cell, count, weight)
        for series in self._series.values():
            series.groups = {name: of for name, of in series.groups.items() if of.count or of.errors}
        return {key: series for key, series in self._series.items() if series.units}

    def _label_score(self, cell: Cell) -> float | None:
        return None if self._series[cell.series].has_scores or not is_verdict(cell.label) else not cell.is_bad

    def _targets(self, of: Callable[[Cell, SeriesTotals], Any]) -> tuple[list[Any], NDArray[np.int64]]:
        """The distinct things that cells add to, and for each cell the number of its own, or -1."""
        chosen = [of(cell, self._series[cell.series]) for cell in self._cells]
        distinct = {id(target): target for target in chosen if target is not None}
        numbers = {key: number for number, key in enumerate(distinct)}
        return list(distinct.values()), np.array([numbers.get(id(target), -1) for target in chosen], np.int64)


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


def is_verdict(label: str | None) -> bool:
    return label is not None and label.lower() in ("pass", "fail")
