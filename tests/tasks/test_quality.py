import pytest

from spanscore.tasks.quality import Quality


@pytest.mark.parametrize(
    ("better", "threshold", "score", "label", "is_bad"),
    [
        ("higher", None, 2, None, True),
        ("higher", None, 3, None, False),
        ("lower", None, 3, None, False),
        ("lower", None, 4, "other", True),
        ("lower", 0, 0.1, None, True),
        ("higher", 4.5, 4, None, True),
        ("higher", None, 5, "FAIL", True),
        ("higher", None, None, "fail", True),
        ("higher", None, 1, "pass", False),
        ("higher", None, None, "other", False),
    ],
)
def test_a_label_decides_and_then_the_threshold(better, threshold, score, label, is_bad):
    assert Quality.of(better, threshold, [1, 2, 5]).is_bad(score, label) is is_bad


def test_scores_outside_the_scale_need_a_threshold():
    assumed, given = Quality.of("higher", None, [0, 1]), Quality.of("higher", 3, [0, 1])
    assert [q.needs_threshold(*seen) for q in (assumed, given) for seen in [(0, 1), (1, 5)]] == [
        False,
        True,
        False,
        False,
    ]
