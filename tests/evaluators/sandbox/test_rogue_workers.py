"""An evaluator that has taken over its worker still cannot crash, hang or bloat the daemon."""

import json
import math

import pytest

from tests.support.workers import calls, verdicts

ROGUE = """
import os, struct, sys, time

def evaluate(output):
    if output == "good":
        return 1
    worker = sys._getframe()
    while "self" not in worker.f_locals:
        worker = worker.f_back
    mailbox, doorbell = worker.f_locals["self"]._mailbox, worker.f_locals["self"]._doorbell

    def reply(data):
        mailbox.put_reply(data)
        os.write(doorbell, b".")
        os.read(doorbell, 1)
        os._exit(0)

    def creep():
        while True:
            mailbox.header[0] += 1
            time.sleep(0.001)

    def flood():
        while True:
            os.write(doorbell, b"." * 65536)

    def scribble():
        mailbox.memory[: 2**21] = b"\\xff" * 2**21
        os.write(doorbell, b".")
        time.sleep(3600)

    exec(output)
"""


@pytest.fixture
async def rogue(new_sandbox, source):
    sandbox = await new_sandbox(timeout="200ms", language_policy=False)
    return await sandbox.load(source(ROGUE))


@pytest.mark.parametrize(
    ("deed", "error"),
    [
        ("reply(b'garbage\\n')", "crash"),
        ("reply(b'')", "crash"),
        ("reply(b'[[1e999]]\\n')", "crash"),
        ("reply(b'[[1, \"\\xff\"]]\\n')", "crash"),
        ("reply(b'[[1, null, \"' + b'x' * 10**6 + b'\"]]\\n')", "crash"),
        ("reply(b'[' + b'[],' * 10_000 + b'[]]\\n')", "crash"),
        ("reply(b'[[1, null, null, null, {\"a\":' + b'[' * 30_000 + b']' * 30_000 + b'}]]\\n')", "crash"),
        ('reply(b\'[[null, null, null, null, null, {"type": "made up", "message": ""}]]\\n\')', "bad_result"),
        ("flood()", "crash"),
        ("scribble()", "crash"),
        ("os.close(doorbell); time.sleep(3600)", "crash"),
        ("os._exit(0)", "crash"),
        ("creep()", "timeout"),
    ],
)
async def test_its_call_fails_and_the_next_is_scored(rogue, deed, error):
    assert verdicts(await rogue.evaluate(calls(deed))) == [error]
    assert verdicts(await rogue.evaluate(calls("good"))) == [1]


async def test_it_cannot_answer_more_calls_than_it_was_given(rogue):
    assert verdicts(await rogue.evaluate(calls("reply(b'[[0]]\\n' * 100_000)"))) == [0]


@pytest.mark.parametrize("forged", ["float('nan')", "-1.0", "1e300"])
async def test_it_cannot_poison_the_timings(rogue, forged):
    (seconds,) = (await rogue.evaluate(calls(f"mailbox.seconds[0] = {forged}; reply(b'[[0]]\\n')"))).seconds
    assert math.isfinite(seconds)
    assert 0 <= seconds < 240


async def test_what_it_sends_can_be_sent_on(rogue):
    deep = "reply(b'[[1, null, null, null, {\"a\":' + b'[' * 700 + b']' * 700 + b'}]]\\n')"
    ((result,),) = (await rogue.evaluate(calls(deep))).outcomes
    assert len(json.dumps(result.metadata)) < 100
