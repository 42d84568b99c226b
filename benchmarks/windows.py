"""Traces and sessions in the real daemon: speed against a span task, memory, and time by a trace's size."""

import argparse
import random
import statistics
import time

from benchmarks import traffic
from benchmarks.measure import peak_megabytes
from benchmarks.rig import drain, new_project
from tests.support.kafka import ApacheKafka
from tests.support.otlp import FRAMEWORKS, make_request, recorded_logs, recorded_requests, views_of
from tests.support.traces import make_trace, with_window_tasks
from tests.support.wait import wait_until

_OPEN = 100_000


def task(scope="span", sample="10%", variable="output", **more):
    evaluators = [{"use": "policy", "variables": {"output": variable}}]
    of_calls = {"filter": "span_kind = 'LLM'"} if scope == "span" else {}
    return {"scope": scope, "sample": sample, "evaluators": evaluators} | of_calls | more


def compare(kafka, topics, spans, repeats, **variants):
    """The variants take turns, and each is set against the one before it."""
    runs = [[drain(kafka, topics, tasks=tasks) for tasks in variants.values()] for _ in range(repeats)]
    previous = None
    for title, results in zip(variants, zip(*runs, strict=True), strict=True):
        rate = spans / statistics.median(seconds for seconds, _ in results)
        ratio = f", {rate / previous:.2f}x" if previous else ""
        print(f"{title}: {rate:,.0f} spans per CPU-second, {results[0][1]:,} scores{ratio}", flush=True)
        previous = rate


def agents(kafka, spans):
    spans, records = traffic.recorded(FRAMEWORKS, spans, as_sent=False)
    kafka.produce(topic := kafka.create_topic(), records)
    return [topic], spans


def speed(kafka, options):
    recorded = agents(kafka, options.spans)
    for sample in options.samples:
        print(f"recorded agents at {sample}")
        span, trace, session = (task(scope, sample) for scope in ("span", "trace", "session"))
        both = {"trace": trace, "session": session}
        compare(kafka, *recorded, options.repeats, span={"span": span}, trace={"trace": trace}, session=both)


def features(kafka, options):
    """Each on a tenth of the spans too, to show how its cost grows."""
    for size in (options.spans // 10, options.spans):
        print(f"{size:,} spans")
        recorded, plain = agents(kafka, size), {"calls": task()}
        minimum = task(at_least={"per": "model", "count": 10})
        compare(kafka, *recorded, options.repeats, plain=plain, at_least={"calls": minimum})
        from_root = task(variable={"path": "input", "from": "span_kind = 'AGENT'"})
        compare(kafka, *recorded, options.repeats, **{"from": {"calls": from_root}})
        compare(kafka, with_logs(kafka, size), size, options.repeats, **{"joined logs": plain})


def with_logs(kafka, size):
    spans, logs = recorded_requests("otel-openai-logs"), recorded_logs("otel-openai-logs")
    rounds = size // sum(len(views_of(payload)) for payload in spans)
    topics = [kafka.create_topic(), kafka.create_topic()]
    for topic, payloads in zip(topics, (spans, logs), strict=True):
        kafka.produce(topic, traffic.repeated(payloads, rounds, ids_from=spans))
    return topics


def slowly(condition):
    """A scrape costs the daemon CPU time."""
    wait_until(lambda: time.sleep(0.5) or condition(), 900)


def memory(kafka, _options):
    text = random.Random(1).randbytes(1000).hex()

    def requests():
        for at in range(0, _OPEN, 50):
            turns = [make_trace(text, text, children=1, session=f"session-{at + n}") for n in range(50)]
            rootless = [span for _ in range(50) for span in make_trace(children=3)[:-1]]
            for span in rootless:
                span.name = text * 2
            yield make_request([span for turn in turns for span in turn])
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
        peak = peak_megabytes(daemon.process.pid)
        content = daemon.metric("window_content_bytes") / 2**20
        print(f"{_OPEN:,} traces and sessions open, {content:,.0f} MB of content: peak RSS {peak:,.0f} MB")


def size(kafka, options):
    costs = []
    for spans in (1000, 10_000):
        topic, traces = (
            kafka.create_topic(),
            [make_trace(children=spans - 1) for _ in range(options.spans // spans)],
        )
        kafka.produce(topic, [make_request(t[at : at + 500]) for t in traces for at in range(0, spans, 500)])
        runs = [drain(kafka, [topic], tasks={"trace": task("trace", "100%")}) for _ in range(options.repeats)]
        assert {scores for _, scores in runs} == {len(traces)}
        costs.append(statistics.median(seconds for seconds, _ in runs) / len(traces))
        print(f"a trace of {spans:,} spans: {costs[-1] * 1000:.0f} ms of CPU, {costs[-1] / costs[0]:.1f}x")


def main():
    parts = {part.__name__: part for part in (speed, features, memory, size)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    parser.add_argument("--spans", type=int, default=200_000)
    parser.add_argument("--samples", nargs="+", default=["10%", "100%"])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with ApacheKafka() as kafka:
        for name in options.only:
            parts[name](kafka, options)


if __name__ == "__main__":
    main()
