"""Filters against a second, plain reading of the manual."""

import operator
import re
from types import SimpleNamespace

from hypothesis import example, given, note
from hypothesis import strategies as st

from spanscore.tasks.conditions import parse_condition
from spanscore.tasks.filters import parse_filter
from spanscore.windows.trace import Trace
from spanscore_sandbox.results import Result, failed
from tests.fuzz.mutations import SPANS
from tests.fuzz.runs import fuzzed, randoms
from tests.support.otlp import make_view

CONSTANTS = [
    True,
    False,
    0,
    1,
    -1,
    1.0,
    0.5,
    1e30,
    2**53 + 1,
    "",
    "1",
    "a",
    "A",
    "ab",
    "it's",
    "a\nb",
    "%",
    "[a]",
]
VALUES = [*CONSTANTS, None, None, None, [], [1], [True], ["a", 0], {}, {"a": 1}, {"a": True}, "\\", "*"]
PATHS = ["attributes.a", "attributes.b", "resource.a", "resource.b"]
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
PATTERNS = {"%": ".*", "_": ".", r"\%": "%", r"\\": r"\\", **{text: re.escape(text) for text in "ab*?[]!"}}
OR, AND, NOT = range(3)


def kind(value):
    return float if type(value) is int else type(value)


def equal(left, right):
    return left is not None and kind(left) is kind(right) and left == right


def compare(left, sign, right):
    if sign in ORDERS:
        return kind(left) is kind(right) and kind(left) in (float, str) and ORDERS[sign](left, right)
    if sign != "CONTAINS":
        return equal(left, right) == (sign == "=")
    if isinstance(left, str):
        return isinstance(right, str) and right in left
    return isinstance(left, list | dict) and any(equal(item, right) for item in left)


def written(constant):
    return "'" + constant.replace("'", "''") + "'" if isinstance(constant, str) else str(constant)


def new_operand(random, share_of_paths):
    if random.random() < share_of_paths:
        return (path := random.choice(PATHS)), lambda values: values[path]
    return written(constant := random.choice(CONSTANTS)), lambda _: constant


def new_comparison(random):
    """Its text, and what it makes of the values by path."""
    (left, read), (right, read_right) = new_operand(random, 0.9), new_operand(random, 0.3)
    negated = random.random() < 0.5
    maybe_not = random.choice(["NOT ", "not "]) * negated
    match random.randrange(9):
        case 0:
            choices = random.sample(CONSTANTS, random.randint(1, 6))
            text = f"{left} {maybe_not}IN ({', '.join(map(written, choices))})"
            return text, lambda values: any(equal(read(values), choice) for choice in choices) != negated
        case 1:
            parts = random.choices([*PATTERNS, "%", "%", "_"], k=random.randrange(4))
            fits = re.compile("".join(map(PATTERNS.get, parts)), re.DOTALL).fullmatch
            text = f"{left} {maybe_not}LIKE '{''.join(parts)}'"
            return text, lambda values: bool(isinstance(read(values), str) and fits(read(values))) != negated
        case 2:
            word, fitting = random.choice([("NULL", [None]), ("empty", [None, "", [], {}])])
            return f"{left} IS {maybe_not}{word}", lambda values: (read(values) in fitting) != negated
        case 3:
            text = f"{left} {maybe_not}CONTAINS {right}"
            return text, lambda values: compare(read(values), "CONTAINS", read_right(values)) != negated
        case 4 if left in PATHS:
            return left, lambda values: read(values) is True
    sign = random.choice(["=", "=", "!=", *ORDERS])
    text = random.choice(["", " ", "\n"]).join((left, sign, right))
    return text, lambda values: compare(read(values), sign, read_right(values))


