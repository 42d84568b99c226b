"""Corrects a mean from a random sample that a better judge has checked: the model, or people."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from spanscore.analysis.estimates import Z_95, Interval, Sums, WeightedValue
from spanscore.analysis.score_lines import Score, group_text
from spanscore.analysis.totals import SeriesKey, SeriesTotals, Totals


class AuditCorrection:
    """Gathers the audits of students from score lines, to give the means that the model would have given."""

    def __init__(self) -> None:
        self._errors: dict[tuple[SeriesKey, str | None], dict[str, WeightedValue]] = defaultdict(dict)
        """The model's score minus the student's, by series and group (None for all), and then by id."""

    def add_lines(self, lines: Sequence[Score]) -> None:
        for line in [line for line in lines if "audit_rate" in line.metadata]:
            rate, guess = line.metadata["audit_rate"], line.metadata.get("student_score", "")
            is_audit = isinstance(rate, int | float) and isinstance(guess, int | float) and 1e-12 <= rate <= 1
            if is_audit and line.score is not None and not line.always:
                key = SeriesKey(line.task, line.name, line.evaluator, line.version)
                unit = line.session_id or line.trace_id or line.id
                error = WeightedValue(unit, 1 / (line.sample_rate * rate), line.score - guess)
                for group in {None, group_text(line.group.values()) if line.group else None}:
                    self._errors[key, group][line.id] = error

    def correct(self, totals: Mapping[SeriesKey, SeriesTotals]) -> dict[SeriesKey, str]:
        """Changes the means in place, and returns a note on each series that a student answered for."""
        return {
            key: self._correct(key, series)
            for key, series in totals.items()
            if series.whole.student_weight and series.whole.sums.mean is not None
        }

    def _correct(self, key: SeriesKey, series: SeriesTotals) -> str:
        whole, errors = series.whole, [abs(error.value) for error in self._errors[key, None].values()]
        note = f"a student gave {whole.student_weight / whole.weight:.0%} of its scores"
        if not errors:
            return f"{note}, and none was audited, so the mean may not be the model's"
        note += f"; {len(errors):,} audits correct its mean from {whole.sums.mean:.3g}"
        width = max(whole.sums.highest - whole.sums.lowest, *errors) or 1.0
        for group, totals in [(None, whole), *series.groups.items()]:
            _add_students_error(totals, Sums.of(self._errors[key, group].values()), width)
        return f"{note}, but not its labels or trend"


def _add_students_error(totals: Totals, errors: Sums, width: float) -> None:
    """Moves the mean by the student's share times its mean error, and widens the interval to match."""
    spread, units = (
        errors.squared_residuals / errors.squared_weights if errors.units else 0.0,
        errors.effective_units,
    )
    # One error each way is assumed besides, since a small audit may happen to find none.
    variance = (units * spread + 2 * width**2) / (units + 2) ** 2
    totals.sums.total += totals.student_weight * (errors.mean or 0.0)
    totals.sums.squared_residuals += totals.student_weight**2 * variance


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
    of_share = Z_95 * abs(means[True] - means[False]) * math.sqrt(bad_share * (1 - bad_share) / units)
    below, above = (
        math.hypot(
            of_share, *(shares[b] * ((strata[b].interval(scale) or scale)[end] - means[b]) for b in shares)
        )
        for end in (0, 1)
    )
    return mean, (max(scale[0], mean - below), min(scale[1], mean + above))
