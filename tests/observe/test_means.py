import random

import pytest

from spanscore.analysis.estimates import difference_interval, verdict_of
from spanscore.observe.means import SLOTS, RunningMean, SlotSums, WeightedValues


def add_sessions(sums, rng, count, share, turns):
    """A session's turns are all alike. One in ten has ten times the weight."""
    for weight, part in ((1, count - count // 10), (10, count // 10)):
        values = [float(rng.random() < share) for _ in range(part)]
        sums.add(WeightedValues(weight, values, [rng.randrange(SLOTS) for _ in values], [turns] * part))
    return sums


@pytest.mark.parametrize(("sessions", "share"), [(20, 0.7), (50, 0.9), (1000, 0.5)])
def test_an_interval_covers_the_mean_of_sessions_and_is_not_needlessly_wide(sessions, share):
    rng = random.Random(0)
    intervals = [add_sessions(SlotSums(), rng, sessions, share, 10).sums().interval() for _ in range(300)]
    assert sum(low <= share <= high for low, high in intervals) >= 0.93 * 300
    effective = sessions * 1.9**2 / 10.9
    assert sum(high - low for low, high in intervals) / 300 < 1.25 * 2 * 1.96 * (0.25 / effective) ** 0.5


def test_equal_groups_are_seldom_called_worse_however_often_one_looks():
    rng, wrong = random.Random(0), 0
    for _ in range(60):
        groups, verdicts = (SlotSums(), SlotSums()), set()
        for _ in range(20):
            one, other = (add_sessions(group, rng, 50, 0.8, 5).sums() for group in groups)
            verdicts.add(verdict_of(difference_interval(one, other), 1))
        wrong += verdicts != {"undecided"}
    assert wrong <= 3


def test_the_variances_tell_what_sessions_add_and_forget_the_distant_past():
    rng, mean = random.Random(0), RunningMean()
    for hour, (share, turns) in enumerate([(0.5, 1)] * 3 + [(0.9, 5)] * 3):
        values = [float(rng.random() < share) for _ in range(2000)]
        mean.add(
            WeightedValues(10, values, [rng.randrange(SLOTS) for _ in values], [turns] * 2000), hour * 3600
        )
    own, shared = mean.recent.variances()
    assert own == pytest.approx(0.09, rel=0.1)
    assert 3 < (own + shared) / own < 7
