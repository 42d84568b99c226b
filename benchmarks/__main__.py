"""`make bench`: the daemon against the baseline, on the same topic of a real Kafka, in one run."""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import traffic
from benchmarks.measure import consume, scores_in
from tests.support.kafka import ApacheKafka
from tests.support.kafka_topics import unique_name


def daemon_command(folder, kafka, topic, group, scores_topic, percent):
    config = {
        "kafka": {"brokers": kafka.address, "topics": [topic], "group": group, "start": "earliest"},
        "sinks": {"kafka": {"topic": scores_topic}},
        "server": {"listen": "127.0.0.1:0"},
        "page": {"port": 0},
        "evaluators": {"policy": {"python": str(Path(__file__).with_name("policy.py"))}},
        "tasks": {
            "bench": {"filter": "span_kind = 'AGENT'", "sample": f"{percent}%", "evaluators": ["policy"]}
        },
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    return [sys.executable, "-m", "spanscore", "run", "-c", folder / "config.yaml"]


def baseline_command(_folder, kafka, topic, group, scores_topic, percent):
    return [
        sys.executable,
        "-m",
        "benchmarks.baseline",
        kafka.address,
        topic,
        group,
        scores_topic,
        f"{percent}e-2",
    ]


def run(make_command, kafka, topic, percent):
    group, scores_topic = unique_name("bench"), kafka.create_topic(partitions=1)
    with tempfile.TemporaryDirectory() as folder:
        cost = consume(
            make_command(Path(folder), kafka, topic, group, scores_topic, percent), kafka, topic, group
        )
    return cost, scores_in(kafka.read_all(scores_topic))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--samples", type=float, nargs="+", default=[100, 10, 1])
    options = parser.parse_args()
    with ApacheKafka() as kafka:
        topic = kafka.create_topic(partitions=4)
        kafka.produce(topic, traffic.requests(options.spans))
        for percent in options.samples:
            ours, theirs = [], []
            for _ in range(options.repeats):
                cost, scores = run(daemon_command, kafka, topic, percent)
                baseline_cost, baseline_scores = run(baseline_command, kafka, topic, percent)
                if not scores or scores != baseline_scores:
                    sys.exit(
                        f"the scores differ: {len(scores)} against the baseline's {len(baseline_scores)}"
                    )
                ours.append(options.spans / cost.cpu_seconds)
                theirs.append(options.spans / baseline_cost.cpu_seconds)
            our, their = statistics.median(ours), statistics.median(theirs)
            print(
                f"{percent:g}%: {our:,.0f} against {their:,.0f} spans per CPU-second, {our / their:.2f}x",
                cost,
            )


main()
