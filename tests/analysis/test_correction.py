import random
from statistics import fmean

import pytest

from spanscore.analysis.correction import AuditCorrection, humans_mean
from spanscore.analysis.estimates import Sums, WeightedValue
from spanscore.analysis.score_lines import Score
from spanscore.analysis.table import ScoreTable
from spanscore.tasks.quality import Quality


@pytest.mark.parametrize(
    ("failures", "missed", "false_alarms", "labels", "rates"),
    [
        (0.05, 0.3, 0.01, 100, [1]),
        (0.05, 0, 0, 100, [1]),
        (0.52, 0.29, 0, 200, [1]),
        (0.2, 0.3, 0.1, 100, [1, 0.1]),
    ],
)
def test_the_interval_of_peoples_mean_covers_the_truth(failures, missed, false_alarms, labels, rates):
    rng, covered, widths = random.Random(0), [], []
    judged_bad = failures * (1 - missed) + (1 - failures) * false_alarms
    for _ in range(400):
        strata = {True: [], False: []}
        for n in range(labels):
            fails = rng.random() < failures
            is_bad = rng.random() < (1 - missed if fails else false_alarms)
            strata[is_bad].append(WeightedValue(n, 1 / rng.choice(rates), float(not fails)))
        seen_bad = rng.gauss(judged_bad, (judged_bad * (1 - judged_bad) / 2000) ** 0.5)
        _, (low, high) = humans_mean(
            {bad: Sums.of(cases) for bad, cases in strata.items()}, seen_bad, 2000, (0, 1)
        )
        covered.append(low <= 1 - failures <= high)
        widths.append(high - low)
    assert fmean(covered) >= 0.93
    if labels == 200:
        assert fmean(widths) < 2 * 0.058  # The labels alone give ±0.069.


def line(number, score, group="a", **metadata):
    place = {
        "task": "t",
        "evaluator": "j",
        "version": "v",
        "name": "j",
        "scope": "span",
        "group": {"g": group},
    }
    return Score(format=1, id=str(number), score=score, metadata=metadata, **place)


def corrected(lines):
    table, audits = ScoreTable(), AuditCorrection()
    table.add_lines(lines, lambda _: Quality())
    audits.add_lines(lines)
    (series,) = (totals := table.totals()).values()
    return series, *audits.correct(totals).values()


@pytest.mark.parametrize(("count", "missed", "runs"), [(600, 0.04, 100), (5000, 0.15, 10)])
def test_audits_bring_a_students_mean_back_to_the_models(count, missed, runs):
    rng, covered, errors = random.Random(0), [], []
    truth = 0.2 * 0.5 + 0.8 * (0.95 - missed)
    for _ in range(runs):
        lines = []
        for n in range(count):
            guess, model = (draw := rng.random()) < 0.95, draw < 0.95 - missed
            if rng.random() < 0.2:
                lines.append(line(n, float(rng.random() < 0.5), answered_by="model"))
            elif rng.random() < 0.05:
                lines.append(
                    line(n, float(model), answered_by="model", student_score=float(guess), audit_rate=0.05)
                )
            else:
                lines.append(line(n, float(guess), answered_by="student"))
        sums = corrected(lines + lines[:100])[0].whole.sums
        covered.append(sums.interval()[0] <= truth <= sums.interval()[1])
        errors.append(sums.mean - truth)
    assert fmean(covered) >= 0.9
    assert abs(fmean(errors)) < missed / 4


def test_each_group_is_corrected_by_its_own_audits():
    lines = [line(n, 1.0, "ab"[n % 2], answered_by="student") for n in range(180)]
    audit = {"answered_by": "model", "student_score": 1.0, "audit_rate": 0.1}
    lines += [line(n, float(n % 4 > 0), "ab"[n % 2], **audit) for n in range(180, 200)]
    series, note = corrected(lines + lines[:180] * 3)  # A replay repeats the student's answers alone.
    assert [of.sums.mean for of in (series.whole, *series.groups.values())] == pytest.approx([0.75, 0.5, 1])
    assert note.startswith("a student gave 90% of its scores; 20 audits correct its mean from 0.975")
    assert "none was audited" in corrected(lines[:180])[1]
