"""`python -m benchmarks.reports [NAME...]`: what `report`, `export`, `calibrate` and `distill` cost.

Each runs on a small input and on one ten times as large, and is measured from start to exit.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from spanscore.sinks.lines import encode_lines
from spanscore.sinks.otlp.spans import encode_evaluation_spans
from spanscore.tasks.scores import Scores
from spanscore_sandbox.results import Result
from tests.judges.teaching import cases
from tests.support.daemon import COMMAND, answer, spanscore
from tests.support.kafka import ApacheKafka
from tests.support.otlp import make_request
from tests.support.provider import judge
from tests.support.scores import origin, target

_WEEK_NS = 7 * 86_400 * 10**9
_IN_A_RECORD = 100
_MEASURE = """
import resource, subprocess, sys, time
began = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
wall, used = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{wall:.1f} s, {used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss / 1024:.0f} MB")
"""
"""Runs in a small process of its own, since a child's peak memory starts at its parent's."""


def measure(title, folder, *arguments):
    command = [sys.executable, "-c", _MEASURE, *COMMAND, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(f"{title}: {done.stdout}", end="", flush=True)


def configure(folder, **config):
    (folder / "spanscore.yaml").write_text(
        json.dumps({"evaluators": {"policy": {"builtin": "no_pii"}}} | config)
    )


def batches_of_scores(count):
    """A week of two models, in sessions of five turns, at two sample rates, and with 1% written twice."""
    rng, start = random.Random(4), time.time_ns() - _WEEK_NS
    for first in range(0, count, _IN_A_RECORD):
        targets, outcomes = [], []
        for number in range(first, first + _IN_A_RECORD):
            session, passed = number // 5, rng.random() < 0.9
            targets.append(
                target(
                    end_ns=start + _WEEK_NS * number // count,
                    session_id=f"chat-{session}",
                    sample_rate=0.1 if session % 7 else 1.0,
                    group={"model": f"v{1 + session % 2}"},
                )
            )
            score, label = round(0.5 + passed * 0.4 - rng.random() / 10, 4), "pass" if passed else "fail"
            outcomes.append((Result(score, label, "Every claim is in the sources.", metadata={"claims": 3}),))
        yield Scores(origin(), targets + targets[:1], outcomes + outcomes[:1])


def report(folder, times):
    configure(folder)
    with (folder / "scores.jsonl").open("wb") as file:
        file.writelines(map(encode_lines, batches_of_scores(count := 100_000 * times)))
    for options in (["--format", "table"], ["--format", "html"], ["--since", "30d"]):
        arguments = "report", "scores.jsonl", "--baseline", "v1", *options
        measure(f"report {' '.join(options)}, {count:,} scores in a file", folder, *arguments)


def report_kafka(folder, times):
    with ApacheKafka() as kafka:
        topic, count = kafka.create_topic(), 100_000 * times
        kafka.produce(topic, map(encode_evaluation_spans, batches_of_scores(count)))
        configure(folder, kafka={"brokers": kafka.address}, sinks={"kafka": {"topic": topic}})
        measure(f"report, {count:,} scores in Kafka", folder, "report", "--baseline", "v1")


def export(folder, times):
    count = 10_000 * times
    with (folder / "spans.pb").open("wb") as file:
        for seed in range(count // _IN_A_RECORD):
            request = make_request([answer(f"{text} " * 13) for text, _ in cases(_IN_A_RECORD, seed)])
            file.write(len(request).to_bytes(4) + request)
    configure(folder, tasks={"answers": {"sample": "100%", "evaluators": ["policy"]}})
    assert spanscore("eval", "spans.pb", "--output", "scores.jsonl", cwd=folder).returncode == 0
    options = (
        "--score",
        "policy",
        "--random",
        str(count // 100),
        "--spans",
        "spans.pb",
        "--output",
        "cases.csv",
    )
    measure(
        f"export, {count // 100:,} of {count:,} spans in a file", folder, "export", "scores.jsonl", *options
    )


def labelled_rows(folder, count):
    rows = (json.dumps({"output": f"{text} " * 13, "human": verdict}) for text, verdict in cases(count))
    (folder / "rows.jsonl").write_text("\n".join(rows))
    return "rows.jsonl", "--label", "human"


def calibrate(folder, times):
    configure(folder)
    rows = labelled_rows(folder, count := 1000 * times)
    measure(f"calibrate, {count:,} rows", folder, "calibrate", *rows, "--evaluator", "no_refusal")


def distill(folder, times):
    configure(folder, providers={"main": {"api": "openai"}}, evaluators={"j": judge()})
    rows = labelled_rows(folder, count := 1000 * times)
    measure(f"distill, {count:,} rows", folder, "distill", *rows, "--evaluator", "j", "--output", "j.student")


def main():
    benchmarks = {each.__name__: each for each in (report, report_kafka, export, calibrate, distill)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"Of {', '.join(benchmarks)}. All by default."
    )
    for name in parser.parse_args().names or benchmarks:
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                benchmarks[name](Path(folder), times)


if __name__ == "__main__":
    main()
