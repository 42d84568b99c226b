"""What fuzzing found, where no property keeps it as an example."""

import json

import msgspec
import pytest

from spanscore.evaluators.sandbox.replies import read_outcomes
from spanscore.tasks.paths import parse_path
from spanscore_sandbox.mailbox import Mailbox, new_memory
from tests.support.otlp import as_json, make_request, make_span, make_view, views_of


@pytest.mark.parametrize("value", [{"intValue": 1e21}, {"doubleValue": "1e999"}, {"stringValue": 1}])
def test_a_bad_attribute_of_an_event_does_not_cost_the_json_span(value):
    document = json.loads(as_json(make_request([make_span({"a": 1}, events=[("e", {"good": 1})])])))
    [event] = document["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["events"]
    event["attributes"].append({"key": "bad", "value": value})
    [span] = views_of(json.dumps(document).encode())
    assert span.field("events")[0]["attributes"] == {"good": 1}


def test_a_workers_error_carries_no_score():
    with open(new_memory(), "rb", buffering=0) as memory:
        mailbox = Mailbox(memory.fileno())
    mailbox.put_reply(b'[[0, "fail", null, null, null, {"type": "exception", "message": ""}]]\n')
    [(result,)] = read_outcomes(mailbox, 1)
    assert (result.score, result.label, result.error.type) == (None, None, "exception")


def test_a_flattened_list_with_a_named_key_keeps_its_order():
    span = make_view({f"prompt.{n}.content": n for n in range(12)} | {"prompt.name": "greeting"})
    assert parse_path("attributes.prompt[*].content").read(span) == list(range(12))


def test_the_bare_words_of_a_repr_can_be_sent_on():
    reply = (
        "Response(message=Message(role=assistant, parts=[ToolCall(name='a', input={'unit': Unit.METRE})]))"
    )
    span = make_view({"openinference.span.kind": "LLM", "output.value": reply})
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(span.field("tool_calls")))[0]["name"] == "a"
