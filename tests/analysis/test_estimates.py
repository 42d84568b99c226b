import math
import random
import statistics

import numpy as np
import pytest

from benchmarks.decisions import MINUTES_IN_A_WEEK, TRAFFIC, coverage, false_verdicts, scores_to_find
from spanscore.analysis.estimates import Sums, difference_interval, paired_interval, verdict_of


def sums_of(values, weights=None):
    sums = Sums()
    for value, weight in zip(values, weights or [1] * len(values), strict=True):
        sums.merge(Sums.of_unit(value, weight))
    return sums


def passes(ones, count):
    return sums_of([1.0] * ones + [0.0] * (count - ones))


@pytest.mark.parametrize(
    ("ones", "count", "wilson"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (15, 148, (0.0624, 0.1605))],
)
def test_a_pass_rate_gets_the_wilson_interval_that_newcombe_tabulates_and_a_quarter_of_a_score(
    ones, count, wilson
):
    expected = max(0, wilson[0] - 0.25 / count), wilson[1] + 0.25 / count
    assert passes(ones, count).interval() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("count", [10, 30, 100])
def test_no_pass_rate_is_covered_less_than_93_percent_of_the_time(count):
    intervals = [passes(ones, count).interval() for ones in range(count + 1)]
    for rate in (step / 500 for step in range(1, 500)):
        chances = (math.comb(count, n) * rate**n * (1 - rate) ** (count - n) for n in range(count + 1))
        assert (
            sum(p for p, (low, high) in zip(chances, intervals, strict=True) if low <= rate <= high) >= 0.93
        )


@pytest.mark.parametrize(("count", "t"), [(3, 4.303), (7, 2.447), (31, 2.042), (1001, 1.962)])
def test_scores_on_no_known_scale_get_students_interval_or_a_little_more(count, t):
    values = [1e9 + random.Random(n).random() for n in range(count)]
    sums, margin = sums_of(values), t * statistics.stdev(values) / count**0.5
    assert sums.mean == pytest.approx(statistics.fmean(values), abs=1e-5)
    for end in sums.interval():
        assert 0.997 * margin < abs(end - sums.mean) < 1.15 * margin


def test_an_interval_stays_on_the_scale():
    low, high = sums_of([1, 0.67]).interval()
    assert 0 < low < 0.67 < 0.9 < high <= 1
    assert sums_of([5, 5, 4]).interval((1, 5))[1] <= 5


def test_equal_scores_have_that_mean_and_still_an_interval():
    sums = sums_of([0.9] * 1000)
    assert sums.mean == 0.9
    assert sums.interval() == pytest.approx((0.8963, 0.9006), abs=1e-4)


def test_equal_scores_off_the_scale_do_not_claim_certainty():
    few, many = sums_of([5] * 20).interval(), sums_of([5] * 2000).interval()
    assert few[0] < 4.5 < 4.9 < many[0] < 5


def test_scores_too_large_to_add_up_have_no_figure_instead_of_a_wrong_one():
    assert sums_of([1e308, 1.5e308]).mean is None
    assert sums_of([1e200, -1e200, 1e199]).interval() is None


def test_weights_give_the_ratio_estimators_mean_and_variance():
    values, weights = [0.2, 0.9, 0.4, 1.0], [1, 50, 10, 50]
    sums, mean = sums_of(values, weights), np.average(values, weights=weights)
    assert sums.mean == pytest.approx(mean)
    assert sums.squared_residuals == pytest.approx(
        sum((w * (v - mean)) ** 2 for v, w in zip(values, weights, strict=True))
    )


def test_a_verdict_follows_the_direction_and_needs_more_evidence_among_many_comparisons():
    group, baseline = passes(1044, 1200), passes(1116, 1200)
    interval = difference_interval(group, baseline)
    assert (verdict_of(interval, 1), verdict_of(interval, -1)) == ("worse", "better")
    assert difference_interval(group, baseline, comparisons=50)[1] > interval[1]
    assert verdict_of(difference_interval(passes(0, 3), passes(3, 3)), 1) == "undecided"
    assert verdict_of(difference_interval(sums_of([4, 4]), sums_of([5, 5])), 1) == "undecided"


@pytest.mark.parametrize(
    ("differences", "verdict"),
    [
        ([-0.2] * 10, "worse"),
        ([-1] * 3, "undecided"),
        ([-1] + [0] * 99, "undecided"),
        ([1] * 10 + [0] * 10, "better"),
    ],
)
def test_paired_changes(differences, verdict):
    assert verdict_of(paired_interval(sums_of(differences), (0, 1)), 1) == verdict


@pytest.mark.parametrize("name", TRAFFIC)
def test_intervals_cover_the_truth(name):
    assert coverage(TRAFFIC[name], sessions=50, runs=600) >= 0.93


def test_a_week_of_looks_seldom_gives_a_false_verdict():
    looks = np.unique(np.geomspace(2, 2 * MINUTES_IN_A_WEEK, 150).astype(int))
    for name in ("sessions of 10 equal scores", "alike sessions, rates 2% and 100%", "costs"):
        assert false_verdicts(TRAFFIC[name], looks, runs=60) <= 0.05


def test_a_fall_from_90_to_85_percent_is_found_within_1000_scores():
    assert scores_to_find(0.9, 0.85, runs=60) <= 1000
