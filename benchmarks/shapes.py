"""The daemon on traffic and settings other than the headline's, against the baseline where that can run."""

import argparse
import statistics
from dataclasses import replace

from benchmarks import traffic
from benchmarks.rig import Job, race, run_daemon
from tests.support.kafka import ApacheKafka
from tests.support.otlp import LIBRARIES

_ROOMY = {"max.message.bytes": str(2**22)}


def job_of(kafka, spans, records, compression=None, **settings) -> Job:
    topic = kafka.create_topic(config=_ROOMY)
    kafka.produce(topic, records, compression=compression)
    return Job(topic, spans, **settings)


def sizes(kafka, show):
    for title, spans, per_record, size in [
        ("one span a record", 60_000, 1, 4096),
        ("1 MB records", 100_000, 240, 4096),
        ("200-byte spans", 200_000, 500, 200),
        ("200 KB spans", 5_000, 4, 200_000),
    ]:
        job = job_of(kafka, spans, traffic.requests(spans, per_record, size))
        show(title, job)
        show(f"{title}, 10%", replace(job, percent=10))


def encodings(kafka, show):
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        job = job_of(kafka, 100_000, traffic.requests(100_000), codec)
        show(codec, job)
    job = job_of(kafka, 50_000, traffic.json_requests(50_000))
    show("OTLP/JSON", job, against_baseline=False)
    show("OTLP/JSON, 10%", replace(job, percent=10), against_baseline=False)


def recorded(kafka, show):
    spans, records = traffic.recorded(["openinference-openai", "openinference-langchain"], 100_000)
    show("recorded OpenInference, raw output.value", job_of(kafka, spans, records, kind="LLM"))
    spans, records = traffic.recorded(LIBRARIES, 150_000, as_sent=False)
    job = job_of(kafka, spans, records, kind="LLM", variable="output")
    show("all the libraries in protobuf, output", job)
    show("the same, 10%", replace(job, percent=10))
    show("the same, messages", replace(job, variable="messages[-1].content"), against_baseline=False)
    job = job_of(kafka, *traffic.recorded(LIBRARIES, 150_000), kind="LLM", variable="output")
    for percent in (100, 10, 1):
        show(f"all the libraries as sent, {percent}%", replace(job, percent=percent), against_baseline=False)


def sinks(kafka, show):
    job = job_of(kafka, 150_000, traffic.requests(150_000))
    results = [
        show(f"sink {s}", replace(job, sink=s), against_baseline=False)
        for s in ("kafka", "file", "http", "gzip", "grpc")
    ]
    assert all(result.scores == results[0].scores for result in results)


def tasks(kafka, show):
    job = job_of(kafka, 200_000, traffic.requests(200_000, services=100))
    for percent in (100, 10):
        one = show(f"1 task, {percent}%", replace(job, percent=percent), against_baseline=False)
        many = show(
            f"100 tasks, {percent}%", replace(job, percent=percent, services=100), against_baseline=False
        )
        assert one.scores == many.scores
        print(f"100 tasks take {one.rate / many.rate:.2f}x the CPU of one")


def growth(kafka, _show):
    """The two sizes take turns, so that the machine's drift falls on both."""
    jobs = [job_of(kafka, spans, traffic.requests(spans)) for spans in (60_000, 600_000)]
    small, large = zip(*([run_daemon(kafka, job)[0] for job in jobs] for _ in range(5)), strict=True)
    for title, seconds in [
        ("once it has joined", lambda cost: cost.cpu_seconds),
        ("with start-up", lambda cost: cost.cpu_seconds + cost.start_up_seconds),
    ]:
        few, many = (statistics.median(map(seconds, costs)) for costs in (small, large))
        print(f"ten times the input, {title}: {many:.2f} s of CPU against {few:.2f} s, {many / few:.1f}x")


def main():
    parts = {part.__name__: part for part in (sizes, encodings, recorded, sinks, tasks, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    for name in options.only:
        with ApacheKafka() as kafka:  # A new one for each part, to give the disk back.

            def show(title, job, kafka=kafka, **how):
                result = race(kafka, job, options.repeats, **how)
                print(f"{title}: {result}", flush=True)
                return result

            parts[name](kafka, show)


if __name__ == "__main__":
    main()
