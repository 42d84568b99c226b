import pytest

from spanscore.cli.display.text import number


@pytest.mark.parametrize(
    ("value", "shown"),
    [(0.81234, "0.812"), (0.9996, "0.9996"), (0.99999973, "0.99999973"), (1.0, "1"), (1234.5, "1,234")],
)
def test_a_number_is_short_but_never_rounded_up_to_a_perfect_score(value, shown):
    assert number(value) == shown
