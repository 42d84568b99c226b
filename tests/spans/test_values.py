import pytest

from spanscore.spans.values import MAX_DEPTH, parse_json, unflatten


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"a": [1, "é"]}', {"a": [1, "é"]}),
        ("words", None),
        ('{"cut": "sho', None),
        ("", None),
        ("[18446744073709551615, 18446744073709551616]", [2**64 - 1, "18446744073709551616"]),
        ("[-9223372036854775809]", ["-9223372036854775809"]),
        ("[NaN, -Infinity, 1]", [None, None, 1]),
        (r'["\ud83d\ude00\ud83d", "\\ud83d", "\ude00"]', ["😀\ufffd", r"\ud83d", "\ufffd"]),
        ('"\ud83d"', None),
    ],
    ids=ascii,
)
def test_parse_json(text, value):
    assert parse_json(text) == value


@pytest.mark.parametrize(("depth", "parses"), [(MAX_DEPTH, True), (MAX_DEPTH + 1, False), (10**6, False)])
def test_nesting_is_limited(depth, parses):
    assert (parse_json("[" * depth + "]" * depth) is not None) is parses


def test_wide_json_is_not_deep():
    assert len(parse_json(str([[]] * 1000))) == 1000


@pytest.mark.parametrize("prefix", ["m", "m."])
def test_unflatten_puts_numbers_in_order(prefix):
    flat = {"m.10.a": "ten", "m.2.a": "two", "m.2.b.0": 0, f"m.{'9' * 5000}.a": "far", "more.0": "other"}
    assert unflatten(flat, prefix) == [{"a": "two", "b": [0]}, {"a": "ten"}, {"a": "far"}]


def test_unflatten_of_nothing_is_missing():
    assert unflatten({"other": 1}, "m") is None


@pytest.mark.parametrize("order", [list, reversed])
def test_longer_keys_win_and_values_stay_untouched(order):
    own = {"0": "kept"}
    assert unflatten(dict(order([("a", own), ("a.b", 2), ("c", own)])), "") == {
        "a": {"b": 2},
        "c": {"0": "kept"},
    }


def test_a_key_of_very_many_parts_is_harmless():
    assert list(unflatten({"a." * 5000 + "z": 1}, "")) == ["a"]
