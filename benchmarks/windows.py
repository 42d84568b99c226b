"""Traces and sessions in the real daemon: speed against a span task, memory, and time by a trace's size."""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import traffic
from benchmarks.measure import cpu_seconds
from tests.support.daemon import Project
from tests.support.kafka import ApacheKafka
from tests.support.otlp import START_NS, make_request
from tests.support.traces import make_trace, with_window_tasks
from tests.support.wait import wait_until

_SPANS_IN_A_TRACE = 5
_OPEN = 100_000


def traced_requests(spans: int) -> Iterator[bytes]:
    """The main benchmark's spans, with each five made into a trace."""
    for payload in traffic.requests(spans):
        request = ExportTraceServiceRequest.FromString(payload)
        batch = request.resource_spans[0].scope_spans[0].spans
        for at in range(0, len(batch), _SPANS_IN_A_TRACE):
            *children, root = batch[at : at + _SPANS_IN_A_TRACE]
            for child in children:
                child.trace_id, child.parent_span_id = root.trace_id, root.span_id
        yield request.SerializeToString()


@contextmanager
def new_project(kafka) -> Iterator[Project]:
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), kafka)
        try:
            yield project
        finally:
            for daemon in project.daemons:
                daemon.kill()


def slowly(condition):
    """A scrape costs the daemon CPU time."""
    wait_until(lambda: time.sleep(0.5) or condition(), 900)


def cost(project: Project, is_done) -> float:
    """CPU-seconds of the daemon and its workers, from joining the group until `is_done`."""
    daemon = project.start(ready=False)
    wait_until(lambda: daemon.logs("joined"))
    process = psutil.Process(daemon.process.pid)
    before = cpu_seconds(process)
    slowly(lambda: is_done(daemon))
    return cpu_seconds(process) - before


def spans_per_cpu_second(kafka, topic: str, spans: int, scope: str) -> float:
    def is_done(daemon):
        samples = daemon.samples()
        read, routed = (
            daemon.metric("spans_total", samples),
            daemon.metric("window_spans_total", samples, outcome="routed"),
        )
        closed = daemon.metric("seen_total", samples) * _SPANS_IN_A_TRACE
        return read == spans and closed >= routed and not daemon.metric("pending", samples)

    with new_project(kafka) as project:
        project.configure(
            kafka={"topics": [topic]},
            sinks={"file": None, "kafka": {"topic": kafka.create_topic(partitions=1)}},
            evaluators={"length": {"python": str(Path(__file__).with_name("policy.py"))}},
            tasks={"all": {"scope": scope, "filter": "span_kind = 'AGENT'", "sample": "10%"}},
        )
        return spans / cost(project, is_done)


def speed(kafka, options):
    topic = kafka.create_topic()
    kafka.produce(topic, traced_requests(options.spans))
    time.sleep(10)  # So that the last traces are quiet.
    rates = {"span": [], "trace": []}
    for _ in range(options.repeats):
        for scope, measured in rates.items():
            measured.append(spans_per_cpu_second(kafka, topic, options.spans, scope))
    span, trace = map(statistics.median, rates.values())
    print(f"at 10%: trace task {trace:,.0f}, span task {span:,.0f} spans per CPU-second, {trace / span:.2f}x")


def memory(kafka, _options):
    text = random.Random(1).randbytes(1000).hex()

    def requests():
        for at in range(0, _OPEN, 50):
            turns = [make_trace(text, text, children=0, session=f"session-{at + n}")[0] for n in range(50)]
            rootless = [span for _ in range(50) for span in make_trace(children=3)[:-1]]
            for span in rootless:
                span.name = text * 2
            yield make_request(turns)
            yield make_request(rootless)

    with new_project(kafka) as project:
        daemon = with_window_tasks(project, "trace", "session", trace_quiet="2s").start()
        kafka.produce(project.topic, requests())
        slowly(
            lambda: (
                daemon.metric("scored_total") == _OPEN == daemon.metric("windows_open", scope="session")
                and daemon.metric("windows_open", scope="trace") == _OPEN
                and not daemon.metric("window_items_waiting")
            )
        )
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) / 1024
        content = daemon.metric("window_content_bytes") / 2**20
        print(f"{_OPEN:,} traces and sessions open, {content:,.0f} MB of content: peak RSS {peak:,.0f} MB")


def size(kafka, _options):
    for spans in (1000, 10_000):
        with new_project(kafka) as project:
            with_window_tasks(project, "trace", trace_quiet="1s")
            count = 50_000 // spans
            for _ in range(count):
                project.send(make_trace(children=spans - 1, start_ns=START_NS), per_record=500)
            seconds = cost(project, lambda daemon, count=count: daemon.metric("scored_total") == count)
            print(f"traces of {spans:,} spans: {seconds / 50_000 * 1e6:.0f} µs of CPU for each span")


def main():
    parts = {part.__name__: part for part in (speed, memory, size)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--spans", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with ApacheKafka() as kafka:
        for name in options.only:
            parts[name](kafka, options)


if __name__ == "__main__":
    main()
