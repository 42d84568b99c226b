"""Builds Prometheus metric families from plain numbers."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import add
from typing import TypeAlias

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.utils import floatToGoString


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def add_all(self, values: Iterable[float], unit: float = 1) -> None:
        """With a `unit`, the values are that many times finer than the bounds."""
        ordered = sorted(values)
        below = 0
        for index, bound in enumerate(self.bounds):
            if below == len(ordered):
                break
            up_to = bisect_right(ordered, bound * unit, below)
            self.counts[index] += up_to - below
            below = up_to
        self.counts[-1] += len(ordered) - below
        self.sum += sum(ordered) / unit

    def merge(self, other: "Histogram") -> None:
        self.counts = list(map(add, self.counts, other.counts))
        self.sum += other.sum

    def cumulative(self) -> list[tuple[str, float]]:
        names = [*map(floatToGoString, self.bounds), "+Inf"]
        return list(zip(names, accumulate(self.counts), strict=True))


Rows: TypeAlias = Iterable[tuple[Sequence[str], float]]

_PREFIX = "spanscore_"


def counter(name: str, meaning: str, rows: Rows | float, labels: Sequence[str] = ()) -> Metric:
    return _filled(CounterMetricFamily(_PREFIX + name, meaning, labels=labels), rows)


def gauge(name: str, meaning: str, rows: Rows | float, labels: Sequence[str] = ()) -> Metric:
    return _filled(GaugeMetricFamily(_PREFIX + name, meaning, labels=labels), rows)


def histogram(
    name: str, meaning: str, rows: Iterable[tuple[Sequence[str], Histogram]], labels: Sequence[str]
) -> Metric:
    # The library's own family drops the count and the sum where a bucket is negative.
    family = Metric(_PREFIX + name, meaning, "histogram")
    for values, tally in rows:
        series = dict(zip(labels, values, strict=True))
        for bound, count in tally.cumulative():
            family.add_sample(f"{family.name}_bucket", series | {"le": bound}, count)
        family.add_sample(f"{family.name}_count", series, sum(tally.counts))
        family.add_sample(f"{family.name}_sum", series, tally.sum)
    return family


def _filled(family: CounterMetricFamily | GaugeMetricFamily, rows: Rows | float) -> Metric:
    for values, number in [((), rows)] if isinstance(rows, int | float) else rows:
        family.add_metric(values, number)
    return family
