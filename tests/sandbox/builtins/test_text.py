import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from spanscore_sandbox.builtins._patterns import searcher
from spanscore_sandbox.conventions.convention import CannotBind
from tests.support.builtin import builtin

CITY = {
    "type": "object",
    "required": ["city"],
    "properties": {"city": {"type": "string", "pattern": "^[A-Z]"}},
}
TREE = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "array", "items": {"$ref": "#"}}


@pytest.mark.parametrize(
    ("name", "params", "output", "score"),
    [
        ("regex_match", {"pattern": r"ORD-\d+"}, "Your order ORD-12 shipped", 1),
        ("regex_match", {"pattern": r"ORD-\d+"}, "ord-12", 0),
        ("regex_match", {"pattern": r"ORD-\d+", "ignore_case": True}, "ord-12", 1),
        ("regex_match", {"pattern": r"^\d+$"}, "42\n", 1),
        ("regex_match", {"pattern": r"^\d+$"}, 42, 1),
        ("regex_match", {"pattern": r"^\w+$"}, "café", 1),
        ("regex_match", {"pattern": r"(?<!not )\b(\w+) \1"}, "so so", 1),
        ("regex_match", {"pattern": "x"}, "\ud800x", 1),
        ("regex_match", {"pattern": "TODO", "forbidden": True}, "a TODO", 0),
        ("regex_match", {"pattern": "TODO", "forbidden": True}, "done", 1),
        ("json_parseable", {}, ' {"a": [1, null]} ', 1),
        ("json_parseable", {}, {"already": "parsed"}, 1),
        ("json_parseable", {}, "9" * 5000, 1),
        ("json_parseable", {}, "", 0),
        ("json_parseable", {"allow_fence": True}, "```JSON\n{}\n```", 1),
        ("regex_match", {"pattern": r"\bsecret\b"}, {"text": "the\nsecret"}, 1),
        ("contains_any", {"keywords": ['a "b"', "x"]}, ['a "b"'], 1),
        ("contains_any", {"keywords": ["C:\\new"]}, ["C:\\new"], 1),
        ("contains_any", {"keywords": "heron\n\nbasalt ", "forbidden": True}, "basalt", 0),
        ("contains_all", {"keywords": ["退款", "iPhone"], "whole_words": True}, "我的iPhone要退款了", 1),
        ("contains_any", {"keywords": ["iPhone"], "whole_words": True}, "我的iPhones", 0),
        ("exact_match", {"expected": True, "ignore_case": True}, "True", 1),
        ("exact_match", {"expected": ["Oslo"], "ignore_case": True}, '["OSLO"]', 1),
        ("exact_match", {"expected": ["Oslo"]}, '["OSLO"]', 0),
        ("json_parseable", {}, '{"a": NaN}', 0),
        ("json_parseable", {}, "{'a': 1}", 0),
        ("json_parseable", {}, "```json\n{}\n```", 0),
        ("json_parseable", {"allow_fence": True}, "```json\n{}\n```\n", 1),
        ("json_schema", {"schema": CITY}, '{"city": "Oslo"}', 1),
        ("json_schema", {"schema": CITY}, '{"city": "oslo"}', 0),
        ("json_schema", {"schema": CITY}, "{}", 0),
        ("json_schema", {"schema": CITY}, "Oslo", 0),
        ("json_schema", {"schema": '{"type": "integer"}'}, "3", 1),
        ("json_schema", {"schema": TREE}, "[[], [[]]]", 1),
        ("json_schema", {"schema": TREE}, "[[1]]", 0),
        ("json_schema", {"schema": {"uniqueItems": True}}, '[{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]', 0),
        ("json_schema", {"schema": {"uniqueItems": True}}, "[1, true, [1], [true], {}, []]", 1),
        ("json_schema", {"schema": {"format": "date"}}, '"soon"', 1),
        ("json_schema", {"schema": {"format": "date"}, "check_formats": True}, '"soon"', 0),
        ("contains_any", {"keywords": ["refund", "credit"]}, "A REFUND is due", 1),
        ("contains_any", {"keywords": "refund"}, "red", 0),
        ("contains_any", {"keywords": ["Refund"], "ignore_case": False}, "refund", 0),
        ("contains_any", {"keywords": ["cat"], "whole_words": True}, "category", 0),
        ("contains_any", {"keywords": ["C++"], "whole_words": True}, "I like C++.", 1),
        ("contains_any", {"keywords": ["caf\u00e9"]}, "CAFE\u0301", 1),
        ("contains_any", {"keywords": ["heron"], "forbidden": True}, "Heron ships", 0),
        ("contains_all", {"keywords": ["a", "b"]}, "b, a", 1),
        ("contains_all", {"keywords": ["a", "b"]}, "a a", 0),
        ("exact_match", {"expected": "Paris"}, " Paris\n", 1),
        ("exact_match", {"expected": "Paris", "trim": False}, "Paris\n", 0),
        ("exact_match", {"expected": "Paris"}, "paris", 0),
        ("exact_match", {"expected": "Paris", "ignore_case": True}, "paris", 1),
        ("exact_match", {"expected": 6}, "6", 1),
        ("exact_match", {"expected": 6}, "six", 0),
        ("exact_match", {"expected": "6"}, "6.0", 0),
        ("exact_match", {"expected": {"a": 1, "b": 2}}, '{"b": 2, "a": 1}', 1),
        ("length", {"max": 3}, "abc", 1),
        ("length", {"max": 3}, "abcd", 0),
        ("length", {"min": 1}, "", 0),
        ("length", {"min": 2, "max": 2, "unit": "words"}, " one\ttwo ", 1),
        ("length", {"max": 1, "unit": "lines"}, "one\ntwo", 0),
        ("similarity", {"expected": "The  cat"}, "the cat", 1),
        ("similarity", {"expected": "abc"}, "xyz", 0),
        ("similarity", {"expected": "abc"}, "", 0),
        ("similarity", {"expected": "abcd"}, "abce", 0.5),
        ("similarity", {"expected": "Eiffel Tower", "unit": "words"}, "The Eiffel Tower!", 0.8),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_scores(name, params, output, score):
    assert builtin(name, **params)(output=output)["score"] == score


def test_a_failure_says_why():
    assert builtin("contains_all", keywords=["a", "b", "c"])(output="b")["explanation"] == "lacks a, c"
    assert builtin("json_schema", schema=CITY)(output='{"city": 1}')["explanation"].startswith(
        "$.city: 1 is not"
    )
    assert builtin("length", max=2)(output="abc")["explanation"] == "3 characters, more than 2"


def test_similarity_labels_by_its_threshold():
    assert builtin("similarity", threshold=0.6)(output="abce", expected="abcd") == {
        "score": 0.5,
        "label": "fail",
    }


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("regex_match", {}, "needs `pattern`"),
        ("regex_match", {"pattern": "("}, "params.pattern is '('; missing )"),
        ("regex_match", {"pattern": "\bword\b"}, "in single quotes"),
        (
            "regex_match",
            {"pattern": "a", "flags": "i"},
            "no param `flags`; it takes `pattern`, `ignore_case`",
        ),
        ("regex_match", {"pattern": "a", "search": "b"}, "no param `search`"),
        ("regex_match", {"pattern": "a", "forbidden": "no"}, "write true or false"),
        ("json_schema", {"schema": {"type": "text"}}, "not a JSON Schema: at $.type"),
        ("json_schema", {"schema": {"items": {"$ref": "#/$defs/gone"}}}, "refers to '#/$defs/gone'"),
        (
            "json_schema",
            {"schema": {"$ref": "https://example.invalid/a.json"}},
            "define that under its $defs",
        ),
        ("json_schema", {"schema": "schema.json"}, "write it as a mapping"),
        ("contains_any", {"keywords": []}, "is empty"),
        ("contains_all", {"keywords": ["a", ""]}, "holds ''"),
        ("contains_all", {"keywords": [404]}, "in quotes"),
        ("length", {}, "needs a bound"),
        ("length", {"max_chars": 5}, "no param `max_chars`; it takes `min`, `max`, `unit`"),
        ("length", {"min": 5, "max": 2}, "5 or more"),
        ("length", {"max": 2, "unit": "tokens"}, "one of characters, words, lines"),
        ("length", {"max": 2, "most": 3}, "no param `most`"),
        ("similarity", {"threshold": 80}, "from 0 to 1"),
        ("no_pii", {"kinds": ["name"]}, "write one of api_key"),
        ("no_tool_loop", {"max_repeats": 0}, "1 or more"),
        ("tool_sequence", {"expected": []}, "is empty"),
        ("within_budget", {}, "needs a budget"),
        ("within_budget", {"max_latency_ms": "5s"}, "write a number"),
        ("valid_tool_call", {"strict": True}, "no param `strict`"),
    ],
)
def test_bad_params_fail_at_load(name, params, message):
    with pytest.raises((ValueError, CannotBind), match=re.escape(message)):
        builtin(name, **params)


PATTERN_PARTS = r"a b A 1 - & < , { } [ ] [^ ( ) (?: (?= (?i) (?m) (?s) | * + ? {2} {,2} {1,} . ^ $ \b \B \d \w \s \W \A \Z \n \$ \[ \\ \< \1 \0 [:a:] #"  # noqa: E501


@pytest.mark.filterwarnings("ignore::FutureWarning")
@settings(max_examples=1000, deadline=None)
@given(
    st.lists(st.sampled_from(PATTERN_PARTS.split()), min_size=1, max_size=6).map("".join),
    st.lists(st.text("abA1é \n-&<$[{,}\\", max_size=5), min_size=5),
)
def test_patterns_mean_what_they_mean_in_python(pattern, texts):
    try:
        compiled = re.compile(pattern)
    except re.error:
        assume(False)
    assert [searcher(pattern)(text) for text in texts] == [bool(compiled.search(text)) for text in texts]
