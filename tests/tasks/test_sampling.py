import random

import pytest

from spanscore.tasks.sampling import Sampler

RANDOM = random.Random(1)
IDS = [RANDOM.randbytes(16) for _ in range(40_000)]


def kept(rate, seed=None, ids=IDS):
    return set(filter(Sampler(rate, seed).keeps, ids))


def test_the_ends_are_exact():
    assert (kept(0), kept(1)) == (set(), set(IDS))


def test_a_smaller_sample_lies_inside_a_larger_one():
    assert kept(0.1) < kept(0.25)


def test_a_seed_gives_an_independent_sample():
    assert len(kept(0.5) & kept(0.5, "other")) / len(IDS) == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize(
    "ids",
    [
        IDS,
        [n.to_bytes(16) for n in range(40_000)],
        [n.to_bytes(16, "little") for n in range(40_000)],
        [i[:8] + b"\x00" + i[9:] for i in IDS],
    ],
    ids=["random", "counted", "counted in the high bits", "already sampled on the low bits"],
)
def test_the_share_holds_whatever_the_ids_look_like(ids):
    assert len(kept(0.1, ids=ids)) / len(ids) == pytest.approx(0.1, abs=0.006)
