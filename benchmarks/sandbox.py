"""The sandbox against pydantic-monty: the same scorers and batches, and the CPU of all their processes.

pip install ".[bench]" && python -m benchmarks.sandbox
"""

import random
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import psutil
import uvloop
from pydantic_monty import Monty

from benchmarks.measure import cpu_seconds
from spanscore.config.sandbox import SandboxSettings
from spanscore.evaluators.sandbox import Sandbox
from spanscore.evaluators.source import PythonSource

ROUNDS = 3
SECONDS_PER_ROUND = 1.0
LONE_CALLS = 2000
WORDS = ["the", "order", "ships", "on", "Monday", "and", "your", "refund", "is", "sent", "to", "a", "card"]

EMPTY = "def evaluate(output):\n    return {'score': 1.0}\n"
LONGEST_COMMON_SUBSEQUENCE = """
def evaluate(output):
    words = output.split()
    first, second = words[: len(words) // 2], words[len(words) // 2 :]
    above = [0] * (len(second) + 1)
    for word in first:
        row = [0]
        for column, other in enumerate(second):
            row.append(above[column] + 1 if word == other else max(above[column + 1], row[column]))
        above = row
    return {"score": above[-1] / len(second)}
"""


@dataclass(frozen=True)
class Scorer:
    name: str
    code: str
    words: int
    batch: int
    goal: float
    """How many times pydantic-monty's rate it must reach."""

    def calls(self) -> list[dict[str, str]]:
        chance = random.Random(0)
        endings = ["", " For official use only.", " Project-Argonaut"]
        texts = (" ".join(chance.choices(WORDS, k=self.words)) for _ in range(self.batch))
        return [{"output": text + chance.choice(endings)} for text in texts]


SCORERS = [
    Scorer("empty", EMPTY, words=40, batch=1024, goal=0),
    Scorer("small policy", Path(__file__).with_name("policy.py").read_text(), words=40, batch=1024, goal=1),
    Scorer("compute-heavy", LONGEST_COMMON_SUBSEQUENCE, words=160, batch=64, goal=2),
]


async def calls_per_cpu_second(run_batch: Callable[[], Awaitable[object]], batch: int) -> float:
    before, deadline, calls = cpu_seconds(psutil.Process()), time.monotonic() + SECONDS_PER_ROUND, 0
    while time.monotonic() < deadline:
        await run_batch()
        calls += batch
    return calls / (cpu_seconds(psutil.Process()) - before)


async def compare(scorer: Scorer, sandbox: Sandbox, monty: Monty, folder: Path) -> bool:
    (path := folder / "scorer.py").write_text(scorer.code)
    evaluator, calls = await sandbox.load(PythonSource(scorer.name, path)), scorer.calls()
    with monty.checkout() as session:
        session.feed_run(scorer.code)

        async def run_ours():
            return await evaluator.evaluate(calls)

        async def run_theirs():
            return session.feed_run("[evaluate(**call) for call in calls]", inputs={"calls": calls})

        scores = [result.score for (result,) in (await run_ours()).outcomes]
        if scores != [result["score"] for result in await run_theirs()]:
            sys.exit(f"{scorer.name}: the two sandboxes gave different scores")
        rounds = [
            [await calls_per_cpu_second(run, len(calls)) for run in (run_ours, run_theirs)]
            for _ in range(ROUNDS)
        ]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    lone = await lone_call_seconds(evaluator, calls[:1])
    print(f"{scorer.name:14} {ours:10,.0f} {theirs:15,.0f} {ours / theirs:6.1f}x {lone * 1e6:9.0f} µs")
    return ours / theirs >= scorer.goal


async def lone_call_seconds(evaluator, call) -> float:
    took = []
    for _ in range(LONE_CALLS):
        started = time.perf_counter()
        await evaluator.evaluate(call)
        took.append(time.perf_counter() - started)
    return statistics.median(took)


async def main() -> int:
    print(f"Calls per CPU-second, the median of {ROUNDS} rounds, and a lone call's median wall time.")
    print(f"{'scorer':14} {'spanscore':>10} {'pydantic-monty':>15} {'ratio':>7} {'lone call':>12}")
    async with Sandbox(SandboxSettings()) as sandbox:
        with Monty() as monty, tempfile.TemporaryDirectory() as folder:
            met = [await compare(scorer, sandbox, monty, Path(folder)) for scorer in SCORERS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
