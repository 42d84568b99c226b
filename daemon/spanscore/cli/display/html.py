"""A report as one HTML page that needs no script and no other file."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise
from typing import Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from spanscore.analysis.histogram import round_step
from spanscore.analysis.results import ScoreReport, ScoreStatistics, Statistics, TrendPoint
from spanscore.analysis.totals import MOST_TRENDS
from spanscore.cli.display.summary import groups_to_show
from spanscore.cli.display.text import between, number, share, signed
from spanscore.util.wording import plural, printable

_GROUPS_SHOWN = 20
_TICKS = 5
_MOST_OVER_MEANS = 3


@dataclass(frozen=True)
class Axis:
    low: float
    high: float

    @classmethod
    def covering(cls, values: Iterable[float]) -> Self:
        known = list(values) or [0.0]
        low, high = min(known), max(known)
        return cls(low, high) if low < high else cls(low - 0.5, high + 0.5)

    def ticks(self) -> list[float]:
        """Round values that cover it, from the highest down."""
        step = round_step(self.high / _TICKS - self.low / _TICKS)
        return [step * n for n in range(math.ceil(self.high / step), math.floor(self.low / step) - 1, -1)]

    def at(self, value: float) -> float:
        """From 0 to 100. A value beyond an end is put on it."""
        return round(min(100, max(0, 100 * (value - self.low) / (self.high - self.low))), 2)


@dataclass(frozen=True)
class TrendChart:
    lines: list[tuple[str, Sequence[TrendPoint]]]
    time: Axis
    ticks: list[float]

    def runs(self, points: Sequence[TrendPoint]) -> Iterator[tuple[str, str]]:
        """The SVG points of the line and of its band, for each run of steps that have scores."""
        step = min(b - a for a, b in pairwise(sorted({p.time for _, each in self.lines for p in each})))
        breaks = [
            index for index in range(1, len(points)) if points[index].time - points[index - 1].time > step
        ]
        for start, end in pairwise([0, *breaks, len(points)]):
            run = [(p.time, p.mean, *(p.interval or (p.mean, p.mean))) for p in points[start:end]]
            band = [(time, low) for time, _, low, _ in run] + [(time, high) for time, _, _, high in run[::-1]]
            yield self._points([each[:2] for each in run + run[-1:]]), self._points(band)

    def _points(self, pairs: Iterable[tuple[float, ...]]) -> str:
        up = Axis(self.ticks[-1], self.ticks[0])
        return " ".join(f"{self.time.at(time)},{round(100 - up.at(value), 2)}" for time, value in pairs)


def page_of(report: ScoreReport) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        between=between, number=number, share=share, signed=signed, plural=plural, moment=_moment
    )
    verdicts = [(score, group) for score in report.scores for group in score.groups if group.verdict]
    return environment.get_template("report.html").render(
        report=report,
        scores=sorted(report.scores, key=lambda score: all(g.verdict != "worse" for g in score.groups)),
        verdicts={
            kind: [pair for pair in verdicts if pair[1].verdict == kind]
            for kind in ("worse", "better", "undecided")
        },
        groups_of=lambda score: groups_to_show(score, report.baseline, _GROUPS_SHOWN),
        chart_of=lambda score: _chart_of(score, report.baseline),
        axis_of=_axis_of,
    )


def _chart_of(score: ScoreStatistics, baseline: str | None) -> TrendChart | None:
    lines: list[tuple[str, Sequence[TrendPoint]]] = [("all", score.trend)]
    if 0 < len(score.groups) <= MOST_TRENDS:
        lines = [(group.group, group.trend) for group in groups_to_show(score, baseline, MOST_TRENDS)]
    points = [point for _, trend in lines for point in trend]
    if len({point.time for point in points}) < 2:
        return None
    # A step with a handful of scores has a very wide band, which would flatten all the others.
    typical = sorted(point.count for point in points)[len(points) // 2]
    ends = [end for p in points if 2 * p.count >= typical for end in p.interval or ()]
    if (highest := max(p.mean for p in points)) > 0:  # So would the bands of tiny scores, such as costs.
        ends = [min(end, _MOST_OVER_MEANS * highest) for end in ends]
    return TrendChart(
        lines,
        Axis.covering(p.time for p in points),
        Axis.covering([*ends, *(p.mean for p in points)]).ticks(),
    )


def _axis_of(groups: Iterable[Statistics]) -> Axis:
    return Axis.covering(end for group in groups for end in group.interval or ())


def _moment(time: float | str) -> str:
    moment = datetime.fromisoformat(time) if isinstance(time, str) else datetime.fromtimestamp(time, UTC)
    return f"{moment.day} {moment:%b %Y, %H:%M}"
