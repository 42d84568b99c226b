"""`python -m benchmarks.offline`: `eval` against arize-phoenix-evals, and its memory on a million rows.

spanscore is charged for all of its processes from start to exit, reading and writing files included.
Phoenix is charged for its `evaluate_dataframe` call alone. Linux only.
"""

import argparse
import csv
import ctypes
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import psutil
from uv import find_uv_bin

from benchmarks import policy

_PR_SET_CHILD_SUBREAPER = 36
_PHOENIX = "arize-phoenix-evals==3.9.4"
_PHOENIX_RUN = """
import json, runpy, sys, time
import pandas
from phoenix.evals import create_evaluator, evaluate_dataframe

frame = pandas.read_json(sys.argv[1], lines=True, nrows=int(sys.argv[3]))
evaluator = create_evaluator(name="policy", kind="code")(runpy.run_path(sys.argv[2])["evaluate"])
began = time.process_time()
result = evaluate_dataframe(dataframe=frame, evaluators=[evaluator], hide_tqdm_bar=True)
print(json.dumps([time.process_time() - began, [score["score"] for score in result["policy_score"]]]))
"""


def rows(count):
    rng = random.Random(1)
    words = ["order", "shipped", "refund", "account", "tracking", "billing", "monday", "please"]
    ends = [policy.DISCLAIMER] * 8 + [policy.CODENAMES[0], ""]
    texts = [" ".join([*rng.choices(words, k=30), rng.choice(ends)]) for _ in range(1000)]
    for number in range(count):
        yield {"id": number, "input": "Where is my order?", "output": f"{number} {rng.choice(texts)}"}


def write_dataset(path, count):
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["id", "input", "output"])
            writer.writeheader()
            writer.writerows(rows(count))
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows(count))
    return path


def adopt_workers():
    """A command's workers outlive it by a moment. This makes them our children, so that they are counted."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def run_spanscore(folder, *arguments):
    """The CPU seconds of all its processes, and the peak memory of the largest in MB."""
    command = [sys.executable, "-m", "spanscore", *arguments]
    others = set(psutil.Process().children())
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    seconds = peak = 0
    while children := set(psutil.Process().children()) - others:
        pid, status, usage = os.wait4(children.pop().pid, 0)
        seconds, peak = seconds + usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss)
        if pid == process.pid:
            process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"spanscore {arguments[0]} exited with {process.returncode}")
    return seconds, peak / 1024


def run_eval(dataset, output):
    return run_spanscore(dataset.parent, "eval", dataset, "--evaluator", policy.__file__, "-o", output)


def scores_in(output):
    with output.open() as lines:
        yield from (json.loads(line)["score"] for line in lines)


def install_phoenix(folder):
    python = folder / "phoenix" / "bin" / "python"
    subprocess.run([find_uv_bin(), "venv", "-q", "--python", sys.executable, folder / "phoenix"], check=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", python, _PHOENIX], check=True)
    return python


def compare(folder, count, phoenix_count, rounds):
    python, dataset = install_phoenix(folder), write_dataset(folder / "rows.jsonl", count)
    output, ours, theirs = folder / "scores.jsonl", [], []
    for _ in range(rounds):
        command = [python, "-c", _PHOENIX_RUN, dataset, policy.__file__, str(phoenix_count)]
        seconds, expected = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        theirs.append(len(expected) / seconds)
        ours.append(count / run_eval(dataset, output)[0])
        if list(islice(scores_in(output), len(expected))) != expected:
            raise SystemExit("the two gave different scores")
    for name, rates in (("spanscore eval", ours), (_PHOENIX, theirs)):
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{name:28} {statistics.median(rates):8,.0f} rows per CPU-second ({spread})")
    print(f"{'ratio':28} {statistics.median(ours) / statistics.median(theirs):8.1f}x")


def measure_memory(folder, most):
    output = folder / "scores.jsonl"
    for name in ("rows.jsonl", "rows.csv"):
        for count in (most // 10, most):
            seconds, peak = run_eval(write_dataset(folder / name, count), output)
            if sum(score is not None for score in scores_in(output)) != count:
                raise SystemExit("some rows were not scored")
            print(
                f"{name:10} {count:>9,} rows: peak {peak:4.0f} MB, {count / seconds:,.0f} rows per CPU-second"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--phoenix-rows", type=int, default=20_000, help="It takes the first so many.")
    parser.add_argument("--memory-rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    adopt_workers()
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), options.rows, options.phoenix_rows, options.rounds)
        if options.memory_rows:
            measure_memory(Path(folder), options.memory_rows)


if __name__ == "__main__":
    main()
