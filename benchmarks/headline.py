"""The daemon against the baseline on 4 KB spans: the same topic of a real Kafka, in one run."""

import argparse
import statistics
from pathlib import Path

from benchmarks import traffic
from benchmarks.chart import bar_chart
from benchmarks.rig import Job, race
from tests.support.kafka import ApacheKafka


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--samples", type=float, nargs="+", default=[100, 10, 1], metavar="PERCENT")
    parser.add_argument("--chart", type=Path, help="Draws the result as SVG.")
    options = parser.parse_args()
    rates = {}
    with ApacheKafka() as kafka:
        topic = kafka.create_topic()
        kafka.produce(topic, traffic.requests(options.spans))
        for percent in options.samples:
            result = race(kafka, Job(topic, options.spans, percent), options.repeats)
            rates[f"{percent:g}% sampled"] = result.rate, statistics.median(result.theirs)
            print(f"{percent:g}%: {result}", flush=True)
    if options.chart:
        options.chart.write_text(bar_chart(rates))


if __name__ == "__main__":
    main()
