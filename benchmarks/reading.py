"""Reading at 10% sampling against the baseline: by partitions, by the size of a record, and by codec."""

import argparse

from benchmarks import traffic
from benchmarks.rig import Job, race
from tests.support.kafka import ApacheKafka

_ROOMY = {"max.message.bytes": str(2**22)}
_SPANS_IN = {"4 KB": 1, "40 KB": 10, "400 KB": 100, "1 MB": 240}


def job_of(kafka, spans, partitions, per_record, codec=None) -> Job:
    topic = kafka.create_topic(partitions=partitions, config=_ROOMY)
    kafka.produce(topic, traffic.requests(spans, per_record), compression=codec)
    return Job(topic, spans, percent=10)


def rows(options):
    """Each has a title, partitions, spans to a record, and a codec."""
    if "partitions" in options.only:
        for partitions in options.partitions:
            for size, per_record in _SPANS_IN.items():
                yield f"{partitions} partitions, {size} records", partitions, per_record, None
    if "codecs" in options.only:
        for codec in ("gzip", "snappy", "lz4", "zstd"):
            yield codec, 4, 50, codec


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", choices=["partitions", "codecs"], nargs="+", default=["partitions", "codecs"]
    )
    parser.add_argument("--partitions", type=int, nargs="+", default=[1, 64, 500])
    parser.add_argument("--spans", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with ApacheKafka(**{"log.segment.delete.delay.ms": 0}) as kafka:
        for title, *shape in rows(options):
            job = job_of(kafka, options.spans, *shape)
            print(f"{title}: {race(kafka, job, options.repeats)}", flush=True)
            kafka.delete_topic(job.topic)


if __name__ == "__main__":
    main()
