import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from spanscore.commands.dev.settings import read_for_dev
from spanscore.config.kafka import Kafka
from spanscore.util.errors import BadInput
from tests.support.daemon import answer, spanscore
from tests.support.kafka import EmbeddedKafka
from tests.support.otlp import make_request, views_of
from tests.support.provider import judge
from tests.support.traces import make_trace
from tests.support.wait import wait_until

EMBEDDED = Kafka(brokers="127.0.0.1:1")
PRODUCTION = {
    "brokers": "kafka.example:9093",
    "tls": {"ca_file": "/no/such/ca.pem"},
    "sasl": {"mechanism": "PLAIN", "username": "u", "password": "${NOT_ON_THIS_LAPTOP}"},
}


@pytest.fixture
def gated_sink():
    """An OTLP backend that answers 503 until its gate is opened."""
    gate = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200 if gate.is_set() else 503)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield {"otlp": {"endpoint": f"http://127.0.0.1:{server.server_port}"}}, gate
        server.shutdown()


def send(dev, count, padding=0):
    spans = [answer(attributes={"padding": "x" * padding}) for _ in range(count)]
    return dev.request(make_request(spans)), [span.span_id.hex() for span in spans]


def test_it_needs_no_secret_writes_no_sink_reloads_and_drains_at_ctrl_c(dev):
    dev.start(kafka=PRODUCTION, sinks={"otlp": {"endpoint": "${NOT_ON_THIS_LAPTOP}"}})
    (first,) = send(dev, 1)[1]
    wait_until(lambda: f"all/length   5.00 measured     span {first[:8]}\n" in dev.out)
    assert b"measured" in dev.request(None, method="GET", path="/", to="Status page").body

    (dev.folder / "length.py").write_text(
        "def evaluate(output):\n    print('saw', output)\n    return 'reloaded'\n"
    )
    wait_until(lambda: "reloaded" in dev.err)
    send(dev, 3)
    assert dev.stop() == 0
    assert dev.out.count("reloaded") == 3
    assert dev.out.count("length | saw hello") == 3
    assert "4 spans read, 4 scored, 0 errors" in dev.out
    assert "restart" not in dev.err
    assert not (dev.folder / "scores.jsonl").exists()


def test_no_accepted_span_is_lost_while_a_sink_is_down(dev, gated_sink):
    sinks, gate = gated_sink
    dev.start("--send", sinks=sinks)
    accepted = []
    while (sent := send(dev, 50, padding=40_000))[0].status == 200:
        accepted += sent[1]
        assert len(accepted) < 2000, "more was taken than the broker keeps"
    assert (sent[0].status, sent[0].headers["Retry-After"]) == (503, "1")

    def send_until_taken(_):
        while (sent := send(dev, 50, padding=40_000))[0].status != 200:
            assert sent[0].status == 503
        return sent[1]

    gate.set()
    with ThreadPoolExecutor(4) as senders:
        accepted += [span for spans in senders.map(send_until_taken, range(40)) for span in spans]
    assert dev.stop() == 0
    assert sorted(dev.scored_ids()) == sorted(accepted)
    assert len(dev.out.splitlines()) < len(accepted) / 2


def test_a_second_ctrl_c_gives_up_and_says_so(dev, gated_sink):
    dev.start("--send", sinks=gated_sink[0])
    send(dev, 1)
    dev.press_ctrl_c()
    wait_until(lambda: "press Ctrl-C again" in dev.err)
    assert send(dev, 1)[0].status == 503
    assert dev.stop() == 1
    assert "stopped before every span was scored" in dev.err
    assert "Traceback" not in dev.err


def test_a_sink_that_points_at_the_receiver_is_harmless(dev):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    dev.start(
        "--send", port=port, sinks={"otlp": {"endpoint": f"http://127.0.0.1:{port}", "log_records": True}}
    )
    sent = [span for _ in range(3) for span in send(dev, 250, padding=40_000)[1]]
    assert dev.stop() == 0
    assert sorted(dev.scored_ids()) == sorted(sent)
    assert "sink is failing" not in dev.err


def test_send_writes_a_kafka_sink_to_the_files_own_cluster(dev):
    with EmbeddedKafka() as cluster:
        topic = cluster.create_topic()
        dev.start("--send", kafka={"brokers": cluster.address}, sinks={"kafka": {"topic": topic}})
        sent = send(dev, 5)[1]
        assert dev.stop() == 0
        carriers = [span for record in cluster.read_all(topic) for span in views_of(record)]
    assert sorted(span.field("parent_id") for span in carriers) == sorted(sent)


def test_a_judge_with_no_key_stops_it_before_it_accepts_a_span(dev, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    dev.configure(providers={"main": {"api": "openai"}}, evaluators={"length": {"python": None} | judge()})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    statuses = set()

    def has_ended():
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
            headers = {"Content-Type": "application/x-protobuf"}
            connection.request("POST", "/v1/traces", make_request([answer()]), headers)
            statuses.add(connection.getresponse().status)
        return running.done()

    with ThreadPoolExecutor() as thread:
        running = thread.submit(spanscore, "dev", "--port", port, cwd=dev.folder)
        wait_until(has_ended, 60)
    assert (running.result().returncode, 200 in statuses) == (2, False)
    assert "OPENAI_API_KEY" in running.result().stderr


def test_a_taken_port_is_named(dev):
    dev.configure()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = spanscore("dev", "--port", port, cwd=dev.folder)
    assert done.returncode == 2
    assert f"127.0.0.1:{port}" in done.stderr
    assert "--port" in done.stderr


def read(dev, send=True, **sections):
    dev.configure(**sections)
    return read_for_dev(dev.folder / "spanscore.yaml", EMBEDDED, send=send, environment={}).settings


def test_a_kafka_sink_with_a_cluster_of_its_own_needs_no_kafka_section(dev):
    elsewhere = {"kafka": {"cluster": {"brokers": "other.example:9092"}}}
    assert read(dev, kafka=PRODUCTION, sinks=elsewhere).sinks.kafka.cluster.brokers == ("other.example:9092",)


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"sinks": None}, "--send has nowhere to send"),
        ({"sinks": {"kafka": {}}}, "kafka is missing"),
        ({"sinks": {"kafka": {}}, "kafka": PRODUCTION}, "NOT_ON_THIS_LAPTOP"),
    ],
)
def test_send_names_what_it_lacks(dev, sections, words):
    assert read(dev, send=False, **sections).sinks.kafka is None
    with pytest.raises(BadInput, match=words):
        read(dev, **sections)


def test_windows_far_larger_than_the_broker_keeps_are_whole_and_ctrl_c_closes_them(dev):
    tasks = {
        "all": {"scope": "trace"},
        "chats": {"scope": "session", "sample": "100%", "evaluators": ["length"]},
    }
    dev.start("--send", tasks=tasks, evaluator="def evaluate(spans):\n    return len(spans)\n")
    trace = make_trace(children=40, session="s")
    for span in trace[:-1]:
        span.trace_state = "x" * 700_000
    for at in range(0, len(trace), 10):
        wait_until(lambda at=at: dev.request(make_request(trace[at : at + 10])).status == 200)
    assert dev.stop() == 0
    scores = [json.loads(line) for line in (dev.folder / "scores.jsonl").read_text().splitlines()]
    assert [(s["scope"], s["score"], s["closed_by"]) for s in scores] == [
        ("trace", 41, "drain"),
        ("session", 41, "drain"),
    ]
