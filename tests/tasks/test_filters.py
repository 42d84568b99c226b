import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spanscore.tasks.filters import parse_filter
from tests.support.otlp import make_view

SPAN = make_view(
    {
        "openinference.span.kind": "AGENT",
        "text": "it's 100% [done]\nnow",
        "six": "6",
        "n": 6,
        "one": 1,
        "flag": True,
        "tags": ["a", "bc", 1],
        "blank": "",
        "odd key": "x",
        "index": 3,
        "long": "a" * 50_000,
    },
    resource={"service.name": "support"},
)

TRUE = [
    "span_kind = 'AGENT' AND resource.service.name = 'support'",
    "span_kind = 'LLM' or attributes.n = 6.0",
    "attributes.n = 5 AND attributes.n = 4 OR attributes.n = 6",
    "NOT attributes.n = 5 AND NOT(attributes.n = 4)",
    "attributes.n >= 6 AND attributes.n <= 6 AND attributes.n > -1e3 AND 7 > attributes.n",
    "attributes.six < '7'",
    "attributes.six != 6",
    "attributes.absent != 'x'",
    "attributes.absent NOT IN ('x')",
    "attributes.n IN ('a', 6)",
    "attributes.flag = TRUE",
    "attributes.flag",
    "attributes.text CONTAINS 'it''s'",
    "attributes.tags CONTAINS 'bc'",
    "attributes.tags NOT CONTAINS 'b'",
    "attributes.text LIKE 'it_s %[done]%'",
    r"attributes.text LIKE '%100\%%now'",
    "attributes.text NOT LIKE 'IT%'",
    "attributes.absent IS NULL AND attributes.blank IS NOT NULL",
    "attributes.blank IS EMPTY AND attributes.absent IS EMPTY AND attributes.n IS NOT EMPTY",
    "attributes.\"odd key\" = 'x' AND \"odd key\" = 'x'",
    "attributes.index < attributes.n",
    "input IS NULL AND input_tokens IS NULL",
    "TRUE",
    "latency_ms>999",
]
FALSE = [
    "attributes.six = 6",
    "attributes.n = '6'",
    "attributes.six > 1",
    "attributes.absent < 1",
    "attributes.absent >= 1",
    "attributes.absent = attributes.also_absent",
    "attributes.one = TRUE",
    "attributes.flag = 1",
    "attributes.flag IN (1)",
    "attributes.flag > 0",
    "attributes.tags IN ('a')",
    "attributes.tags CONTAINS TRUE",
    "attributes.n CONTAINS 6",
    "attributes.n LIKE '6'",
    "attributes.text LIKE 'it'",
    "attributes.absent IS NOT EMPTY",
    "attributes.n = 5 AND (attributes.n = 4 OR attributes.n = 6)",
    "attributes.long LIKE '%a%a%a%a%a%a%a%a%a%a%b'",
    "FALSE",
]


@pytest.mark.parametrize(("text", "expected"), [(t, True) for t in TRUE] + [(t, False) for t in FALSE])
def test_a_filter_decides(text, expected):
    assert parse_filter(text).matches(SPAN) is expected


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ('span_kind = "LLM"', "write 'LLM'"),
        ("span_kind = LLM", "write 'LLM'"),
        ("span_kind = 'llm'", "write 'LLM'"),
        ("span_knd = 'LLM'", "did you mean span_kind"),
        ("llm.model_name = 'x'", "write attributes.llm.model_name"),
        ("output = NULL", "IS NULL"),
        ("name = 'a' && name = 'b'", "write AND"),
        ("name IN ['a']", "parentheses"),
        ("name = 'a", "never closed"),
        ("name = \u2018a\u2019", "straight"),
        ("latency_ms > 20s", "no unit"),
        ("(name = 'a'", "ends too early"),
        ("", "ends too early"),
        ("'LLM'", "no condition"),
        ("any(all(name = 'a'))", "do not nest"),
        ("NOT " * 5000 + "TRUE", "nests at most"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_is_told_its_fix(text, fix):
    with pytest.raises(ValueError, match=re.escape(fix)):
        parse_filter(text)


def test_conditions_on_the_resource_alone_stand_apart():
    parsed = parse_filter("resource.service.name = 'other' AND attributes.n = 6")
    assert (parsed.on_resource(SPAN), parsed.on_rest(SPAN)) == (False, True)
    assert parse_filter("resource.service.name = 'other' OR attributes.n = 6").on_resource is None


def test_any_and_all_range_over_members():
    class Trace:
        members = (SPAN, make_view({"openinference.span.kind": "LLM"}))

    assert parse_filter("any(span_kind = 'LLM') AND ALL (latency_ms > 0)").matches(Trace)
    assert not parse_filter("all(span_kind = 'LLM')").matches(Trace)


WORDS = (
    "( ) , = != < AND OR NOT IN IS NULL EMPTY LIKE CONTAINS TRUE 1 'a' ' \" name attributes.tags attributes.n"
)


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8).map(" ".join) | st.text())
def test_any_text_is_refused_or_decides(text):
    try:
        parsed = parse_filter(text)
    except ValueError:
        return
    assert parsed.matches(SPAN) in (True, False)
