import os

import pytest

from tests.support.daemon import Project, answer
from tests.support.kafka import EmbeddedKafka
from tests.support.otlp import make_request
from tests.support.otlp_server import Reply
from tests.support.wait import wait_until

MEMORY_BOUND = 300 * 2**20


def received(server):
    return {span.parent_span_id.hex() for span in server.spans}


def peak_memory(daemon):
    with open(f"/proc/{daemon.process.pid}/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_sink_that_refuses_in_every_way_holds_up_no_other_and_catches_up(kafka_project, server, protocol):
    project = kafka_project
    server.script(Reply(401), Reply(404), Reply(429), Reply(500))
    server.default = Reply(400)
    endpoint = server.grpc_url if protocol == "grpc" else server.http_url
    project.configure(sinks={"otlp": {"endpoint": endpoint, "protocol": protocol}})
    daemon = project.start()
    sent = project.send(100)
    project.wait_committed()
    wait_until(lambda: daemon.metric("sink_lag_seconds", sink="otlp") > 2)
    assert project.scored_ids() == sent
    assert '"failing_sinks": ["otlp"]' in daemon.get("/healthz")[1]
    assert (daemon.metric("scored_total"), daemon.metric("sink_lag_seconds", sink="file")) == (0, 0)
    daemon.assert_funnels_add_up()

    server.default = Reply()
    wait_until(lambda: daemon.metric("scored_total") == 100)
    assert received(server) == sent


def test_without_overflow_topics_memory_stays_bounded_and_sigterm_gives_up_on_the_sink(tmp_path, server):
    with EmbeddedKafka() as broker, Project(tmp_path, broker) as project:
        server.default = Reply(503)
        project.configure(sinks={"otlp": {"endpoint": server.http_url}}, kafka={"shutdown_timeout": "2s"})
        spans = [answer("a" * 400_000) for _ in range(1500)]
        # 600 MB that compress into a single fetch.
        project.broker.produce(project.topic, (make_request([span]) for span in spans), compression="zstd")
        daemon = project.start()
        wait_until(
            lambda: daemon.metric("buffered_bytes") >= 2**25 and daemon.metric("sink_retries_total") > 3
        )
        assert daemon.metric("record_bytes_total") < 40 * 2**20
        assert peak_memory(daemon) < MEMORY_BOUND
        assert daemon.logs("overflow topics cannot be made")
        assert daemon.stop() == 0
        assert not any(project.committed().values())


def test_only_what_a_sink_rejects_as_data_is_passed_over(project, server):
    spans = [answer() for _ in range(50)]
    server.default = lambda request: Reply(400 if spans[7].span_id in request.body else 200)
    project.configure(sinks={"otlp": {"endpoint": server.http_url}})
    daemon = project.start()
    sent = project.send(spans)
    wait_until(
        lambda: daemon.metric("scored_total") == 49 and daemon.metric("skipped_total", reason="rejected")
    )
    assert received(server) == sent - {spans[7].span_id.hex()}
    assert daemon.metric("sink_rejected_total", sink="otlp") == 1


@pytest.mark.parametrize(("evaluators", "spans", "explanation"), [(1, 20_000, 7900), (20, 20_000, 0)])
def test_results_that_outweigh_their_spans_do_not_pile_up_behind_a_dead_sink(
    kafka_project, server, evaluators, spans, explanation
):
    project, server.default = kafka_project, Reply(503)
    project.evaluator(
        "length", f"def evaluate(output):\n    return {{'score': 1, 'explanation': 'x' * {explanation}}}\n"
    )
    uses = [{"use": "length", "name": f"e{number}"} for number in range(evaluators)]
    project.configure(
        sinks={"otlp": {"endpoint": server.http_url}, "file": None}, tasks={"all": {"evaluators": uses}}
    )
    project.send(spans, per_record=2000)
    daemon = project.start()
    project.wait_committed(timeout=120)
    assert daemon.metric("handed_on_total") == evaluators * spans
    assert peak_memory(daemon) < MEMORY_BOUND


def test_a_pipe_that_nobody_reads_is_a_failing_sink_and_sigterm_still_ends(project, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    project.configure(sinks={"file": {"path": str(pipe)}}, kafka={"shutdown_timeout": "2s"})
    daemon = project.start()
    project.send(1000)
    wait_until(lambda: daemon.metric("sink_failing") == 1)
    assert daemon.stop() == 0
    assert daemon.logs("sink is failing")[0]["reason"] == "nothing reads from the pipe"
    os.close(reader)
