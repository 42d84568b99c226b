"""Paths: what parses can be read, and what `preview` lists reads back."""

import json

import msgspec
from hypothesis import example, given, note
from hypothesis import strategies as st

from spanscore.commands.preview.fields import Census
from spanscore.sources.rows import Row
from spanscore.tasks.paths import ROOTS, parse_path
from spanscore.tasks.walk import EVERY
from spanscore.windows.trace import Trace
from tests.fuzz.mutations import SPANS, mutated_span
from tests.fuzz.runs import fuzzed, randoms
from tests.support.otlp import make_view

STEPS = [".a", ".llm", ".value", ".content", ".0", "[0]", "[-1]", "[ * ]", "[*]", '."a.b"', "['a']", "[01]"]
any_text = st.text(st.characters() | st.sampled_from(".[]*\"'-0 \n\0\ud800"), max_size=6)
steps = st.sampled_from(STEPS) | any_text | any_text.map('."{}"'.format)
path_texts = st.builds(
    str.__add__, st.sampled_from(["", *sorted(ROOTS)]), st.lists(steps, max_size=4).map("".join)
)

NESTED = {"a": '[{"a": [[1], null]}, "[2]"]', "a.b.0": [{"a": 1}], "0": "{}", "llm.0.value": "x"}
SUBJECTS = [make_view(NESTED, resource=NESTED), Row(1, NESTED), Trace(SPANS[:3], "root", False), *SPANS[::40]]


@fuzzed(200)
@given(path_texts)
@example('attributes."\ud800"')
def test_any_text_is_refused_or_reads_from_any_subject(text):
    try:
        path = parse_path(text)
    except ValueError:
        return
    for subject in SUBJECTS:
        msgspec.json.encode(path.read(subject))


def new_tree(random, depth):
    if not depth or random.random() < 0.2:
        return random.choice([0, False, "", "6", 1.5, "text"])
    if random.random() < 0.5:
        return [new_tree(random, depth - 1) for _ in range(random.choice([1, 2, 12 if depth == 1 else 3]))]
    return {key: new_tree(random, depth - 1) for key in random.sample(["a", "b", "c d"], 2)}


def flattened(key, value):
    if not isinstance(value, dict | list):
        return {key: value}
    members = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for step, member in members for k, v in flattened(f"{key}.{step}", member).items()}


def indexed(value, steps):
    """What the manual says that the steps give."""
    if not steps:
        return value
    step, *rest = steps
    if step == "*" and isinstance(value, dict | list):
        items = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
        found = [inner for item in items if (inner := indexed(item, rest)) is not None]
        return ([item for inner in found for item in inner] if "*" in rest else found) or None
    is_key = isinstance(value, dict) and step in value
    is_index = isinstance(value, list) and isinstance(step, int) and -len(value) <= step < len(value)
    return indexed(value[step], rest) if is_key or is_index else None


@fuzzed(300)
@given(randoms)
def test_a_value_reads_the_same_as_json_text_structured_or_flattened(random):
    tree = json.loads(json.dumps({"a": new_tree(random, 3)}, sort_keys=True))
    steps = ["a", *random.choices(["a", "c d", 0, 1, 10, -1, "*", "*"], k=random.randrange(4))]
    text = "x.y" + "".join(f'."{step}"' if step in ("a", "c d") else f"[{step}]" for step in steps)
    note((text, tree))
    for held in ({"x.y": json.dumps(tree)}, {"x.y": tree}, flattened("x.y", tree)):
        span = make_view(held, resource=held)
        for root in ("attributes", "resource"):
            found = parse_path(f"{root}.{text}").read(span)
            assert json.dumps(found, sort_keys=True) == json.dumps(indexed(tree, steps)), held


def assert_listed_paths_read_back(span):
    """Each listed path gives its sample, and each attribute is given by some listed path."""
    census, reached = Census(), set()
    census.add([span])
    for field in census.report():
        path = parse_path(field.path)
        found = path.read(span)
        values = [found, *(found if EVERY in path.steps else ())]
        assert repr(field.sample) in map(repr, values), field.path
        reached.update(map(repr, values) if path.root == "attributes" else ())
    for key, value in span.attributes_under("").items():
        assert repr(value) in reached or not 0 < len(key) < 120, key


keys = st.lists(
    st.sampled_from(["a", "b", "0", "1", "01", "-1", "", "*", '"', "[0]", "é "]), min_size=1, max_size=3
).map(".".join)
objects = st.dictionaries(
    keys, st.integers(0, 9) | st.dictionaries(keys, st.integers(0, 9), max_size=2), max_size=3
)


@fuzzed(150)
@given(st.dictionaries(keys, st.integers(0, 9) | objects | objects.map(json.dumps), max_size=4))
@example({"a[0]": 1})
@example({"": 1, "a": '{"": 2}'})
@example({"a." * 70 + "a": 1})
@example({"a.0": 1, "a.0.b": 2})
@example({"a": '{"b.c": 1}', "a.b": 2})
def test_the_listed_paths_of_odd_keys_read_back(attributes):
    assert_listed_paths_read_back(make_view(attributes, resource=attributes))


@fuzzed(50)
@given(randoms)
def test_the_listed_paths_of_recorded_spans_read_back(random):
    assert_listed_paths_read_back(mutated_span(random, note))


def test_a_key_that_leads_nowhere_does_not_hide_the_list_flattened_under_it():
    span = make_view({"prompts": "hello", "prompts.0.text": "first", "prompts.1.text": "last"})
    assert parse_path("attributes.prompts[-1].text").read(span) == "last"
    assert parse_path("attributes.prompts[*].text").read(span) == ["first", "last"]


def test_a_named_key_does_not_hide_the_end_of_a_flattened_list():
    span = make_view({"prompt.2.text": "first", "prompt.10.text": "last", "prompt.filter_results": "{}"})
    assert parse_path("attributes.prompt[-1].text").read(span) == "last"
