import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.daemon import answer, spanscore
from tests.support.kafka import PASSWORD, USERNAME
from tests.support.otlp import TRACES, as_json, make_request, make_span, recorded_requests
from tests.support.wait import wait_until


def test_recorded_spans_are_scored_and_a_replay_gives_the_same_scores(project):
    expected = {}
    for library in ("openinference-openai", "otel-genai", "vercel-ai-7"):
        project.broker.produce(project.topic, recorded_requests(library))
        calls = json.loads((TRACES / library / "expected.json").read_text())
        expected |= {call["span_id"]: len(call["output_text"]) for call in calls if call["output_text"]}
    project.configure(tasks={"all": {"filter": "span_kind = 'LLM'"}})
    project.drain()
    first = project.scores()
    assert {score["span_id"]: score["score"] for score in first} == expected
    assert project.committed() == project.broker.end_offsets(project.topic)

    project.drain()
    assert project.scores() == first

    project.configure(kafka={"group": f"{project.group}-replay"})
    project.drain()
    assert sorted(map(json.dumps, project.scores()[len(first) :])) == sorted(map(json.dumps, first))


def test_every_codec_and_both_encodings(project):
    sent = set()
    for codec in (None, "gzip", "snappy", "lz4", "zstd"):
        spans = [answer("x" * 2000), answer("y" * 2000)]
        records = [make_request(spans[:1]), as_json(make_request(spans[1:]))]
        project.broker.produce(project.topic, records, compression=codec)
        sent |= {span.span_id.hex() for span in spans}
    project.drain()
    assert project.scored_ids(score=2000) == sent


@pytest.mark.parametrize(
    "other",
    [
        {"seed": "another"},
        {"always": "output = 'rare'"},
        {"scope": "trace", "sample": "60%"},
        {"scope": "session", "sample": "60%"},
    ],
)
def test_json_gives_every_task_the_sample_that_protobuf_does(kafka_project, other):
    project, scores = kafka_project, []
    request = make_request([answer(("usual", "rare")[n % 2], {"session.id": f"s{n}"}) for n in range(100)])
    project.configure(
        tasks={"all": {"sample": "20%"}, "other": {"sample": "20%", "evaluators": ["length"], **other}}
    )
    for number, record in enumerate([request, as_json(request)]):
        topic = project.broker.create_topic(partitions=1)
        project.broker.produce(topic, [record])
        project.configure(kafka={"topics": [topic], "group": f"{project.group}-{number}"})
        project.drain()
        scores.append(sorted((s["task"], s["id"]) for s in project.scores()[sum(map(len, scores)) :]))
    assert scores[0] == scores[1]
    assert {task for task, _ in scores[0]} == {"all", "other"}


