"""`semantic_similarity` in the jail against sentence-transformers' defaults: speed, and agreement.

python -m benchmarks.local_models ROWS.jsonl PYTHON

Each row has an `input` and an `output`, which are compared whole and cut to a few words. PYTHON is an
interpreter that has sentence-transformers.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import psutil
import uvloop

from benchmarks.measure import cpu_seconds
from spanscore.config.load import Config, load_config
from spanscore.evaluators.loading import load_plan
from spanscore.evaluators.sandbox import Sandbox

ROWS, SKIPPED = 150, 500
GOAL, TOLERANCE = 4, 0.02

THEIRS = """
import json, sys, time
from sentence_transformers import SentenceTransformer
pairs, model = json.load(sys.stdin), SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
model.encode(["warm", "up"])
started = time.process_time()
vectors = model.encode([text for pair in pairs for text in pair])
seconds = time.process_time() - started
print(json.dumps([(vectors[::2] * vectors[1::2]).sum(axis=1).tolist(), seconds]))
"""


def installed() -> Config:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "spanscore.yaml")).write_text(
            "evaluators: {near: {builtin: semantic_similarity}}"
        )
        subprocess.run([sys.executable, "-m", "spanscore", "install", "-c", path], check=True)
        return load_config(path)


async def ours(config: Config, pairs: list[list[str]]) -> tuple[list[float], float]:
    async with Sandbox(config.settings.sandbox.model_copy(update={"workers": 1})) as sandbox:
        evaluator = (await load_plan(config, sandbox)).evaluators["near"]
        before = cpu_seconds(psutil.Process())
        evaluated = await evaluator.evaluate([{"output": a, "expected": b} for a, b in pairs])
        return [result.score for (result,) in evaluated.outcomes], cpu_seconds(psutil.Process()) - before


def main(file: str, python: str) -> int:
    with open(file) as lines:
        rows = list(map(json.loads, islice(lines, SKIPPED, SKIPPED + ROWS)))
    config, met = installed(), True
    print(f"{'texts':10} {'spanscore':>10} {'theirs':>8} {'ratio':>7}   difference in score: mean, largest")
    for name, words in (("whole", None), ("12 words", 12)):
        pairs = [[" ".join(row[key].split()[:words]) for key in ("input", "output")] for row in rows]
        done = subprocess.run(
            [python, "-c", THEIRS], input=json.dumps(pairs).encode(), capture_output=True, check=True
        )
        (right, their_seconds), (scores, seconds) = json.loads(done.stdout), uvloop.run(ours(config, pairs))
        gaps = [abs(a - b) for a, b in zip(scores, right, strict=True)]
        rates = f"{2 * ROWS / seconds:10.0f} {2 * ROWS / their_seconds:8.0f} {their_seconds / seconds:6.1f}x"
        print(f"{name:10} {rates}   {statistics.mean(gaps):.4f}, {max(gaps):.4f}")
        met &= their_seconds / seconds >= GOAL and max(gaps) <= TOLERANCE
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
