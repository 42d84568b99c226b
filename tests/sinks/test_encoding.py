import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from xxhash import xxh3_64_digest

from spanscore.sinks.lines import encode_lines
from spanscore.sinks.otlp.log_records import encode_log_records
from spanscore.sinks.otlp.spans import encode_evaluation_spans, encode_evaluation_spans_with_feedback
from spanscore.spans.subject import Target
from spanscore.tasks.scores import Scores
from spanscore_sandbox.results import Result, failed
from tests.support.otlp_server import spans_of
from tests.support.scores import PASSED, attributes_of, origin, target

END_NS = 1_798_882_200 * 10**9
ROW = Scores(origin(), [Target(b"row 3", row=3)], [(PASSED,)])


def one(outcome, of=None, **fields):
    return Scores(of or origin(), [target(end_ns=END_NS, **fields)], [outcome])


def lines(scores):
    return [json.loads(line) for line in encode_lines(scores).splitlines()]


def test_a_carrier_is_a_linked_child_pinned_to_its_targets_end():
    result = Result(0.0, "fail", "Names Heron.", metadata={"terms": ["heron"]})
    scores = one((result,), project="shop", session_id="s1", sample_rate=0.1, group={"plan": "pro"})
    [scored] = scores.targets

    [group] = ExportTraceServiceRequest.FromString(encode_evaluation_spans(scores)).resource_spans

    assert attributes_of(group.resource) == {
        "service.name": "spanscore",
        "openinference.project.name": "shop",
    }
    [scope] = group.scope_spans
    [span] = scope.spans
    assert scope.scope.name == "spanscore"
    assert (span.trace_id, span.parent_span_id) == (scored.trace_id, scored.span_id)
    assert span.span_id == xxh3_64_digest(scores.origin.evaluation_span_salt((result,)) + scored.identity)
    assert list(span.links) == [Span.Link(trace_id=scored.trace_id, span_id=scored.span_id)]
    assert span.start_time_unix_nano == span.end_time_unix_nano == END_NS
    assert not span.HasField("status")
    assert attributes_of(span) == {
        "openinference.span.kind": "EVALUATOR",
        "session.id": "s1",
        "spanscore.task": "support",
        "spanscore.evaluator": "policy",
        "spanscore.version": "v1",
        "spanscore.scope": "span",
        "spanscore.sample_rate": 0.1,
        "spanscore.group": '{"plan":"pro"}',
    }
    [event] = span.events
    assert (event.name, event.time_unix_nano) == ("gen_ai.evaluation.result", END_NS)
    assert attributes_of(event) == {
        "gen_ai.evaluation.name": "policy",
        "gen_ai.evaluation.score.value": 0.0,
        "gen_ai.evaluation.score.label": "fail",
        "gen_ai.evaluation.explanation": "Names Heron.",
        "spanscore.metadata": '{"terms":["heron"]}',
        "spanscore.score.id": scores.origin.score_id(scored, result),
    }


def test_a_failure_has_an_error_type_and_no_value():
    [span] = spans_of(
        encode_evaluation_spans(one(failed("timeout", "over 5 s"), forced=True, closed_by="idle"))
    )

    event = attributes_of(span.events[0])
    assert (event["error.type"], event["spanscore.error.message"]) == ("timeout", "over 5 s")
    assert "gen_ai.evaluation.score.value" not in event
    assert attributes_of(span).items() >= {"spanscore.always": True, "spanscore.closed_by": "idle"}.items()


def test_a_rows_carrier_is_the_root_of_its_own_trace():
    [span] = spans_of(encode_evaluation_spans(ROW))

    assert (len(span.trace_id), span.parent_span_id, len(span.links)) == (16, b"", 0)
    assert attributes_of(span)["spanscore.row"] == 3


def test_each_project_has_its_own_resource():
    targets = [target(project=project) for project in ("a", None, "a")]

    request = ExportTraceServiceRequest.FromString(
        encode_evaluation_spans(Scores(origin(), targets, [(PASSED,)] * 3))
    )

    assert {
        attributes_of(group.resource).get("openinference.project.name"): len(group.scope_spans[0].spans)
        for group in request.resource_spans
    } == {"a": 2, None: 1}


