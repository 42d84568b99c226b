import random
import statistics

import pytest

from spanscore.analysis.statistics import Statistics


def statistics_of(values, step=7):
    made = Statistics()
    for start in range(0, len(values), step):
        made.add(values[start : start + step])
    return made


@pytest.mark.parametrize(
    ("ones", "count", "interval"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))],
)
def test_pass_rates_get_the_wilson_intervals_that_newcombe_tabulates(ones, count, interval):
    assert statistics_of([1.0] * ones + [0.0] * (count - ones)).interval() == pytest.approx(
        interval, abs=1e-4
    )


@pytest.mark.parametrize(("count", "t"), [(3, 4.303), (7, 2.447), (31, 2.042), (1001, 1.962)])
def test_other_scores_get_students_interval(count, t):
    values = [1e6 + random.Random(n).random() for n in range(count)]
    low, high = statistics_of(values).interval()
    assert (low + high) / 2 == pytest.approx(statistics.fmean(values), abs=1e-6)
    assert (high - low) / 2 == pytest.approx(t * statistics.stdev(values) / count**0.5, rel=2e-3)


def test_the_mean_of_equal_scores_is_that_score():
    assert statistics_of([0.9] * 1000).mean == 0.9


def test_a_histogram_of_many_distinct_scores_counts_each_in_its_bin():
    values = [(n + 0.5) / 50_000 for n in range(50_000)]
    random.Random(1).shuffle(values)
    assert [each.count for each in statistics_of(values, 500).histogram()] == [10_000] * 5


def test_huge_scores_break_nothing():
    made = statistics_of([sign * 1e308 / (1 + n / 9000) for n in range(3000) for sign in (1, -1)], 500)
    assert sum(each.count for each in made.histogram()) == 6000
