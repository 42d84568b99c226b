"""Turns a table's totals into the figures that `eval`, `backfill` and `report` show."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from spanscore.analysis.estimates import Interval, are_tiny, difference_interval, verdict_of
from spanscore.analysis.results import GroupStatistics, ScoreStatistics, TrendPoint
from spanscore.analysis.totals import SeriesKey, SeriesTotals, Totals
from spanscore.tasks.quality import Quality


@dataclass(frozen=True)
class ScoreMeaning:
    """How to read an evaluator's scores."""

    quality: Quality = field(default_factory=Quality)
    scale: Interval = (0.0, 1.0)
    is_assumed: bool = False
    """No config has the evaluator, so these are only the defaults."""
    choices: Mapping[str, float] | None = None
    """A judge's labels, with their scores."""
    may_run_out: bool = False
    """It has a budget with `pace: false`."""


@dataclass(frozen=True)
class Baseline:
    group: str
    candidates: Collection[str] = ()
    """The groups to compare with it. Empty means all."""

    def compares(self, series: SeriesTotals) -> list[str]:
        if self.group not in series.groups or not series.whole.sums.units:
            return []
        return [g for g in series.groups if g != self.group and (g in self.candidates or not self.candidates)]


def describe_all(
    totals: Mapping[SeriesKey, SeriesTotals], meanings: Mapping[str, ScoreMeaning], baseline: Baseline | None
) -> list[ScoreStatistics]:
    """In order of task and name, and the latest version first. A task's comparisons share one error rate."""
    comparisons = dict.fromkeys((key.task for key in totals), 0)
    for key, series in totals.items():
        comparisons[key.task] += len(baseline.compares(series)) if baseline else 0
    # Of two versions with the same times, as after a backfill, the one that was written later comes first.
    last_written_first = [*totals][::-1]
    return [
        describe(
            key,
            totals[key],
            meanings.get(key.evaluator, ScoreMeaning(is_assumed=True)),
            baseline,
            comparisons[key.task],
        )
        for key in sorted(last_written_first, key=lambda key: (key.task, key.name, -totals[key].latest))
    ]


def describe(
    key: SeriesKey,
    series: SeriesTotals,
    meaning: ScoreMeaning,
    baseline: Baseline | None = None,
    comparisons: int = 1,
) -> ScoreStatistics:
    passed, failed = (sums.mean for sums in series.pass_and_fail)
    if meaning.is_assumed and passed is not None and failed is not None and failed > passed:
        meaning = replace(meaning, quality=Quality("lower"))
    whole = series.whole.sums
    lacks_threshold = series.needs_threshold and meaning.quality.needs_threshold(whole.lowest, whole.highest)
    knows_bad = bool(whole.units) and not lacks_threshold
    scale, sign = (meaning.scale, meaning.quality.sign) if series.has_scores else ((0.0, 1.0), 1)
    compared, groups = baseline.compares(series) if baseline else [], []
    for name, totals in sorted(series.groups.items(), key=lambda item: (-item[1].count, item[0])):
        groups.append(group := GroupStatistics(name, **_figures(totals, series, scale, knows_bad)))
        if baseline and name in compared:
            own, base = totals.sums, series.groups[baseline.group].sums
            group.difference = None if own.mean is None or base.mean is None else own.mean - base.mean
            group.difference_interval = difference_interval(own, base, scale, comparisons)
            group.verdict = verdict_of(group.difference_interval, sign)
    return ScoreStatistics(
        *key,
        **_figures(series.whole, series, scale, knows_bad),
        unit=" or ".join(sorted(series.units)),
        better=meaning.quality.better,
        group_by=series.group_by,
        groups=groups,
        student_share=series.whole.student_weight / (series.whole.weight or 1),
        notes=list(_notes(key, series, meaning, lacks_threshold, bool(compared))),
    )


def _figures(totals: Totals, series: SeriesTotals, scale: Interval, knows_bad: bool) -> dict[str, Any]:
    has_scores, attempted = series.has_scores, totals.weight + totals.error_weight
    return {
        "count": totals.count,
        "mean": totals.sums.mean if has_scores else None,
        "interval": totals.sums.interval(scale) if has_scores else None,
        "units": totals.sums.units,
        "labels": dict(totals.labels.most_common()),
        "label_shares": {k: totals.label_weights[k] / totals.weight for k, _ in totals.labels.most_common()},
        "bad_share": totals.bad_weight / totals.weight if knows_bad and totals.weight else None,
        "always": totals.always,
        "errors": dict(totals.errors.most_common()),
        "unscored": totals.errors.total(),
        "unscored_share": totals.error_weight / attempted if attempted else float(bool(totals.errors)),
        "trend": [
            TrendPoint(time, sums.count, sums.mean, sums.interval(scale))
            for time, sums in sorted(totals.trend.items())
            if sums.mean is not None
        ],
    }


def _notes(
    key: SeriesKey, series: SeriesTotals, meaning: ScoreMeaning, lacks_threshold: bool, is_compared: bool
) -> Iterator[str]:
    better, sums = meaning.quality.better, series.whole.sums
    if meaning.is_assumed and series.has_scores:
        why = ", as its `fail` labels show" if better == "lower" else ""
        limit = ", and under 0.5 to be bad" if series.needs_threshold and not lacks_threshold else ""
        yield f"no config has the evaluator {key.evaluator}, so {better} is taken to be better{why}{limit}"
    if lacks_threshold:
        yield (
            f"its scores run from {sums.lowest:g} to {sums.highest:g}, so what is bad is not known; "
            f"give the evaluator {key.evaluator} a `threshold`"
        )
    if series.has_scores and are_tiny(sums.lowest, sums.highest, meaning.scale):
        yield (
            f"its scores are at most {sums.highest:.3g}, and a mean's interval allows for rare ones up to "
            f"{meaning.scale[1]:g}; if there can be none, give {key.evaluator} `buckets` that fit"
        )
    if meaning.may_run_out:
        yield "its budget has `pace: false`, so the mean leaves out the rest of any day on which it ran out"
    if "trace" in series.units and sums.units:
        some = "some of its" if "session" in series.units else "its"
        yield f"{some} scores have no session id; if traces share sessions, the interval may be too narrow"
    if is_compared and not series.has_scores:
        yield "it has no numbers, so the groups are compared on their share of `pass`"
