"""One replica, a provider that takes 1 s a call, and a concurrency of 500, beside a code evaluator."""

import psutil

from benchmarks import traffic
from benchmarks.measure import cpu_seconds
from benchmarks.pace import delays, send_steadily
from benchmarks.rig import Job, new_project
from tests.support.kafka import ApacheKafka
from tests.support.otlp_server import OtlpServer
from tests.support.provider import GOOD, Answer, Provider, judge
from tests.support.wait import wait_until

_SPANS_A_SECOND, _SECONDS, _SPANS_IN_A_RECORD = 600, 25, 10


def main():
    with ApacheKafka() as kafka, Provider() as provider, OtlpServer() as server:
        provider.default = Answer(GOOD.verdict, seconds=1)
        settings = {
            "sinks": {"file": None, "otlp": {"endpoint": server.http_url}},
            "providers": {"main": provider.settings(concurrency=500)},
            "evaluators": {"judged": judge(budget={"calls_per_day": 10**7, "tokens_per_day": 10**10})},
            "tasks": {"judged": {"sample": "100%", "evaluators": ["judged"]}},
        }
        job = Job(kafka.create_topic(), _SPANS_A_SECOND * _SECONDS, settings=settings)
        records = list(traffic.requests(job.spans, _SPANS_IN_A_RECORD))
        with new_project(kafka, job) as project:
            daemon = project.start()
            before = cpu_seconds(process := psutil.Process(daemon.process.pid))
            times = send_steadily(kafka, job.topic, records, _SPANS_A_SECOND / _SPANS_IN_A_RECORD)
            wait_until(lambda: len(provider.calls) >= job.spans, 300)
            wait_until(lambda: daemon.metric("scored_total", task="judged") == job.spans)
            milliseconds = (cpu_seconds(process) - before) / job.spans * 1000
        steady = sum(5 <= call.at - times[0] < _SECONDS for call in provider.calls) / (_SECONDS - 5)
        print(f"{steady:.0f} judgements a second, at {milliseconds:.2f} ms of CPU each")
        print(f"the code evaluator meanwhile: {delays(records, times, server, 'policy')}")


if __name__ == "__main__":
    main()
