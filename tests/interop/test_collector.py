"""An app on the OTel SDK, a real Collector, Apache Kafka and the daemon, and the way back."""

import json
import os
import socket
from contextlib import ExitStack
from urllib.request import Request, urlopen

import pytest
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from ruamel.yaml import YAML

from tests.helm.tools import REPOSITORY
from tests.interop.otel_collector import Collector
from tests.support.daemon import Daemon, Project, merged
from tests.support.otlp import recorded_logs, recorded_requests
from tests.support.wait import wait_until
from tests.test_docs import DOCS, blocks

pytestmark = [pytest.mark.interop, pytest.mark.timeout(1200)]  # The first test builds the Collector.

EXAMPLES = REPOSITORY / "config"
SHIPPED = YAML(typ="safe").load(EXAMPLES / "collector.yaml")
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
REPLIES = [f"réponse {'é😀' * number}" for number in range(20)]


def free_addresses(count):
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]


def run_app(exporter, replies):
    """Answers each in one trace. Returns the replies by trace id and span id."""
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer, sent = provider.get_tracer("app"), {}
    with tracer.start_as_current_span("request"):
        for reply in replies:
            with tracer.start_as_current_span("chat", attributes=chat_attributes(reply)) as span:
                ids = span.get_span_context()
                sent[f"{ids.trace_id:032x}", f"{ids.span_id:016x}"] = reply
    provider.shutdown()
    return sent


def chat_attributes(reply):
    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}], ensure_ascii=False)

    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.input.messages": said("user", "What is new?"),
        "gen_ai.output.messages": said("assistant", reply),
    }


class Backend(Collector):
    """A Collector that writes what it receives to files."""

    def __init__(self, folder):
        self._folder = folder
        self.grpc, self.http = free_addresses(2)
        signals = ("traces", "logs")
        config = {
            "receivers": {
                "otlp": {"protocols": {"grpc": {"endpoint": self.grpc}, "http": {"endpoint": self.http}}}
            },
            "exporters": {
                f"file/{s}": {"path": f"{folder}/{s}.jsonl", "flush_interval": "50ms"} for s in signals
            },
            "service": {
                "pipelines": {s: {"receivers": ["otlp"], "exporters": [f"file/{s}"]} for s in signals}
            },
        }
        super().__init__(folder / "backend.json", config)

    def spans(self):
        return self._items("traces", "resourceSpans", "scopeSpans", "spans")

    def log_records(self):
        return self._items("logs", "resourceLogs", "scopeLogs", "logRecords")

    def scores(self, name):
        """By the ids of the span that each one's span is a child of."""
        events = [(s, attributes(e)) for s in self.spans() for e in s.get("events", [])]
        return {
            (span["traceId"], span["parentSpanId"]): event["gen_ai.evaluation.score.value"]
            for span, event in events
            if event["gen_ai.evaluation.name"] == name
        }

    def _items(self, signal, *keys):
        items = map(json.loads, (self._folder / f"{signal}.jsonl").read_bytes().split(b"\n")[:-1])
        for key in keys:
            items = [inner for item in items for inner in item[key]]
        return items


def attributes(owner):
    return {each["key"]: next(iter(each["value"].values())) for each in owner["attributes"]}


class Gateway(Collector):
    """The Collector of config/collector.yaml, with some settings changed."""

    def __init__(self, folder, broker, backend, **changes):
        self.grpc, self.http = free_addresses(2)
        env = {"OTLP_GRPC_LISTEN": self.grpc, "OTLP_HTTP_LISTEN": self.http}
        env |= {"KAFKA_BROKERS": broker.address, "BACKEND_ENDPOINT": backend.grpc}
        super().__init__(folder / "gateway.json", merged(SHIPPED, changes), env)

    def exporter(self):
        return HttpExporter(f"http://{self.http}/v1/traces")


@pytest.fixture
def backend(tmp_path):
    with Backend(tmp_path) as started:
        yield started


@pytest.fixture
def project(tmp_path, apache_kafka):
    with Project(tmp_path, apache_kafka) as made:
        yield made


def gateway_for(project, backend, scores_topic, encoding="otlp_proto", codec="zstd"):
    spans = {"traces": {"topic": project.topic, "encoding": encoding}, "producer": {"compression": codec}}
    scores = {"traces": {"topics": [scores_topic]}, "group_id": scores_topic}
    changes = {"exporters": {"kafka/spans": spans}, "receivers": {"kafka/scores": scores}}
    return Gateway(project.folder, project.broker, backend, **changes)


