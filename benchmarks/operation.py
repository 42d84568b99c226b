"""What an operator meets: the delay of a score, memory behind a stalled sink, and an idle daemon's CPU."""

import argparse
import time
from itertools import cycle, islice

import psutil

from benchmarks import traffic
from benchmarks.measure import cpu_seconds, peak_megabytes
from benchmarks.pace import delays, send_steadily
from benchmarks.rig import Job, new_project, run_daemon
from tests.support.kafka import ApacheKafka
from tests.support.otlp_server import OtlpServer, Reply
from tests.support.provider import Provider, judge
from tests.support.wait import wait_until

_SPANS_IN_A_RECORD = 50


def latency(kafka):
    backlog = kafka.create_topic()
    kafka.produce(backlog, traffic.requests(300_000))
    full_load = 300_000 / run_daemon(kafka, Job(backlog, 300_000, sink="http"))[0].wall_seconds
    for rate in (*[full_load / 2] * 3, 100):
        job = Job(kafka.create_topic(), int(rate * 15))
        records = list(traffic.requests(job.spans, _SPANS_IN_A_RECORD))
        with new_project(kafka, job) as project, OtlpServer() as server:
            project.configure(sinks={"file": None, "otlp": {"endpoint": server.http_url}})
            daemon = project.start()
            times = send_steadily(kafka, job.topic, records, rate / _SPANS_IN_A_RECORD)
            wait_until(lambda daemon=daemon, job=job: daemon.metric("scored_total") == job.spans, 120)
            print(f"at {rate:,.0f} spans a second, of a full load of {full_load:,.0f}: ", end="")
            print(delays(records, times, server, "policy"))


def memory(kafka):
    job, records = Job(kafka.create_topic(partitions=32), 0), list(traffic.requests(10_000))
    kafka.produce(job.topic, islice(cycle(records), 5 * 2**30 // len(records[0])))
    with new_project(kafka, job) as project, OtlpServer() as server:
        server.default = Reply(503)
        project.configure(sinks={"otlp": {"endpoint": server.http_url}})
        daemon = project.start()
        time.sleep(30)
        assert daemon.metric("sink_lag_seconds", sink="otlp") > 10
        print(f"a 5 GB backlog and a stalled sink: peak RSS {peak_megabytes(daemon.process.pid):.0f} MB")


def idle(kafka):
    with Provider() as provider:
        everything = {
            "providers": {"main": provider.settings()},
            "evaluators": {"judged": judge()},
            "tasks": {
                scope: {"scope": scope, "sample": "10%", "evaluators": ["judged"]}
                for scope in ("trace", "session")
            },
        }
        for title, settings in [("a span task", {}), ("span, trace, session and judge tasks", everything)]:
            with new_project(kafka, Job(kafka.create_topic(), 0, settings=settings)) as project:
                process = psutil.Process(project.start().process.pid)
                time.sleep(3)
                before = cpu_seconds(process)
                time.sleep(20)
                print(f"idle, with {title}: {(cpu_seconds(process) - before) / 20:.1%} of a core")


def main():
    parts = {part.__name__: part for part in (latency, memory, idle)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    with ApacheKafka() as kafka:
        for name in parser.parse_args().only:
            parts[name](kafka)


if __name__ == "__main__":
    main()