@pytest.mark.parametrize(
    ("listener", "mechanism"),
    [("MTLS", None), ("SASL_PLAINTEXT", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-512")],
)
def test_a_secured_broker(kafka_project, listener, mechanism):
    kafka = kafka_project.broker
    tls = kafka.certificates.settings(mutual=listener == "MTLS") if "PLAINTEXT" not in listener else None
    sasl = mechanism and {"mechanism": mechanism, "username": USERNAME, "password": "${PASSWORD}"}
    kafka_project.configure(kafka={"brokers": kafka.addresses[listener], "tls": tls, "sasl": sasl})
    sent = kafka_project.send(5)
    daemon = kafka_project.drain(env={"PASSWORD": PASSWORD, "SPANSCORE_LOG__LEVEL": "debug"})
    assert kafka_project.scored_ids() == sent
    assert PASSWORD not in daemon.log_text()


def test_a_wrong_password_is_reported_and_not_repeated(kafka_project):
    sasl = {"mechanism": "PLAIN", "username": USERNAME, "password": "wrong-8675309"}
    kafka_project.configure(kafka={"brokers": kafka_project.broker.addresses["SASL_PLAINTEXT"], "sasl": sasl})
    daemon = kafka_project.start(ready=False)
    wait_until(lambda: "refuses the login" in daemon.get("/readyz")[1])
    assert daemon.get("/readyz")[0] == 503
    assert "Invalid username or password" in daemon.log_text()
    assert "8675309" not in daemon.log_text()
    assert daemon.stop() == 0


def test_scores_that_come_back_through_the_topic_are_not_scored(project):
    project.configure(
        sinks={"kafka": {"topic": project.topic}},
        tasks={"all": {"evaluators": [{"use": "length", "variables": {"output": "name"}}]}},
    )
    daemon = project.start()
    sent = project.send(20)
    wait_until(lambda: daemon.metric("own_spans_total") == 20)
    requests = map(ExportTraceServiceRequest.FromString, project.broker.read_all(project.topic))
    spans = [
        s for r in requests for group in r.resource_spans for scope in group.scope_spans for s in scope.spans
    ]
    assert {span.parent_span_id.hex() for span in spans if span.events} == sent == project.scored_ids()


def test_bad_records_are_counted_logged_and_dead_lettered_and_stop_nothing(kafka_project):
    project, kafka = kafka_project, kafka_project.broker
    dead = kafka.create_topic(partitions=1)
    project.configure(kafka={"dead_letter_topic": dead, "max_record_size": "500KB"})
    neighbours = [answer(), make_span(trace_id=b"short"), answer()]
    bad = [
        b"confidential, and not OTLP",
        b"",
        make_request([answer("confidential")])[:-9],
        b'{"resourceSpans":' + b"[" * 100_000,
        make_request([answer("confidential" * 50_000)]),
    ]
    kafka.produce(project.topic, [*bad, None, make_request(neighbours)], partition=2)
    daemon = project.start()
    project.wait_committed()
    assert project.scored_ids() == {neighbours[0].span_id.hex(), neighbours[2].span_id.hex()}
    logged = daemon.logs("bad record")
    assert [(line["partition"], line["offset"]) for line in logged] == [(2, n) for n in range(6)]
    assert (daemon.metric("bad_records_total"), daemon.metric("bad_spans_total")) == (6, 1)
    letters = {
        dict(record.headers())["spanscore.offset"]: record.value() for record in kafka.read_records(dead)
    }
    assert letters == {str(offset).encode(): value for offset, value in enumerate([*bad, b""])}
    assert "confidential" not in daemon.log_text()
    daemon.assert_funnels_add_up()


def test_metrics_tell_the_funnel_and_hold_no_span_text(project):
    project.evaluator(
        "length",
        """
        def evaluate(output):
            if output == "raise":
                raise ValueError(output + " confidential")
            if output != "skip":
                label = "fine" if output == "ok" else output
                return {"score": -2 if output == "low" else 0.5, "label": label}
        """,
    )
    task = {"filter": "name = 'span'", "group_by": "attributes.release", "max_groups": 2}
    project.configure(tasks={"all": task})
    texts = ["ok", "ok", "confidential", "low", "raise", "skip"]
    spans = [answer(text, {"release": f"v{min(n, 2)}"}) for n, text in enumerate(texts)]
    project.send([*spans, make_span(), answer(name="other")])
    daemon = project.start()
    project.wait_committed()
    expected = [
        ("seen_total", {}, 8),
        ("scored_total", {}, 4),
        ("errors_total", {"type": "exception"}, 1),
        ("skipped_total", {"reason": "filtered"}, 1),
        ("skipped_total", {"reason": "missing_variable"}, 1),
        ("skipped_total", {"reason": "not_applicable"}, 1),
        ("labels_total", {"label": "fine"}, 2),
        ("labels_total", {"label": "other"}, 1),
        ("score_bucket", {"le": "0.4"}, 1),
        ("score_count", {"group": "v1"}, 1),
        ("score_count", {"group": "other"}, 2),
        ("score_positive_total", {}, 1.5),
        ("score_negative_total", {}, 2),
        ("evaluator_seconds_count", {}, 6),
        ("sink_delivered_total", {"sink": "file"}, 5),
    ]
    samples = daemon.samples()
    assert [
        (name, labels, daemon.metric(name, samples, **labels)) for name, labels, _ in expected
    ] == expected
    assert "confidential" not in daemon.get("/metrics")[1] + daemon.log_text()
    daemon.assert_funnels_add_up()


def test_a_task_that_scores_nothing_warns_once(project):
    daemon = project.start()
    project.send([make_span() for _ in range(30)])
    wait_until(lambda: daemon.metric("scoring_nothing", task="all"))
    project.send([make_span() for _ in range(30)] + [answer()])
    wait_until(lambda: not daemon.metric("scoring_nothing"))
    (warning,) = daemon.logs("scores none")
    assert (warning["reason"], warning["detail"][:19]) == ("missing_variable", "output has no value")


def test_a_drain_names_a_topic_that_does_not_exist(kafka_project):
    kafka_project.configure(kafka={"topics": [kafka_project.topic + "s"]})
    result = spanscore("run", "-c", kafka_project.path, "--drain")
    assert result.returncode == 2
    assert f"did you mean {kafka_project.topic}?" in result.stderr


def test_a_chosen_port_that_is_taken_is_an_error(project):
    address = project.start().url("metrics").split("/")[2]
    result = spanscore("run", "-c", project.path, env={"SPANSCORE_SERVER__LISTEN": address})
    assert result.returncode == 2
    assert f"cannot listen on {address}" in result.stderr
