"""The other commands, each as a whole process with its start-up and its sandbox."""

import statistics
from pathlib import Path

from benchmarks import traffic
from benchmarks.offline import adopt_workers, run_spanscore, write_dataset
from benchmarks.rig import Job, new_project
from tests.support.kafka import ApacheKafka

_SIZES = (20_000, 200_000)


def seconds(folder: Path, *arguments, repeats: int = 3) -> float:
    return statistics.median(run_spanscore(folder, *arguments)[0] for _ in range(repeats))


def measure(kafka, count: int) -> None:
    with new_project(kafka, job := Job(kafka.create_topic(), count)) as project:
        folder, config = project.folder, ("-c", project.path)
        records = list(traffic.requests(count))
        kafka.produce(job.topic, records)
        (spans := folder / "spans.pb").write_bytes(b"".join(len(r).to_bytes(4) + r for r in records))
        rows = write_dataset(folder / "rows.jsonl", count)
        if count == _SIZES[0]:
            print(f"--help: {seconds(folder, '--help', repeats=7):.2f} CPU-seconds")
            print(f"check: {seconds(folder, 'check', *config, repeats=7):.2f} CPU-seconds")
        for command, *arguments, unit in (
            ("eval", rows, "rows"),
            ("eval", spans, "spans"),
            ("preview", spans, "spans"),
            ("backfill", "--since", "1h", "spans"),
        ):
            cost = seconds(folder, command, *arguments, *config)
            print(f"{command} of {count:,} {unit}: {cost:.2f} CPU-seconds")
        assert len({score["id"] for score in project.scores()}) == count


def main():
    adopt_workers()
    with ApacheKafka() as kafka:
        for count in _SIZES:
            measure(kafka, count)


if __name__ == "__main__":
    main()
