"""Decides whether a run, or a release, is good enough to ship."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from spanscore.analysis.estimates import Interval
from spanscore.analysis.results import ScoreStatistics, Summary, named
from spanscore.analysis.statistics import Baseline
from spanscore.config.values import parse_percent
from spanscore.tasks.funnel import Skip
from spanscore.util.errors import BadInput
from spanscore.util.wording import choose_from, plural

_CAUSES_SHOWN = 3
_SCORES_FOR_A_UNIT = 10
"""At most this many of a unit's scores count towards --min-scores, on average."""


class UnscoredLimit:
    """The value of --max-unscored: a count, or a percentage such as "2%"."""

    def __init__(self, written: int | str) -> None:
        self.text = str(written).strip()
        try:
            self._count = int(self.text) if self.text.isdecimal() else None
            self._share = parse_percent(self.text) if self._count is None else 0.0
        except ValueError:
            fix = "write a count such as 3, or a share such as 2%"
            raise BadInput(f"--max-unscored is {self.text}; {fix}") from None

    def is_exceeded_by(self, count: int, share: float) -> bool:
        return share > self._share + 1e-12 if self._count is None else count > self._count


class Gates:
    """The gates of `eval`: bounds on means, and no fall from an earlier run."""

    def __init__(
        self,
        under: Mapping[str, float],
        over: Mapping[str, float],
        max_unscored: int | str,
        if_worse: bool = False,
    ) -> None:
        self.under, self.over, self.if_worse = under, over, if_worse
        self._limit = UnscoredLimit(max_unscored)
        for name, bound in [*under.items(), *over.items()]:
            if not math.isfinite(bound):
                raise BadInput(f"the gate on {name} is {bound}; write a number such as 0.9")

    def failures(self, summaries: list[Summary], *, calls_judges: bool) -> list[str]:
        failures = list(filter(None, [nothing_scored(summaries)]))
        gated: dict[str, Summary] = {}
        for name in {**self.under, **self.over}:
            if not (found := named(name, summaries)):
                failures.append(f"no score is named {name}; {choose_from(name, {s.name for s in summaries})}")
            for summary in found:
                gated[title := summary.full_name if len(found) > 1 else name] = summary
                failures += [f"{title}: {miss}" for miss in self._misses(name, summary)]
        if self.if_worse:
            failures += _changes_for_the_worse(summaries)
            gated |= {s.full_name: s for s in summaries if not any(s is other for other in gated.values())}
        for title, summary in gated.items():
            if self._limit.is_exceeded_by(summary.unscored, summary.unscored_share):
                failures.append(
                    f"{title}: {summary.unscored:,} unscored for errors or missing variables, "
                    f"and --max-unscored is {self._limit.text}"
                )
        partial = [
            s for s in summaries if calls_judges and self._limit.is_exceeded_by(s.unscored, s.unscored_share)
        ]
        return failures + [line for summary in partial for line in _calls_not_made(summary)]

    def _misses(self, name: str, summary: Summary) -> Iterator[str]:
        if (mean := summary.mean) is None:
            yield "there is no numeric score to hold to the gate"
            return
        if name in self.under and _is_less(mean, self.under[name]):
            yield f"the mean, {_beside(mean, self.under[name])}, is under {self.under[name]:g}"
        if name in self.over and _is_less(self.over[name], mean):
            yield f"the mean, {_beside(mean, self.over[name])}, is over {self.over[name]:g}"


@dataclass(frozen=True)
class ReleaseGate:
    """The gate of `report --fail-if-worse`. It passes only on evidence: too few scores fail it too."""

    baseline: Baseline
    min_scores: int
    limit: UnscoredLimit

    def failures(self, scores: Sequence[ScoreStatistics]) -> Iterator[str]:
        """Only a score's latest version, which comes first, must have enough scores."""
        paths = {s.group_by for s in scores if any(group.group == self.baseline.group for group in s.groups)}
        gated = [s for s in scores if s.group_by in paths and (s.units or not s.count)]
        latest = {score.full_name: score for score in reversed(gated)}
        if not gated:
            yield "no score has numbers, or `pass` and `fail` labels, to compare"
        for score in gated:
            for group in score.groups:
                if group.verdict == "worse":
                    by = _by(group.difference, group.difference_interval)
                    yield f"{score.full_name}: {group.group} is worse than {self.baseline.group} {by}"
            if score is latest[score.full_name]:
                yield from (f"{score.full_name}: {lack}" for lack in self._lacks(score))

    def _lacks(self, score: ScoreStatistics) -> Iterator[str]:
        groups = {group.group: group for group in score.groups}
        names = dict.fromkeys([self.baseline.group, *(self.baseline.candidates or groups)])
        if len(names) < 2:
            yield f"too few scores: there is no group but {self.baseline.group}"
        for name in names:
            group = groups.get(name)
            if not group or group.count < self.min_scores:
                count = group.count if group else 0
                yield f"too few scores: {name} has {count:,}, and --min-scores is {self.min_scores:,}"
            elif group.units * _SCORES_FOR_A_UNIT < self.min_scores:
                yield f"too few scores: those of {name} come from only {plural(group.units, score.unit)}"
            if group and self.limit.is_exceeded_by(group.unscored, group.unscored_share):
                share = f"{group.unscored:,} ({group.unscored_share:.1%})"
                yield f"{name} has {share} unscored for errors, and --max-unscored is {self.limit.text}"


def nothing_scored(summaries: Sequence[Summary]) -> str | None:
    if any(summary.count or summary.always for summary in summaries):
        return None
    causes: dict[str | None, Summary] = {}
    for summary in summaries:
        causes.setdefault(summary.why_no_score, summary)
    lines = [f"{s.full_name}: {why}" if len(causes) > 1 else f"{why}" for why, s in causes.items()]
    return "nothing was scored: " + "; ".join(lines[:_CAUSES_SHOWN])


def _changes_for_the_worse(summaries: Sequence[Summary]) -> Iterator[str]:
    changes = [(summary, summary.change) for summary in summaries if summary.change]
    if not any(change.pairs for _, change in changes):
        yield "no score pairs with one of the earlier run, so nothing was compared"
    for summary, change in changes:
        if change.verdict == "worse":
            yield f"{summary.full_name}: worse than the earlier run {_by(change.difference, change.interval)}"


def _calls_not_made(summary: Summary) -> Iterator[str]:
    total = summary.count + summary.always + summary.unscored
    for reason, fix in ((Skip.MAX_CALLS, "--max-calls"), (Skip.BUDGET, "the evaluator's budget")):
        if summary.skipped.get(reason):
            yield (
                f"{summary.full_name}: only {total - summary.unscored:,} of {total:,} were scored, "
                f"so the figures are not those of the whole input; raise {fix}"
            )


def _by(difference: float | None, interval: Interval | None) -> str:
    return (
        f"by {abs(difference):.3g} ({interval[0]:+.3g} to {interval[1]:+.3g})"
        if difference and interval
        else ""
    )


def _is_less(left: float, right: float) -> bool:
    """Sums of floats drift, and a mean that is exactly the bound passes."""
    return not (left >= right or math.isclose(left, right, rel_tol=1e-11))


def _beside(mean: float, bound: float) -> str:
    """The mean as text, with enough digits to differ from the bound."""
    return next((text for digits in (4, 8) if float(text := f"{mean:.{digits}g}") != bound), repr(mean))