texts = st.none() | st.text() | st.integers(0, 20_000).map("x".__mul__)
results = st.builds(Result, st.none() | st.floats(allow_nan=False), texts, texts, texts)


@given(st.lists(st.tuples(texts, st.lists(results, min_size=1, max_size=3).map(tuple)), max_size=3))
def test_the_stock_decoder_reads_back_any_scores(cases):
    targets = [target(session_id=session) for session, _ in cases]
    scores = Scores(origin(), targets, [outcome for _, outcome in cases])
    keys = [f"gen_ai.evaluation.{key}" for key in ("name", "score.value", "score.label", "explanation")]
    expected = [
        [result.name or "policy", result.score, result.label, result.explanation]
        for outcome in scores.outcomes
        for result in outcome
    ]

    spans = spans_of(encode_evaluation_spans(scores))
    logs = ExportLogsServiceRequest.FromString(encode_log_records(scores)).resource_logs

    assert [attributes_of(span).get("session.id") for span in spans] == [session for session, _ in cases]
    events = [event for span in spans for event in span.events]
    records = [record for group in logs for record in group.scope_logs[0].log_records]
    for read in (events, records):
        assert [list(map(attributes_of(message).get, keys)) for message in read] == expected


def test_a_log_record_is_an_event_in_its_targets_context():
    scores = one((PASSED,))

    [group] = ExportLogsServiceRequest.FromString(encode_log_records(scores)).resource_logs

    [record] = group.scope_logs[0].log_records
    assert (record.event_name, record.time_unix_nano) == ("gen_ai.evaluation.result", END_NS)
    assert (record.trace_id, record.span_id) == (scores.targets[0].trace_id, scores.targets[0].span_id)
    assert attributes_of(record)["spanscore.task"] == "support"


@pytest.mark.parametrize(
    ("scope", "judged", "prefix", "kind"),
    [("span", False, "", "CODE"), ("trace", True, "trace.", "LLM"), ("session", False, "session.", "CODE")],
)
def test_feedback_attributes_follow_the_scope(scope, judged, prefix, kind):
    scores = one((PASSED, Result(label="polite", name="tone")), origin(scope, judged=judged))

    [span] = spans_of(encode_evaluation_spans_with_feedback(scores))

    def feedback(index):
        start = f"{prefix}evaluations.{index}.evaluation."
        return {
            key.removeprefix(start): value
            for key, value in attributes_of(span).items()
            if key.startswith(start)
        }

    first = feedback(0)
    assert json.loads(first.pop("metadata"))["spanscore"]["task"] == "support"
    assert first == {
        "name": "policy",
        "score": 1.0,
        "label": "pass",
        "explanation": "No secret term.",
        "annotator_kind": kind,
        "identifier": scores.origin.score_id(scores.targets[0], PASSED),
    }
    assert set(feedback(1)) == {"name", "label", "annotator_kind", "identifier", "metadata"}


def test_a_line_has_the_documented_keys_in_order():
    scores = one((PASSED,), sample_rate=0.1)
    [scored] = scores.targets

    [line] = lines(scores)

    assert list(line.items()) == [
        ("format", 1),
        ("id", scores.origin.score_id(scored, PASSED)),
        ("time", "2027-01-02T09:30:00Z"),
        ("task", "support"),
        ("evaluator", "policy"),
        ("version", "v1"),
        ("name", "policy"),
        ("scope", "span"),
        ("trace_id", scored.trace_id.hex()),
        ("span_id", scored.span_id.hex()),
        ("session_id", None),
        ("row", None),
        ("sample_rate", 0.1),
        ("score", 1.0),
        ("label", "pass"),
        ("explanation", "No secret term."),
        ("metadata", {}),
        ("error", None),
    ]


def test_a_line_adds_what_applies():
    [line] = lines(one(failed("memory", "over\n256 MB"), forced=True, group={"plan": None}, closed_by="idle"))

    assert (line["score"], line["error"]) == (None, {"type": "memory", "message": "over\n256 MB"})
    assert (line["always"], line["group"], line["closed_by"]) == (True, {"plan": None}, "idle")


def test_a_rows_line_has_no_span_fields():
    [line] = lines(ROW)

    assert (line["row"], line["time"], line["trace_id"], line["span_id"]) == (3, None, None, None)
