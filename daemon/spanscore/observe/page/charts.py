"""Turns figures into the coordinates of small SVG charts, each 100 by 100."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, islice
from typing import TypeAlias

from spanscore.observe.page.examples import low_below
from spanscore.observe.page.figures import BindingFigures, Part, ScoreFigures, Stats
from spanscore.observe.page.history import GROUPS_DRAWN, TrendLine, Trends

Points: TypeAlias = Sequence[tuple[float, float | None]]

_THINNEST = 0.8
"""A part that is there can be seen."""


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    height: float
    tone: str
    title: str


@dataclass(frozen=True)
class Trend:
    bottom: float
    top: float
    mean: str
    """An SVG path, like each of the groups'."""
    area: str
    groups: list[str]


def stack(parts: Sequence[Part]) -> list[Bar]:
    parts = [part for part in parts if part.count > 0]
    total = sum(part.count for part in parts)
    widths = [_THINNEST + (100 - _THINNEST * len(parts)) * part.count / total for part in parts]
    return [
        Bar(round(end - width, 2), round(width, 2), 100, part.tone, f"{part.count:,} {part.name}")
        for part, width, end in zip(parts, widths, accumulate(widths), strict=True)
    ]


def distribution(stats: Stats, binding: BindingFigures) -> list[Bar]:
    """A bar for each bucket, and one more if a score passed the last."""
    bounds = stats.bounds
    names = [f"up to {bound:g}" for bound in bounds]
    names[1:] = [f"over {lower:g}, {name}" for lower, name in zip(bounds, names[1:], strict=False)]
    if stats.buckets[len(bounds)]:
        names.append(f"over {bounds[-1]:g}")
    step, tallest = 100 / len(names), max(stats.buckets.values())
    bars = []
    for index, name in enumerate(names):
        count, is_low = (
            stats.buckets[index],
            index < len(bounds) and bounds[index] < low_below(binding.binding),
        )
        tone = "faint" if not count else "warn" if is_low else "accent"
        height = round(2 + 98 * count / tallest, 1)
        bars.append(
            Bar(round((index + 0.08) * step, 2), round(0.84 * step, 2), height, tone, f"{name}: {count:,}")
        )
    return bars


def trend(trends: Trends, binding: BindingFigures, score: ScoreFigures) -> Trend:
    line = TrendLine(binding.binding.origin.task, binding.name, score.name)
    groups = [None, *islice(score.groups, GROUPS_DRAWN)]
    lines = [trends.moving_mean(line._replace(group=group)) for group in groups]
    values = [value for points in lines for _, value in points if _drawable(value)]
    scale = [binding.binding.buckets[0], binding.binding.buckets[-1], *filter(None, values)]
    bottom, top = min(scale), max(scale)
    runs = [_runs(points, bottom, top) for points in lines]
    mean, *others = ["".join(f"M{' '.join(f'{x},{y}' for x, y in run)}h0" for run in each) for each in runs]
    area = "".join(f"M{r[0][0]},100 {' '.join(f'{x},{y}' for x, y in r)} {r[-1][0]},100z" for r in runs[0])
    return Trend(bottom, top, mean, area, others)


def _runs(points: Points, bottom: float, top: float) -> list[list[tuple[float, float]]]:
    """The line's unbroken stretches."""
    return [
        [
            (round(100 * at, 1), round(100 * (top - (value or 0)) / (top - bottom or 1), 1))
            for at, value in run
        ]
        for drawn, run in groupby(points, lambda point: _drawable(point[1]))
        if drawn
    ]


def _drawable(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
