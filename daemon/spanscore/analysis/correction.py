"""Corrects a mean from a random sample that a better judge has checked: the model, or people."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spanscore.analysis.estimates import Interval, Sums
from spanscore.analysis.score_lines import Score, group_text
from spanscore.analysis.totals import SeriesKey, SeriesTotals

_Z = 1.959964


class Checked(NamedTuple):
    unit: Hashable
    weight: float
    value: float


def sums_of(cases: Iterable[Checked]) -> Sums:
    by_unit = defaultdict(list)
    for case in cases:
        by_unit[case.unit].append(case)
    sums = Sums()
    for alike in by_unit.values():
        weight = math.fsum(case.weight for case in alike)
        sums.merge(Sums.of_unit(math.fsum(c.weight * c.value for c in alike) / weight, weight, len(alike)))
    return sums


@dataclass
class _StudentShare:
    weight: float = 0.0
    students_weight: float = 0.0
    audits: dict[str, Checked] = field(default_factory=dict)
    """By score id: the model's score minus the student's."""

    def correct(self, sums: Sums, width: float) -> None:
        """Moves the mean by the student's share times its mean error, and widens the interval to match."""
        errors = sums_of(self.audits.values())
        weight, units = sums.weight * self.students_weight / self.weight, errors.effective_units
        # One error each way is assumed besides, since a small audit may happen to find none.
        spread = errors.squared_residuals / errors.squared_weights if errors.units else 0.0
        variance = (units * spread + 2 * width**2) / (units + 2) ** 2
        sums.total += weight * (errors.mean or 0.0)
        sums.squared_residuals += weight**2 * variance


class AuditCorrection:
    """Gathers students' answers and audits from score lines, to give the mean that the model would have."""

    def __init__(self) -> None:
        self._shares: dict[SeriesKey, dict[str | None, _StudentShare]] = defaultdict(
            lambda: defaultdict(_StudentShare)
        )

    def add_lines(self, lines: Sequence[Score]) -> None:
        for line in [line for line in lines if line.metadata and "answered_by" in line.metadata]:
            if line.always or line.score is None:
                continue
            shares, weight = (
                self._shares[SeriesKey(line.task, line.name, line.evaluator, line.version)],
                1 / line.sample_rate,
            )
            rate, guess = line.metadata.get("audit_rate"), line.metadata.get("student_score")
            for share in [shares[None], *([shares[group_text(line.group.values())]] if line.group else [])]:
                share.weight += weight
                if line.metadata["answered_by"] == "student":
                    share.students_weight += weight
                elif isinstance(rate, int | float) and isinstance(guess, int | float) and 1e-12 <= rate <= 1:
                    unit = line.session_id or line.trace_id or line.id
                    share.audits[line.id] = Checked(unit, weight / rate, line.score - guess)

    def correct(self, totals: Mapping[SeriesKey, SeriesTotals]) -> dict[SeriesKey, str]:
        """Changes the means in place, and returns a note on each series that a student answered for."""
        notes = {}
        for key, shares in self._shares.items():
            if (
                key in totals
                and shares[None].students_weight
                and (given := totals[key].whole.sums.mean) is not None
            ):
                series, whole = totals[key], shares[None]
                notes[key] = f"a student gave {whole.students_weight / whole.weight:.0%} of its scores"
                if not whole.audits:
                    notes[key] += ", and none was audited, so the mean may not be the model's"
                    continue
                errors = [abs(audit.value) for audit in whole.audits.values()]
                width = max(series.whole.sums.highest - series.whole.sums.lowest, *errors) or 1.0
                for group, of in [(None, series.whole), *series.groups.items()]:
                    if group in shares and of.sums.units:
                        shares[group].correct(of.sums, width)
                notes[key] += (
                    f"; {len(errors):,} audits correct its mean from {given:.3g}, but not its labels or trend"
                )
        return notes


def humans_mean(
    strata: Mapping[bool, Sums], bad_share: float, units: float, scale: Interval
) -> tuple[float, Interval]:
    """What people would say of all traffic, from their scores of the cases judged bad and of the others.

    Each stratum has a Wilson interval of its own, joined as Newcombe does, since a normal interval is far too
    narrow where failures are few. `units` is how many independent scores `bad_share` comes from.
    """
    # A stratum with no labels may lie anywhere on the scale.
    means = {is_bad: sum(scale) / 2 if sums.mean is None else sums.mean for is_bad, sums in strata.items()}
    shares = {True: bad_share, False: 1 - bad_share}
    mean = sum(shares[is_bad] * means[is_bad] for is_bad in shares)
    of_share = _Z * abs(means[True] - means[False]) * math.sqrt(bad_share * (1 - bad_share) / units)
    below, above = (
        math.hypot(
            of_share, *(shares[b] * ((strata[b].interval(scale) or scale)[end] - means[b]) for b in shares)
        )
        for end in (0, 1)
    )
    return mean, (max(scale[0], mean - below), min(scale[1], mean + above))
