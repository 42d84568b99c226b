"""The other commands, each as a whole process with its start-up."""

import statistics
import time

from benchmarks import traffic
from benchmarks.rig import Job, new_project
from tests.support.daemon import spanscore
from tests.support.kafka import ApacheKafka

_SPANS = 200_000


def seconds(*arguments) -> float:
    began = time.monotonic()
    result = spanscore(*arguments, timeout=600)
    assert result.returncode == 0, result.stderr
    return time.monotonic() - began


def main():
    with ApacheKafka() as kafka, new_project(kafka, job := Job(kafka.create_topic(), _SPANS)) as project:
        config = ("-c", project.path)
        for command in (["--help"], ["check", *config]):
            print(f"{command[0]}: {statistics.median(seconds(*command) for _ in range(7)):.2f} s")
        records = list(traffic.requests(_SPANS))
        kafka.produce(job.topic, records)
        (saved := project.folder / "spans.pb").write_bytes(b"".join(len(r).to_bytes(4) + r for r in records))
        for command in (["eval", saved], ["preview", saved], ["backfill", "--since", "1h"]):
            wall = seconds(*command, *config)
            print(f"{command[0]} of {_SPANS:,} spans: {wall:.1f} s, {_SPANS / wall:,.0f} spans a second")
        assert len(project.scores()) == _SPANS


if __name__ == "__main__":
    main()
