"""Many evaluators share few workers."""

import asyncio

import pytest

from spanscore.evaluators.sandbox.capacity import Capacity, container_capacity
from spanscore.tasks.evaluator import NOT_STARTED
from tests.support.wait import eventually
from tests.support.workers import calls, templates, verdicts, workers

GB = 2**30
FAST = "def evaluate(output): return 1"
SLOW = "import time\ndef evaluate(output): time.sleep(output); return 1"

two_cores = pytest.mark.skipif(container_capacity().cores < 2, reason="needs two cores")


async def test_fifty_evaluators_run_within_two_workers(new_sandbox, source):
    before, most = templates(), 0
    sandbox = await new_sandbox(workers=2)

    async def score(number):
        evaluator = await sandbox.load(source(f"def evaluate(output): return output + {number}"))
        return verdicts(await evaluator.evaluate(calls(*range(100))))

    scoring = asyncio.gather(*map(score, range(50)))
    while not scoring.done():
        most = max(most, sandbox.workers_running, len(workers(but=before)))
        await asyncio.wait([scoring], timeout=0.02)
    assert await scoring == [list(range(number, number + 100)) for number in range(50)]
    assert 2 <= most <= 5  # On a busy machine a start can pass for a long call.


@pytest.mark.parametrize("cap", [1, 2])
async def test_a_slow_evaluator_does_not_starve_a_fast_one(new_sandbox, source, cap):
    sandbox = await new_sandbox(workers=cap)
    slow, fast = await sandbox.load(source(SLOW)), await sandbox.load(source(FAST))
    backlog = asyncio.create_task(slow.evaluate(calls(0.02) * 100_000))
    for _ in range(3):
        assert verdicts(await fast.evaluate(calls("text") * 5000)) == [1] * 5000
    assert not backlog.done()
    backlog.cancel()


@two_cores
async def test_a_heavy_evaluator_spreads_over_the_cores_and_no_further(new_sandbox, source):
    sandbox = await new_sandbox(workers=64)
    evaluator = await sandbox.load(
        source("import time\ndef evaluate(output): time.sleep(0.01); return output")
    )
    assert verdicts(await evaluator.evaluate(calls(*range(60)))) == list(range(60))
    assert 2 <= sandbox.workers_running <= container_capacity().cores


@pytest.mark.parametrize("cap", [1, 2])
async def test_evaluators_that_hang_on_every_worker_keep_no_other_waiting(new_sandbox, source, cap):
    sandbox = await new_sandbox(workers=cap, timeout="1h")
    *slow, fast = [await sandbox.load(source(code)) for code in (SLOW, SLOW, FAST)]
    backlogs = [asyncio.create_task(each.evaluate(calls(0.06) + calls(3000) * 10)) for each in slow]
    await eventually(lambda: all(each.seconds_per_call for each in slow))
    for _ in range(3):
        assert verdicts(await fast.evaluate(calls("text"))) == [1]
    assert sandbox.workers_running <= cap + len(slow)
    for backlog in backlogs:
        backlog.cancel()


def test_a_worker_with_a_large_memory_limit_counts_for_several():
    assert Capacity(cores=4, memory=4 * GB).weight(GB, usual_memory=GB // 4) == 5


async def test_calls_that_wait_too_long_are_withdrawn_and_none_runs_twice(new_sandbox, source):
    code = "import time\ndef evaluate(output): print(output); time.sleep(0.3); return output"
    evaluator = await (await new_sandbox(workers=1, capture_prints=True)).load(source(code))
    assert evaluator.seconds_per_call == 0

    evaluated = await evaluator.evaluate(calls(*range(50)), wait=0.05)

    started = [number for number, outcome in enumerate(evaluated.outcomes) if outcome is not NOT_STARTED]
    assert started == [0]
    assert evaluated.outcomes[0][0].score == 0
    assert evaluated.printed.split() == ["0"]
    assert evaluator.seconds_per_call >= 0.3


async def test_nothing_is_withdrawn_while_there_is_time(new_sandbox, source):
    evaluator = await (await new_sandbox()).load(source(FAST))
    assert verdicts(await evaluator.evaluate(calls("text") * 5000, wait=60)) == [1] * 5000


async def test_the_calls_behind_one_that_hangs_go_to_another_worker(new_sandbox, source):
    evaluator = await (await new_sandbox(workers=2, timeout="1h")).load(source(SLOW))
    hanging = asyncio.create_task(evaluator.evaluate(calls(0, 3000, 0, 0)))
    await asyncio.sleep(0)
    assert verdicts(await evaluator.evaluate(calls(0))) == [1]
    hanging.cancel()


async def test_an_idle_sandbox_does_not_wake_up(new_sandbox, source):
    before = templates()
    evaluator = await (await new_sandbox()).load(source(FAST))
    await evaluator.evaluate(calls("text"))
    processes = [*templates(but=before), *workers(but=before)]
    await eventually(lambda: all(process.status() == "sleeping" for process in processes))
    switches = [process.num_ctx_switches() for process in processes]
    await asyncio.sleep(0.3)
    assert [process.num_ctx_switches() for process in processes] == switches


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"cpu.max": "50000 100000", "memory.max": GB}),
        (
            "0::/pods/one",
            {"pods/one/cpu.max": "max 100000", "pods/one/memory.max": "max"}
            | {"pods/cpu.max": "100000 100000", "pods/memory.max": GB},
        ),
        (
            "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/",
            {
                "cpu/cpu.cfs_quota_us": 80000,
                "cpu/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": GB,
            },
        ),
    ],
    ids=["v2", "v2 with the limit above", "v1"],
)
def test_the_containers_limits_are_read(tmp_path, groups, files):
    written = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in written.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert container_capacity(tmp_path) == Capacity(cores=1, memory=GB)


@pytest.mark.parametrize(("memory", "expected"), [(GB // 4, 1), (GB, 2), (4 * GB, 10), (512 * GB, 64)])
def test_the_number_of_workers_fits_the_memory(memory, expected):
    assert Capacity(cores=4, memory=memory).workers(memory_each=GB // 4) == expected
