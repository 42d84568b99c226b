"""A fault costs the call at fault, and nothing else."""

import asyncio
import os
import signal
import time

import psutil
import pytest

from spanscore.tasks.evaluator import NOT_STARTED, CannotLoad
from spanscore.util.errors import Failed
from spanscore_sandbox.results import Result
from tests.support.workers import calls, templates, verdicts, workers

linux_only = pytest.mark.skipif(
    not psutil.LINUX, reason="only Linux limits memory and tells the wait for a CPU"
)

MOODY = """
import time
hoard = []

def evaluate(output):
    if output == "raise":
        raise KeyboardInterrupt
    if output == "recurse":
        evaluate(output)
    if output == "hang in C":
        sum(range(10**13))
    if output == "sleep":
        time.sleep(3600)
    if output == "nap":
        time.sleep(0.3)
    while output == "hang":
        try:
            while True: pass
        except BaseException:
            pass
    if output == "allocate":
        bytearray(2**30)
    while output == "hoard":
        hoard.append([None] * 10)
    if output == "leak":
        hoard.append(bytearray(12 * 2**20))
    if output == "crash":
        nested = iter(())
        for _ in range(300_000):
            nested = map(abs, nested)
        next(nested)
    return 1
"""


@pytest.mark.parametrize(
    ("poison", "error"),
    [
        ("raise", "exception"),
        ("recurse", "exception"),
        ("hang", "timeout"),
        ("hang in C", "timeout"),
        ("sleep", "timeout"),
        pytest.param("allocate", "memory", marks=linux_only),
        pytest.param("hoard", "memory", marks=linux_only),
        ("crash", "crash"),
    ],
)
async def test_only_the_poisoned_call_fails(new_sandbox, source, poison, error):
    sandbox = await new_sandbox(timeout="200ms" if error == "timeout" else "30s", memory="64MB")
    evaluator = await sandbox.load(source(MOODY))
    evaluated = await evaluator.evaluate(calls("good", "good", poison, "good", poison, "good"))
    assert verdicts(evaluated) == [1, 1, error, 1, error, 1]
    assert len(evaluated.seconds) == 6


@linux_only
async def test_a_leak_is_not_blamed_on_the_call_that_meets_the_limit(new_sandbox, source):
    evaluator = await (await new_sandbox(memory="64MB")).load(source(MOODY))
    assert verdicts(await evaluator.evaluate(calls("leak") * 20)) == [1] * 20


@linux_only
async def test_libraries_cost_an_evaluator_neither_memory_nor_time(new_sandbox, source):
    code = """
        def evaluate(output):
            import nltk, numpy
            square = numpy.ones((300, 300))
            own = bytearray(20 * 2**20)
            return numpy.linalg.norm(square @ square) > nltk.edit_distance("a", "")
    """
    evaluator = await (await new_sandbox(memory="32MB", timeout="300ms")).load(source(code))
    assert verdicts(await evaluator.evaluate(calls("text"))) == [1]


async def test_the_timeout_is_for_each_call_and_not_for_the_batch(new_sandbox, source):
    evaluator = await (await new_sandbox(timeout="700ms", workers=1)).load(source(MOODY))
    assert verdicts(await evaluator.evaluate(calls("nap") * 3)) == [1] * 3


async def test_a_run_of_poison_costs_only_those_calls(new_sandbox, source):
    evaluator = await (await new_sandbox(timeout="100ms")).load(source(MOODY))
    evaluated = await evaluator.evaluate(calls("sleep") * 6 + calls("good") * 100)
    assert verdicts(evaluated) == ["timeout"] * 6 + [1] * 100
    assert not evaluator.suspended


async def test_rare_poison_never_suspends_and_counts_in_the_mean_time(new_sandbox, source):
    evaluator = await (await new_sandbox(timeout="50ms")).load(source(MOODY))
    evaluated = await evaluator.evaluate((calls("good") * 499 + calls("sleep")) * 15)
    assert verdicts(evaluated) == ([1] * 499 + ["timeout"]) * 15
    assert not evaluator.suspended
    assert evaluator.seconds_per_call > 0.05 / 2500


async def test_calls_wait_while_an_evaluator_is_suspended_and_are_then_scored(new_sandbox, source):
    evaluator = await (await new_sandbox(timeout="50ms")).load(source(MOODY))
    await evaluator.evaluate(calls("good"))
    assert verdicts(await evaluator.evaluate(calls("sleep") * 11)) == ["timeout"] * 11
    assert evaluator.suspended
    assert (await evaluator.evaluate(calls("good"), wait=0)).outcomes[0] is NOT_STARTED
    assert verdicts(await evaluator.evaluate(calls("good"))) == [1]
    assert not evaluator.suspended