def new_filter(random, depth, *, within=OR, may_quantify=False):
    """It has few more parentheses than precedence needs."""
    if not depth or random.random() < 0.25:
        return new_comparison(random)
    if may_quantify and random.random() < 0.4:
        (text, holds), join = new_filter(random, depth - 1), random.choice([any, all])
        return f"{join.__name__}({text})", lambda values: join(map(holds, values["members"]))
    level = random.choice([OR, AND, AND, NOT])
    parts = [new_filter(random, depth - 1, within=level, may_quantify=may_quantify) for _ in range(3)]
    texts, tests = zip(*parts[: random.randint(2, 3)], strict=True)
    if level == NOT:
        return f"NOT {texts[0]}", lambda values: not tests[0](values)
    word, join = (" or ", any) if level == OR else (" AND ", all)
    text = f"({word.join(texts)})" if level < within or random.random() < 0.2 else word.join(texts)
    return text, lambda values: join(test(values) for test in tests)


def new_span(random):
    values = {path: random.choice(VALUES) for path in PATHS}
    attributes, resource = (
        {key: values[f"{root}.{key}"] for key in "ab"} for root in ("attributes", "resource")
    )
    return make_view(attributes, resource=resource), values


def assert_decides(text, subject, expected):
    parsed = parse_filter(text)
    assert parsed.matches(subject) is expected
    producer = SimpleNamespace(resource=subject.resource)
    halves = ((parsed.on_resource, producer), (parsed.on_rest, subject))
    assert all(test(given) for test, given in halves if test) is expected


@fuzzed(300)
@given(randoms)
def test_a_filter_decides_a_span_as_the_manual_says(random):
    text, holds = new_filter(random, random.randrange(4))
    for span, values in (new_span(random) for _ in range(10)):
        note((text, values))
        assert_decides(text, span, holds(values))


@fuzzed(100)
@given(randoms)
def test_a_filter_decides_a_window_as_the_manual_says(random):
    text, holds = new_filter(random, 3, may_quantify=True)
    (root, values), *members = (new_span(random) for _ in range(random.randint(1, 4)))
    values["members"] = [held for _, held in members]
    window = SimpleNamespace(members=[span for span, _ in members], resource=root.resource)
    window.attribute, window.attributes_under = root.attribute, root.attributes_under
    note((text, values))
    assert_decides(text, window, holds(values))


VOCABULARY = r"""
    ( ) any( NOT AND OR IN IS NULL EMPTY LIKE CONTAINS = < != , ' " [ ] . - \ % TRUE 'a' 1e999 ٣ ²
    output messages[*].role span_kind resource attributes score first.label first.a.metadata.b first
"""
TOKENS = [*VOCABULARY.split(), "\x1c", "\xa0", "\0", "\ud800", '"\ud800"']
TOKENS += ["9" * 5000, "(" * 2000, "NOT " * 97, "NOT " * 2000]


def nearly_a_filter(random):
    tokens = re.findall(r"\w+|\W", new_filter(random, random.randrange(3), may_quantify=True)[0])
    for _ in range(random.randint(0, 2)):
        start = random.randint(0, len(tokens))
        tokens[start : start + random.randrange(3)] = random.choices(TOKENS, k=random.randrange(3))
    return "".join(tokens)


texts = randoms.map(nearly_a_filter)
TRACE = Trace(SPANS[:3], "root", False)
OUTCOMES = [(), (Result(1.0, "a", "[1]", "a", {"b": [{}]}),), failed("timeout", "slow")]


@fuzzed(300)
@given(texts | st.text())
@example('attributes."\ud800" = 1')
def test_any_text_is_refused_or_decides(text):
    try:
        parsed = parse_filter(text)
    except ValueError:
        return
    assert isinstance(parsed.matches(TRACE), bool)


@fuzzed(200)
@given(
    texts,
    st.lists(
        st.sampled_from(["score", "first", "first.error", "last.a.metadata", "first[*].label"]),
        min_size=2,
        max_size=2,
    ),
)
def test_any_when_is_refused_or_decides(text, paths):
    text = re.sub(r"resource(\.a)?", paths[0], re.sub(r"attributes(\.a)?", paths[1], text))
    try:
        condition = parse_condition(text, ["first", "last"])
    except ValueError:
        return
    for outcome in OUTCOMES:
        assert isinstance(condition.holds(dict.fromkeys(condition.needs, outcome)), bool)
