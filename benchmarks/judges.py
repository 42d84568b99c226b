"""A provider that takes 1 s a call, at a concurrency of 1,000, beside a code evaluator. Then a student."""

import gc
import json
import resource
import tempfile
from pathlib import Path

import psutil

from benchmarks import traffic
from benchmarks.measure import cpu_seconds
from benchmarks.pace import delays, send_steadily
from benchmarks.rig import Job, new_project
from tests.judges.teaching import cases, student_file
from tests.support.daemon import spanscore
from tests.support.kafka import ApacheKafka
from tests.support.otlp_server import OtlpServer
from tests.support.provider import GOOD, Answer, Provider, judge
from tests.support.wait import wait_until

_SPANS_A_SECOND, _SECONDS, _SPANS_IN_A_RECORD = 1100, 20, 10


def main():
    provider_bound()
    student()


def provider_bound():
    gc.disable()  # The stand-in keeps every call, and collecting would add its pauses to the second.
    with ApacheKafka() as kafka, Provider() as provider, OtlpServer() as server:
        provider.default = Answer(GOOD.verdict, seconds=1)
        settings = {
            "sinks": {"file": None, "otlp": {"endpoint": server.http_url}},
            "providers": {"main": provider.settings(concurrency=1000)},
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


def student(rows=50_000):
    """Through `eval`, start-up included, on replies of about 700 characters that are all clear."""
    with tempfile.TemporaryDirectory() as name, Provider() as provider:
        folder = Path(name)
        config = {
            "providers": {"main": provider.settings()},
            "evaluators": {"j": judge(student="s", audit="0%")},
        }
        (folder / "spanscore.yaml").write_text(json.dumps(config))
        (folder / "s").write_bytes(student_file())
        lines = (json.dumps({"output": f"{text} " * 13}) for text, _ in cases(rows, seed=1, clear=1))
        (folder / "rows.jsonl").write_text("\n".join(lines))
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = spanscore("eval", "rows.jsonl", "--evaluator", "j", "--max-calls", str(rows), cwd=folder)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        assert done.returncode == 0, done.stderr
        print(f"{(rows - len(provider.calls)) / seconds:,.0f} of a student's answers a CPU-second")


if __name__ == "__main__":
    main()