async def test_an_evaluator_that_never_answers_ends_a_command_but_not_the_daemon(new_sandbox, source):
    evaluator = await (await new_sandbox(timeout="50ms")).load(source(MOODY))
    in_daemon = asyncio.create_task(evaluator.evaluate(calls("sleep") * 500, wait=3600))
    with pytest.raises(Failed, match=r"scorer has not finished one call: it ran for over 0\.05s"):
        await evaluator.evaluate(calls("sleep") * 500)
    assert evaluator.suspended
    assert not in_daemon.done()
    in_daemon.cancel()


async def test_a_file_that_hangs_as_it_loads_is_refused(new_sandbox, source):
    sandbox = await new_sandbox(timeout="20ms")
    with pytest.raises(CannotLoad, match=r"while loading, it ran for over 0\.2s"):
        await sandbox.load(source("while True: pass"))
    assert sandbox.workers_running == 0


async def test_variables_past_the_limit_cost_only_their_call(new_sandbox, source):
    evaluator = await (await new_sandbox()).load(source(MOODY))
    large = "x" * 20 * 2**20
    assert verdicts(await evaluator.evaluate(calls("a", large, large, large * 2, "b"))) == [
        1,
        1,
        1,
        "refused",
        1,
    ]


@pytest.mark.parametrize("victims", [workers, templates])
@pytest.mark.parametrize("busy", [False, True])
async def test_a_kill_from_outside_costs_no_call(new_sandbox, source, victims, busy):
    before = templates()
    evaluator = await (await new_sandbox()).load(source(MOODY))
    (victim,) = victims(but=before)
    if not busy:
        victim.kill()
    running = asyncio.create_task(evaluator.evaluate(calls("nap", "good")))
    if busy:
        await asyncio.sleep(0.05)
        victim.kill()
    assert verdicts(await running) == [1, 1]


async def test_workers_and_templates_outlast_the_signals_that_start_a_drain(new_sandbox, source):
    before = templates()
    evaluator = await (await new_sandbox()).load(
        source("seen = []\ndef evaluate(output): seen.append(1); return len(seen)")
    )
    await evaluator.evaluate(calls("text"))
    for process in (*templates(but=before), *workers(but=before)):
        assert os.getpgid(process.pid) != os.getpgrp()
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGTERM)
    assert (await evaluator.evaluate(calls("text"))).outcomes == [(Result(2),)]


async def test_a_stalled_loop_and_a_frozen_worker_blame_no_call(new_sandbox, source):
    before = templates()
    evaluator = await (await new_sandbox(timeout="600ms")).load(source(MOODY))
    (worker,) = workers(but=before)
    running = asyncio.create_task(evaluator.evaluate(calls("nap")))
    worker.suspend()
    await asyncio.sleep(0.01)
    time.sleep(0.8)  # noqa: ASYNC251 - as when the whole container is paused.
    worker.resume()
    assert verdicts(await running) == [1]


@linux_only
async def test_waiting_for_a_cpu_does_not_count_against_a_call(new_sandbox, source):
    code = """
        from time import process_time
        def evaluate(output):
            end = process_time() + 0.2
            while process_time() < end: pass
            return 1
    """
    before, sandbox = templates(), await new_sandbox(timeout="600ms", workers=5)
    evaluators = [await sandbox.load(source(code)) for _ in range(5)]
    for worker in workers(but=before):
        worker.cpu_affinity(psutil.Process().cpu_affinity()[:1])
    evaluated = await asyncio.gather(*(evaluator.evaluate(calls("text")) for evaluator in evaluators))
    assert list(map(verdicts, evaluated)) == [[1]] * 5


async def test_a_cancelled_evaluate_leaves_the_evaluator_usable(new_sandbox, source):
    evaluator = await (await new_sandbox()).load(source(MOODY))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(evaluator.evaluate(calls("nap") * 10_000), 0.01)
    assert verdicts(await evaluator.evaluate(calls("good"))) == [1]


async def test_closing_ends_every_process_and_every_call(new_sandbox, source):
    before, descriptors = templates(), psutil.Process().num_fds()
    sandbox = await new_sandbox(timeout="1h")
    evaluator = await sandbox.load(source(MOODY))
    processes = [*templates(but=before), *workers(but=before)]
    running = [asyncio.create_task(evaluator.evaluate(calls("hang"))) for _ in range(2)]
    await asyncio.sleep(0)

    await evaluator.aclose()

    assert [type(error) for error in await asyncio.gather(*running, return_exceptions=True)] == [
        RuntimeError
    ] * 2
    assert not any(process.is_running() for process in processes)
    assert sandbox.workers_running == 0
    assert psutil.Process().num_fds() <= descriptors
