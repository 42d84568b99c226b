"""Runs three replicas on three Kafka brokers under seeded faults, or soaks them in steady traffic."""

import argparse
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.chaos import faults
from tests.chaos.runs import disturbed, undisturbed
from tests.chaos.soak import LEAST_MINUTES, soak
from tests.chaos.traffic import write_backlog
from tests.support.kafka import KafkaCluster
from tests.upgrade.released import released_command

_LEAST_SPANS = 50_000
_UPGRADE_EVERY = 20


def seeds(text):
    first, _, last = text.partition("-")
    if not (chosen := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return chosen


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument(
        "--seeds",
        type=seeds,
        default="1",
        help=f"one, or a range such as 1-20 (default: 1). Each {_UPGRADE_EVERY}th upgrades from 0.1.0",
    )
    parser.add_argument("--spans", type=int, default=1_000_000, help="for each seed (default: a million)")
    parser.add_argument("--soak", type=float, metavar="MINUTES", help="soak instead")
    parser.add_argument("--rate", type=int, default=4000, help="a soak's spans a second (default: 4000)")
    arguments = parser.parse_args()
    if arguments.spans < _LEAST_SPANS:
        parser.error(f"--spans must be at least {_LEAST_SPANS}, to give every task work")
    if arguments.soak is not None and arguments.soak < LEAST_MINUTES:
        parser.error(f"--soak must be at least {LEAST_MINUTES}, to get past the warm-up")
    return arguments


def run_seeds(folder, broker, chosen, spans):
    backlog = write_backlog(broker, spans)

    @cache
    def expected(suits_release):
        name = "undisturbed-upgrade" if suits_release else "undisturbed"
        return undisturbed(folder / name, broker, backlog, suits_release=suits_release)

    for seed in chosen:
        upgrade = {} if seed % _UPGRADE_EVERY else {"chosen": faults.UPGRADE, "released": released_command()}
        problems = disturbed(
            folder / f"seed-{seed}", broker, backlog, expected(bool(upgrade)), seed, **upgrade
        )
        yield from (f"seed {seed}: {problem}" for problem in problems)
        if not problems:
            shutil.rmtree(folder / f"seed-{seed}")


def main():
    arguments = parse_arguments()
    sys.stdout.reconfigure(line_buffering=True)
    folder, failed = Path(tempfile.mkdtemp(prefix="spanscore-chaos-")), False
    print(f"Configs, logs and scores are in {folder}, which is kept if anything fails.")
    with KafkaCluster(**{"log.segment.delete.delay.ms": 0}) as broker:
        if arguments.soak:
            problems = soak(folder / "soak", broker, arguments.soak, arguments.rate)
        else:
            problems = run_seeds(folder, broker, arguments.seeds, arguments.spans)
        for problem in problems:
            failed = True
            print(problem)
    if not failed:
        shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
