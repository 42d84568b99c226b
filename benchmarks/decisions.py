"""`python -m benchmarks.decisions`: how often `report` is wrong, in seeded simulations."""

import argparse
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from spanscore.analysis.estimates import Sums, difference_interval, verdict_of
from spanscore.analysis.table import ScoreTable

MINUTES_IN_A_WEEK = 7 * 24 * 60


@dataclass(frozen=True)
class Traffic:
    """Sessions of two tenants. With a `rare_rate` of its own, the small one is also the worse one."""

    mean: float
    turns: float = 1
    """On average. A session has a quality of its own, which explains `likeness` of its scores' variance."""
    likeness: float = 0.0
    rare_rate: float = 0.02
    shape: Callable | None = None
    """Gives scores with those means. Without it they are 0 or 1."""

    def sessions(self, random, count):
        """For each score, its session, its value and its sample rate."""
        rare_share, common_rate = 0.1, 0.02
        drawn = rare_share * self.rare_rate / (rare_share * self.rare_rate + (1 - rare_share) * common_rate)
        is_rare = random.random(count) < drawn
        gap = 0 if self.rare_rate == common_rate else min(0.3, 2 * (1 - self.mean))
        means = self.mean + gap * (rare_share - is_rare)
        if self.likeness == 1:
            means = (random.random(count) < means) * 1.0
        elif self.likeness:
            size = 1 / self.likeness - 1
            means = random.beta(means * size, (1 - means) * size)
        session = np.repeat(np.arange(count), random.geometric(1 / self.turns, count))
        scores = (
            self.shape(random, means[session]) if self.shape else random.random(len(session)) < means[session]
        )
        return session, scores * 1.0, np.where(is_rare, self.rare_rate, common_rate)[session]


def graded(random, means):
    means = means.clip(1e-6, 1 - 1e-6)
    return random.beta(4 * means, 4 * (1 - means))


def rare_zeros(random, means):
    """Nearly all are close to 0.9, so a small sample often has no zero."""
    return np.where(random.random(len(means)) < means / 0.9, random.uniform(0.85, 0.95, len(means)), 0)


def costs(random, means):
    """Skewed, and all far under the scale's top."""
    return means * random.lognormal(-0.5, 1, len(means))


TRAFFIC = {
    "independent, 0.9": Traffic(0.9),
    "independent, 0.99": Traffic(0.99),
    "sessions of 10 equal scores": Traffic(0.8, 10, 1.0),
    "alike sessions": Traffic(0.9, 6, 0.5),
    "alike sessions, rates 2% and 100%": Traffic(0.9, 6, 0.5, rare_rate=1.0),
    "graded, alike sessions, rates 2% and 20%": Traffic(0.8, 6, 0.5, 0.2, graded),
    "graded with rare zeros": Traffic(0.87, shape=rare_zeros),
    "costs": Traffic(0.0005, shape=costs),
}


def coverage(traffic, sessions, runs, seed=1):
    """The share of intervals that hold the true mean, through the table that every command uses."""
    random = np.random.default_rng(seed)
    with closing(ScoreTable()) as table:
        for run in range(runs):
            session, scores, rates = traffic.sessions(random, sessions)
            kind = (("t", str(run), "e", "v"), None, None, None, False, "session", True, False, False)
            table.add([kind] * len(scores), [b"%d" % each for each in session], scores, rates)
        intervals = [series.whole.sums.interval() for series in table.totals().values()]
    return sum(low <= traffic.mean <= high for low, high in intervals) / runs


def running_sums(traffic, random, looks):
    """The sums at each look, which is given as the number of sessions so far."""
    session, scores, rates = traffic.sessions(random, looks[-1])
    w, y = np.bincount(session, 1 / rates), np.bincount(session, scores / rates)
    count, weight, total, ww, wy, yy = (
        np.cumsum(column)[looks - 1] for column in (np.bincount(session), w, y, w * w, w * y, y * y)
    )
    mean = total / weight
    residuals = wy - mean * ww, np.maximum(yy - 2 * mean * wy + mean * mean * ww, 0)
    extremes = [
        accumulate(scores)[count - 1] for accumulate in (np.minimum.accumulate, np.maximum.accumulate)
    ]
    return map(
        Sums, *(column.tolist() for column in (count, looks, weight, total, ww, *residuals, *extremes))
    )


def first_verdict(baseline, group, random, looks):
    """The verdict and the scores that the group then had, or None."""
    arms = running_sums(baseline, random, looks), running_sums(group, random, looks)
    for base, own in zip(*arms, strict=True):
        if (verdict := verdict_of(difference_interval(own, base), 1)) != "undecided":
            return verdict, own.count
    return None


def false_verdicts(traffic, looks, runs, seed=2):
    """The share of runs with any verdict between two groups that are the same."""
    random = np.random.default_rng(seed)
    return sum(first_verdict(traffic, traffic, random, looks) is not None for _ in range(runs)) / runs


def scores_to_find(before, after, runs, seed=3):
    """The median number of independent scores an arm at which the fall is found."""
    random, looks = np.random.default_rng(seed), np.arange(10, 20_000, 10)
    found = [first_verdict(Traffic(before), Traffic(after), random, looks) for _ in range(runs)]
    return np.median([each[1] if each and each[0] == "worse" else math.inf for each in found])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="Of a week each.")
    runs = parser.parse_args().runs
    print(f"{'':42} covered, by sessions:  20    100   1000  false verdicts in a week")
    looks = 2 * np.arange(1, MINUTES_IN_A_WEEK + 1)
    for name, traffic in TRAFFIC.items():
        covered = " ".join(f"{coverage(traffic, n, 4 * runs):6.1%}" for n in (20, 100, 1000))
        print(f"{name:61} {covered} {false_verdicts(traffic, looks, runs):6.1%}", flush=True)
    for before, after in ((0.9, 0.85), (0.93, 0.87), (0.99, 0.9)):
        median = scores_to_find(before, after, runs)
        print(f"{before} against {after}: found at a median of {median:,.0f} scores an arm")


if __name__ == "__main__":
    main()