def lengths(sent):
    return {ids: len(reply) for ids, reply in sent.items()}


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("encoding", ["otlp_proto", "otlp_json"])
def test_spans_go_in_and_scores_come_back_through_kafka(project, backend, encoding, codec):
    scores_topic = project.broker.create_topic()
    project.configure(sinks={"kafka": {"topic": scores_topic, "compression": codec}})
    daemon = project.start()
    with gateway_for(project, backend, scores_topic, encoding, codec) as gateway:
        sent = run_app(gateway.exporter(), REPLIES)
        wait_until(lambda: len(backend.scores("length")) == len(sent))
    assert backend.scores("length") == lengths(sent)
    assert {value[:1] == b"{" for value in project.broker.read_all(project.topic)} == {
        encoding == "otlp_json"
    }
    assert daemon.metric("bad_records_total") == 0


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_collector_accepts_the_otlp_sink(project, backend, protocol, compression):
    endpoint = f"http://{backend.grpc if protocol == 'grpc' else backend.http}"
    sink = {"endpoint": endpoint, "protocol": protocol, "compression": compression, "log_records": True}
    project.configure(sinks={"otlp": sink})
    project.start()
    with gateway_for(project, backend, project.broker.create_topic()) as gateway:
        sent = run_app(gateway.exporter(), REPLIES)
        wait_until(lambda: len(backend.scores("length")) == len(backend.log_records()) == len(sent))
    assert backend.scores("length") == lengths(sent)
    logged = {(r["traceId"], r["spanId"]): r["eventName"] for r in backend.log_records()}
    assert logged == dict.fromkeys(sent, "gen_ai.evaluation.result")


def test_scores_sent_to_the_collector_that_feeds_kafka_are_not_scored(project, backend):
    with gateway_for(project, backend, project.broker.create_topic()) as gateway:
        project.configure(sinks={"otlp": {"endpoint": f"http://{gateway.http}"}})
        daemon = project.start()
        sent = run_app(gateway.exporter(), REPLIES)
        wait_until(lambda: daemon.metric("own_spans_total") == len(sent))
    assert daemon.metric("seen_total") == len(sent) + 1


def test_a_trace_larger_than_a_kafka_record_loses_no_span(project, backend):
    project.start()
    with gateway_for(project, backend, project.broker.create_topic()) as gateway:
        sent = run_app(gateway.exporter(), [os.urandom(40_000).hex() for _ in range(40)])
        project.wait_scored({span_id for _, span_id in sent})


@pytest.mark.parametrize("encoding", ["otlp_proto", "otlp_json"])
def test_content_in_log_records_reaches_its_spans(project, backend, encoding):
    logs = project.broker.create_topic()
    project.configure(kafka={"log_topics": [logs]}, windows={"trace_quiet": "3s"})
    project.start()
    [manual] = [text for text in blocks(DOCS["deploy"], "yaml") if "otlp_logs" in text]
    topics = {"traces": {"topic": project.topic}, "logs": {"topic": logs, "encoding": encoding}}
    changes = merged(YAML(typ="safe").load(manual), {"exporters": {"kafka/spans": topics}})
    sent = {"traces": recorded_requests("otel-openai-logs"), "logs": recorded_logs("otel-openai-logs")}
    with Gateway(project.folder, project.broker, backend, **changes) as gateway:
        for signal, payloads in sent.items():
            for payload in payloads:
                headers = {"content-type": "application/x-protobuf"}
                urlopen(Request(f"http://{gateway.http}/v1/{signal}", payload, headers)).close()
        answer = "We are open 9:00-18:00, Monday to Saturday."
        wait_until(
            lambda: (
                ("dd3d103319dbfce1", len(answer)) in {(s["span_id"], s["score"]) for s in project.scores()}
            )
        )


def test_the_examples_work_together_unchanged(tmp_path, apache_kafka, backend):
    for topic in ("otlp_spans", "otlp_scores"):
        apache_kafka.create_topic(topic)
    env = {"KAFKA_BROKERS": apache_kafka.address}
    env |= {"SPANSCORE_SERVER__LISTEN": "127.0.0.1:0", "SPANSCORE_PAGE__PORT": "0"}
    daemon = Daemon(["run", "-c", EXAMPLES / "spanscore.yaml"], tmp_path / "daemon.log", env)
    with ExitStack() as stack:
        stack.callback(daemon.kill)
        gateway = stack.enter_context(Gateway(tmp_path, apache_kafka, backend))
        daemon.wait_ready()
        sent = run_app(GrpcExporter(gateway.grpc, insecure=True), ["Heron ships in May.", "We open at nine."])
        wait_until(lambda: len(backend.spans()) == 1 + len(sent) * (1 + 4))  # The root, and four scores each.
    assert backend.scores("codenames") == dict(zip(sent, [0, 1], strict=True))
