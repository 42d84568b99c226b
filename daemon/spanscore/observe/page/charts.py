"""Turns figures into the coordinates of small SVG charts, each 100 by 100."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import TypeAlias

from spanscore.observe.page.figures import BindingFigures, Part
from spanscore.observe.page.history import Trends, drawn_groups, line_of
from spanscore.observe.page.scores import Pooled, ScoreFigures

Points: TypeAlias = Sequence[tuple[float, float | None]]

_THINNEST = 0.8
"""The least width of a bar, so that a small count is still visible."""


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


def distribution(pooled: Pooled) -> list[Bar]:
    """A bar for each bucket, and one more if a score passed the last."""
    bounds, counts, is_bad = pooled.binding.buckets, pooled.buckets, pooled.binding.quality.is_bad
    names = [f"up to {bounds[0]:g}", *(f"over {low:g}, up to {high:g}" for low, high in pairwise(bounds))]
    middles = [bounds[0], *((low + high) / 2 for low, high in pairwise(bounds))]
    if counts[-1]:
        names.append(f"over {bounds[-1]:g}")
        middles.append(pooled.scores.highest)
    step, tallest = 100 / len(names), max(counts)
    bars = []
    for index, (name, middle, count) in enumerate(zip(names, middles, counts, strict=False)):
        tone = "faint" if not count else "warn" if is_bad(middle) and not pooled.lacks_threshold else "accent"
        x, height = round((index + 0.08) * step, 2), round(2 + 98 * count / tallest, 1)
        bars.append(Bar(x, round(0.84 * step, 2), height, tone, f"{name}: {count:,}"))
    return bars


def trend(trends: Trends, binding: BindingFigures, score: ScoreFigures) -> Trend:
    assert score.measure
    groups = [None, *drawn_groups(score)]
    lines = [trends.moving_mean(line_of(binding, score, score.measure, group)) for group in groups]
    scale = [*score.scale, *(value for points in lines for _, value in points if value is not None)]
    bottom, top = min(scale), max(scale)
    runs = [_runs(points, bottom, top) for points in lines]
    mean, *others = ["".join(f"M{' '.join(f'{x},{y}' for x, y in run)}h0" for run in each) for each in runs]
    area = "".join(f"M{r[0][0]},100 {' '.join(f'{x},{y}' for x, y in r)} {r[-1][0]},100z" for r in runs[0])
    return Trend(bottom, top, mean, area, others)


def _runs(points: Points, bottom: float, top: float) -> list[list[tuple[float, float]]]:
    """The line's unbroken parts."""
    return [
        [(round(100 * at, 1), round(100 * (top - (y or 0)) / (top - bottom or 1), 1)) for at, y in run]
        for is_gap, run in groupby(points, lambda point: point[1] is None)
        if not is_gap
    ]
