"""Whatever a span holds, its fields can be read and sent on: an exception would stop the daemon."""

import re

import msgspec
from hypothesis import given, note

from spanscore.spans.chat import FINISH_REASONS
from spanscore.spans.conventions import CONVENTIONS
from spanscore.spans.fields import COMMON_FIELDS, FIELD_NAMES
from spanscore.spans.span import Span
from spanscore.windows.trace import Trace
from tests.fuzz.mutations import SPANS, mutated, mutated_span
from tests.fuzz.runs import fuzzed, randoms
from tests.spans.test_against_stock_decoder import read_everything
from tests.support.otlp import make_view

KEYS_OF_ITEMS = {
    "tool_calls": {"name", "arguments"},
    "tools": {"name", "description", "parameters"},
    "documents": {"id", "content", "score"},
}


def assert_documented_types(subject):
    for name, keys in KEYS_OF_ITEMS.items():
        assert all(item.keys() == keys for item in subject.field(name) or ())
    for name in ("input_tokens", "output_tokens"):
        assert (count := subject.field(name)) is None or (type(count) is int and count >= 0)
    assert subject.field("finish_reason") in (None, *FINISH_REASONS)
    assert isinstance(subject.field("refusal"), bool | None)


@fuzzed(500)
@given(randoms)
def test_a_spans_fields_have_their_types_in_whatever_order_they_are_read(random):
    span = mutated_span(random, note)
    read_everything(span)
    assert_documented_types(span)
    unread = Span(span.encoded, span.resource)
    for name in random.sample(FIELD_NAMES, len(FIELD_NAMES)):
        assert msgspec.msgpack.encode(unread.field(name)) == msgspec.msgpack.encode(span.field(name)), name


@fuzzed(100)
@given(randoms)
def test_a_traces_fields_have_their_types(random):
    spans = {span.span_id: span for span in (mutated_span(random, note) for _ in range(3))}
    trace = Trace(spans.values(), "root", False)
    assert_documented_types(trace)
    found = [(trace.field(name), trace.why_missing(name)) for name in (*FIELD_NAMES, "spans")]
    msgspec.msgpack.encode([found, trace.target()])


CHATS = [span.attributes_under("") for span in SPANS if span.field("span_kind") == "LLM"]


@fuzzed(300)
@given(randoms)
def test_the_short_cuts_to_a_chats_text_agree_with_the_long_way(random):
    attributes = random.choice(CHATS).copy()
    said = [key for key in attributes if any(word in key for word in ("messages", "prompt.", "completion."))]
    for key in random.sample(said, min(len(said), random.randint(1, 2))):
        attributes[key] = mutated(attributes[key], random)
    note(attributes)
    span = make_view(attributes)
    for convention in CONVENTIONS:
        if convention.quick_input and (text := convention.quick_input(span)):
            assert convention.prompt(span).last_user_message().text == text
        if convention.quick_output and (text := convention.quick_output(span)):
            assert convention.reply(span).message.text == text


def test_a_named_key_beside_numbered_ones_changes_no_field():
    for attributes in CHATS:
        lists = {re.split(r"\.\d", key)[0] for key in attributes if ".0." in key}
        named = {f"{prefix}.filter_results": "{}" for prefix in lists}
        plain, with_named = make_view(attributes), make_view(attributes | named)
        for name in COMMON_FIELDS:
            assert with_named.field(name) == plain.field(name), (name, named)


def test_a_tools_result_is_not_taken_for_the_models_reply():
    span = make_view({"gen_ai.completion.0.role": "tool", "gen_ai.completion.0.content": "42 in stock"})
    assert (span.field("span_kind"), span.field("output")) == ("LLM", None)
