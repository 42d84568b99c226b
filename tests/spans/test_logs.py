import json
import random

import pytest

from spanscore.spans.logs import content_records, has_all_content, is_model_call, with_logs
from spanscore.spans.otlp import BadPayload
from spanscore.spans.span import Span
from tests.support.otlp import (
    START_NS,
    TRACES,
    as_json,
    logs_as_json,
    make_log,
    make_logs_request,
    make_request,
    make_span,
    make_view,
    recorded_logs,
    recorded_requests,
    views_of,
)

CALL = make_span({"gen_ai.operation.name": "chat"})


def every(_trace_id):
    return True


def joined(*logs):
    records = [record for _, _, record in content_records(make_logs_request(logs), every)] * 2
    random.Random(1).shuffle(records)
    return Span(with_logs(CALL.SerializeToString(), records), {})


@pytest.mark.parametrize("encode", [bytes, logs_as_json])
def test_recorded_calls_read_their_logs_in_any_order_and_with_repeats(encode):
    library = "otel-openai-logs"
    found = [
        each for payload in recorded_logs(library) * 2 for each in content_records(encode(payload), every)
    ]
    spans = [span for payload in recorded_requests(library) for span in views_of(payload)]
    for trace in json.loads((TRACES / library / "expected-traces.json").read_text()):
        calls = [span for span in spans if is_model_call(span) and span.trace_id.hex() == trace["trace_id"]]
        bare = max(calls, key=lambda span: span.end_ns)
        span = Span(with_logs(bare.encoded, [r for _, own, r in reversed(found) if own == bare.span_id]), {})
        assert (has_all_content(bare), has_all_content(span)) == (False, True)
        assert (span.field("input"), span.field("output")) == (trace["input"], trace["output"])
        made = [call for message in span.field("messages") for call in message.get("tool_calls", ())]
        assert [call["function"]["name"] for call in made] == trace["tool_calls"]
        assert [message["role"] for message in span.field("messages")].count("system") == 1


def test_equal_messages_within_one_millisecond_keep_their_order():
    said = [("user", "yes"), ("assistant", "Sure?"), ("user", "no"), ("assistant", "Sure?"), ("user", "yes")]
    span = joined(
        *(make_log(CALL, f"gen_ai.{role}.message", {"content": text}) for role, text in said),
        make_log(CALL, "gen_ai.choice", {"message": {"content": "Done."}, "finish_reason": "stop"}),
    )
    assert [(m["role"], m["content"]) for m in span.field("messages")] == [*said, ("assistant", "Done.")]


def parts(role, text):
    return [{"role": role, "parts": [{"type": "text", "content": text}]}]


DETAILS = {
    "gen_ai.input.messages": parts("user", "Hi"),
    "gen_ai.output.messages": parts("assistant", "Hello"),
}
WAYS = {
    "the details event": [make_log(CALL, "gen_ai.client.inference.operation.details", attributes=DETAILS)],
    "names in attributes, and bodies in JSON": [
        make_log(CALL, "", '{"content": "Hi"}', {"event.name": "gen_ai.user.message"}),
        make_log(CALL, "", '{"message": {"content": "Hello"}}', {"event.name": "gen_ai.choice"}),
    ],
    "Gemini's contents, in chunks": [
        make_log(CALL, "gen_ai.user.message", {"content": {"role": "user", "parts": [{"text": "Hi"}]}}),
        make_log(CALL, "gen_ai.choice", {"content": {"role": "model", "parts": [{"text": "Hel"}]}}),
        make_log(CALL, "gen_ai.choice", {"content": {"parts": [{"text": "lo"}]}, "finish_reason": "STOP"}),
    ],
    "Spring AI's text": [
        make_log(CALL, "", 'Chat Model Prompt Content:\n["Be brief.", "Hi"]'),
        make_log(CALL, "", 'Chat Model Completion:\n["Hello"]'),
    ],
    "a second choice that came first": [
        make_log(CALL, "gen_ai.user.message", {"content": "Hi"}, time_ns=START_NS + 1),
        make_log(CALL, "gen_ai.choice", {"index": 1, "message": {"content": "No"}}, time_ns=START_NS + 1),
        make_log(CALL, "gen_ai.choice", {"index": 0, "message": {"content": "Hello"}}, time_ns=START_NS + 2),
    ],
}


@pytest.mark.parametrize("logs", WAYS.values(), ids=WAYS)
def test_other_ways_to_log_a_call(logs):
    span = joined(*logs)
    assert (span.field("input"), span.field("output")) == ("Hi", "Hello")


def test_a_call_with_only_its_prompt_still_waits():
    span = joined(make_log(CALL, "gen_ai.user.message", {"content": "Hi"}))
    assert (is_model_call(span), has_all_content(span)) == (True, False)
    assert not is_model_call(make_view({"http.route": "/"}))


def test_other_logs_and_other_traces_are_dropped():
    other = make_span()
    logs = [
        make_log(CALL, "", "GET / took 5 ms"),
        make_log(CALL, "", "sent gen_ai.choice"),
        make_log(
            CALL, "gen_ai.evaluation.result", attributes={"gen_ai.evaluation.explanation": "gen_ai.choice"}
        ),
        make_log(make_span(trace_id=b"", span_id=b""), "gen_ai.choice", {}),
        make_log(other, "gen_ai.choice", {}),
        make_log(CALL, "gen_ai.choice", {}),
    ]
    found = content_records(make_logs_request(logs), other.trace_id.__ne__)
    assert [(trace_id, span_id) for trace_id, span_id, _ in found] == [(CALL.trace_id, CALL.span_id)]


SPANS = make_request([CALL])


@pytest.mark.parametrize(
    "payload", [SPANS, as_json(SPANS), b"words", make_logs_request(WAYS["the details event"])[:-3]]
)
def test_what_is_not_a_request_of_logs_is_refused(payload):
    with pytest.raises(BadPayload):
        content_records(payload, every)
