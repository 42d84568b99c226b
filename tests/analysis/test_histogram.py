import random

from spanscore.analysis.histogram import ScoreHistogram


def counts_of(values):
    histogram = ScoreHistogram()
    for start in range(0, len(values), 500):
        histogram.add(values[start : start + 500])
    return [each.count for each in histogram.bins()]


def test_many_distinct_scores_are_each_counted_in_their_bin():
    values = [(n + 0.5) / 50_000 for n in range(50_000)]
    random.Random(1).shuffle(values)
    assert counts_of(values) == [10_000] * 5


def test_huge_scores_break_nothing():
    assert sum(counts_of([sign * 1e308 / (1 + n / 9000) for n in range(3000) for sign in (1, -1)])) == 6000
