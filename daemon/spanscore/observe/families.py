"""Builds Prometheus metric families from plain numbers."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from spanscore.observe.histogram import Histogram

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
