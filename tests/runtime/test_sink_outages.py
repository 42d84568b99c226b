import psutil
import pytest

from tests.support.daemon import answer
from tests.support.otlp import make_request
from tests.support.otlp_server import OtlpServer, Reply
from tests.support.wait import wait_until


@pytest.fixture
def server():
    with OtlpServer() as running:
        yield running


def received(server):
    return {span.parent_span_id.hex() for span in server.spans}


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_offsets_wait_through_every_kind_of_refusal(project, server, protocol):
    server.script(Reply(401), Reply(404), Reply(429))
    server.default = Reply(500)
    endpoint = server.grpc_url if protocol == "grpc" else server.http_url
    project.configure(sinks={"otlp": {"endpoint": endpoint, "protocol": protocol}})
    daemon = project.start()
    sent = project.send(100)
    wait_until(
        lambda: daemon.metric("sink_retries_total", sink="otlp") > 4 and daemon.metric("lag_records") == 10
    )
    assert not any(project.committed().values())
    assert '"failing_sinks": ["otlp"]' in daemon.get("/healthz")[1]
    daemon.assert_funnels_add_up()
    server.default = Reply()
    project.wait_committed()
    assert received(server) == sent


def test_memory_stays_bounded_behind_a_stalled_sink_and_sigterm_gives_up_on_it(kafka_project, server):
    project = kafka_project
    server.default = Reply(503)
    project.configure(sinks={"otlp": {"endpoint": server.http_url}}, kafka={"shutdown_timeout": "2s"})
    spans = [answer("a" * 400_000) for _ in range(1500)]
    # 600 MB that compress into a single fetch.
    project.broker.produce(project.topic, (make_request([span]) for span in spans), compression="zstd")
    daemon = project.start()
    wait_until(
        lambda: daemon.metric("buffered_bytes") >= 32 * 2**20 and daemon.metric("sink_retries_total") > 3
    )
    assert daemon.metric("record_bytes_total") < 40 * 2**20
    assert psutil.Process(daemon.process.pid).memory_info().rss < 300 * 2**20
    assert daemon.stop() == 0
    assert not any(project.committed().values())
    server.default = Reply()
    project.drain()
    assert received(server) == {span.span_id.hex() for span in spans}


def test_only_what_a_sink_rejects_as_data_is_passed_over(project, server):
    spans = [answer() for _ in range(50)]
    server.default = lambda request: Reply(400 if spans[7].span_id in request.body else 200)
    project.configure(sinks={"otlp": {"endpoint": server.http_url}})
    daemon = project.start()
    sent = project.send(spans)
    project.wait_committed()
    assert received(server) == sent - {spans[7].span_id.hex()}
    assert daemon.metric("sink_rejected_total", sink="otlp") == 1


def test_results_far_larger_than_their_spans_do_not_pile_up_behind_a_stalled_sink(kafka_project, server):
    project = kafka_project
    server.default = Reply(503)
    project.evaluator("length", "def evaluate(output):\n    return {'score': 1, 'explanation': 'x' * 7900}\n")
    project.configure(sinks={"otlp": {"endpoint": server.http_url}})
    project.send(40_000, per_record=500)
    daemon = project.start()
    wait_until(lambda: daemon.metric("pending") == 40_000 and daemon.metric("sink_retries_total") > 8)
    assert 1000 < daemon.metric("sink_pending", sink="otlp") < 6000
    assert psutil.Process(daemon.process.pid).memory_info().rss < 300 * 2**20
