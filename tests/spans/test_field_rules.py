"""The config's `fields`."""

import json

import pytest

from spanscore.config.fields import FieldRuleSettings, field_rules
from spanscore.config.problems import BadConfig
from spanscore.spans.fields import COMMON_FIELDS
from spanscore.spans.span import Span
from spanscore.windows.trace import Trace
from tests.support.otlp import make_span
from tests.support.plans import config_from
from tests.support.traces import step


def under(*rules, span):
    return Span(span.encoded, span.resource, field_rules(map(FieldRuleSettings.model_validate, rules)))


def with_attributes(**attributes):
    return Span(make_span(attributes).SerializeToString(), {"service.name": "support"})


CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
VALUES = {
    "span_kind": ("llm", "LLM"),
    "input": (7, "7"),
    "output": ("<think>As it is.</think>", "<think>As it is.</think>"),
    "messages": (json.dumps([["human", "Hi"], ["ai", "Hello"]]), CHAT),
    "tool_calls": ('[{"function": {"name": "a", "arguments": "{}"}}]', [{"name": "a", "arguments": {}}]),
    "tools": (["a"], [{"name": "a", "description": None, "parameters": None}]),
    "documents": ("One text.", [{"id": None, "content": "One text.", "score": None}]),
    "model": ("m", "m"),
    "session_id": (12, "12"),
    "input_tokens": ("3", 3),
    "output_tokens": (4.0, 4),
    "finish_reason": ("MAX_TOKENS", "length"),
    "refusal": ("false", False),
    "tool_name": ("find", "find"),
}


@pytest.mark.parametrize("field", COMMON_FIELDS)
def test_every_common_field_can_be_mapped_and_keeps_its_type(field):
    recorded, expected = VALUES[field]
    assert under({field: "attributes.own"}, span=with_attributes(own=recorded)).field(field) == expected
    assert under({field: "attributes.own"}, span=with_attributes(own="****")).field(field) in (None, "other")


def test_rules_are_tried_in_order_and_then_the_conventions():
    rules = (
        {"where": "resource.service.name = 'other'", "session_id": {"value": "never"}},
        {"session_id": ["attributes.a", "attributes.b"]},
        {"session_id": "attributes.c"},
    )
    found = [
        under(*rules, span=with_attributes(**{"session.id": "usual", **own})).target().session_id
        for own in ({"b": "b", "c": "c"}, {"a": "default", "c": "c"}, {})
    ]
    assert found == ["b", "c", "usual"]


def test_a_rule_sees_what_earlier_rules_made_of_the_span_and_not_its_own_effect():
    rules = (
        {"where": "span_kind IS NULL", "span_kind": {"value": "LLM"}, "messages": "attributes.chat"},
        {"where": "span_kind = 'LLM'", "model": {"path": "attributes.m", "default": "own"}},
    )
    span = under(*rules, span=with_attributes(chat=CHAT))
    assert list(map(span.field, ("span_kind", "input", "output", "model"))) == ["LLM", "Hi", "Hello", "own"]


def test_a_mapped_answer_stands_in_a_trace():
    dump = json.dumps({"shown": "Sorry, I cannot.", "answer": "It ships on Monday."})
    spans = step(1, 0, "CHAIN", says=(None, dump)), step(2, 1, "LLM", says=("Hi", "It ships on Monday."))

    def answer(path):
        trace = Trace(
            [under({"where": "span_kind = 'CHAIN'", "output": path}, span=s) for s in spans], "root", False
        )
        assert trace.field("spans")[0]["output"] == trace.field("output")
        return trace.field("output")

    assert (answer("output.shown"), answer("attributes.output.value")) == ("Sorry, I cannot.", dump)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("{where: name = 'a'}", "name at least one common field"),
        ("{ouput: attributes.a}", "did you mean output"),
        ("{span_kind: {value: LMM}}", "LMM is no span_kind"),
        ("{span_kind: LLM}", "{value: LLM}"),
        ("{input_tokens: {value: many}}", "input_tokens cannot be 'many'"),
        ("{output: {path: output, from: name = 'a'}}", "read from one span"),
        ("{where: any(name = 'a'), output: attributes.a}", "one span at a time"),
    ],
)
def test_a_mistake_is_refused(tmp_path, rule, words):
    with pytest.raises(BadConfig, match=words):
        config_from(tmp_path, f"evaluators: {{}}\nfields:\n  - {rule}\n")
