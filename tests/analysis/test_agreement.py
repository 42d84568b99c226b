import random
from statistics import fmean

import pytest
from sklearn import metrics

from spanscore.analysis.agreement import LabelledCase, agreement_of, best_threshold, correlation_of


def test_the_figures_are_those_of_scikit_learn():
    rng = random.Random(0)
    humans = rng.choices("abc", [6, 3, 1], k=300)
    judged = [label if rng.random() < 0.7 else rng.choice("abc") for label in humans]
    found = agreement_of(list(map(LabelledCase, range(300), humans, judged)))
    precision, recall, *_ = metrics.precision_recall_fscore_support(humans, judged)
    assert found.kappa == pytest.approx(metrics.cohen_kappa_score(humans, judged))
    assert found.agreement == pytest.approx(metrics.accuracy_score(humans, judged))
    assert [label.precision for label in found.labels.values()] == pytest.approx(precision)
    assert [label.recall for label in found.labels.values()] == pytest.approx(recall)
    assert [list(row.values()) for row in found.confusion.values()] == metrics.confusion_matrix(
        humans, judged
    ).tolist()


@pytest.mark.parametrize(("bad", "turns"), [(0.5, 1), (0.1, 1), (0.3, 5)])
def test_the_intervals_cover_the_truth_even_where_a_sessions_turns_are_alike(bad, turns):
    rng, covered = random.Random(0), []
    judged_bad = bad * 0.9 + (1 - bad) * 0.1
    chance = bad * judged_bad + (1 - bad) * (1 - judged_bad)
    for _ in range(200):
        humans = [rng.random() < bad for _ in range(80)]
        cases = [
            LabelledCase(n, str(is_bad), str(is_bad ^ (rng.random() < 0.1)))
            for n, is_bad in enumerate(humans)
        ]
        found = agreement_of(cases * turns)
        truths = (found.agreement_interval, 0.9), (found.kappa_interval, (0.9 - chance) / (1 - chance))
        covered.append([low <= truth <= high for (low, high), truth in truths])
    assert min(map(fmean, zip(*covered, strict=True))) >= 0.92


def test_what_cannot_be_measured_is_none():
    assert agreement_of([LabelledCase(n, "a", "a") for n in range(5)]).kappa is None
    assert agreement_of([LabelledCase(0, "a", "b")]).labels["a"].precision is None
    assert correlation_of([1, 1], [0, 1], 2) == (None, None)
    assert best_threshold([0.1, 0.2], [False, False], 1) is None


@pytest.mark.parametrize(
    ("sign", "scores", "expected"), [(1, [0.1, 0.62, 0.7, 0.9], 0.66), (-1, [9, 7, 3, 3], 5)]
)
def test_the_best_threshold_lies_between_the_bad_and_the_good(sign, scores, expected):
    best = best_threshold(scores, [True, True, False, False], sign)
    assert (best.threshold, best.agreement, best.kappa) == (expected, 1, 1)
