"""An evaluator's own `sandbox`: its limits, and running with no jail."""

import asyncio
import threading

import psutil
import pytest

from spanscore.config.evaluators import EvaluatorSettings
from spanscore.config.sandbox import EvaluatorSandbox
from tests.support.evaluation import command, write_config
from tests.support.provider import Answer, Provider
from tests.support.wait import eventually
from tests.support.workers import calls, verdicts

ASKS = """
    import asyncio, json, os, urllib.request
    from helper import BODY

    def ask():
        headers = {"Authorization": os.environ["MODEL_KEY"], "Content-Type": "application/json"}
        request = urllib.request.Request(os.environ["MODEL_URL"], BODY, headers)
        return json.load(urllib.request.urlopen(request))

    async def evaluate(output):
        if output == "snoop":
            return "OTHER_SECRET" in os.environ
        if output == "leak":
            raise ValueError(os.environ["MODEL_KEY"])
        if output == "report":
            return {"error": os.environ["MODEL_KEY"]}
        if output == "crash":
            ask(), os._exit(1)
        return float((await asyncio.to_thread(ask))["choices"][0]["message"]["content"])
"""


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        provider.default = Answer("0.5")
        for name, value in {
            "MODEL_URL": provider.url,
            "MODEL_KEY": "key-8675309",
            "OTHER_SECRET": "x",
        }.items():
            monkeypatch.setenv(name, value)
        yield provider


@pytest.fixture
async def asks(new_sandbox, source, provider):
    unjailed = EvaluatorSandbox(isolation="none", env=["MODEL_URL", "MODEL_KEY"])
    return await (await new_sandbox(workers=32)).load(
        source(ASKS, {"helper.py": "BODY = b'{}'"}, sandbox=unjailed)
    )


async def test_unjailed_it_calls_out_once_a_call_with_only_its_own_variables(asks, provider):
    evaluated = await asks.evaluate(calls("ask", "snoop", "leak", "report", "crash"))
    assert verdicts(evaluated) == [0.5, 0, "exception", "exception", "crash"]
    assert "ValueError: $MODEL_KEY" in evaluated.outcomes[2][0].error.message
    assert evaluated.outcomes[3][0].error.message == "$MODEL_KEY"
    assert [call.headers["authorization"] for call in provider.calls] == ["key-8675309"] * 2


async def test_a_secret_is_masked_where_a_message_is_cut_or_another_secret_is_inside_it(
    new_sandbox, source, monkeypatch
):
    monkeypatch.setenv("ACCOUNT", "acme-prod")
    monkeypatch.setenv("TOKEN", "acme-prod:8675309-jenny")
    code = "import os\ndef evaluate(output): raise ValueError('x' * output + os.environ['TOKEN'])"
    unjailed = EvaluatorSandbox(isolation="none", env=["ACCOUNT", "TOKEN"])
    evaluator = await (await new_sandbox()).load(source(code, sandbox=unjailed))
    for (result,) in (await evaluator.evaluate(calls(0, 980))).outcomes:
        assert "$TOKEN" in result.error.message
        assert "8675309" not in result.error.message


async def test_calls_that_wait_for_another_system_are_not_limited_by_the_cores(asks, provider):
    await asks.evaluate(calls("ask"))
    provider.default = Answer("1", held_until=(released := threading.Event()))
    running = asyncio.create_task(asks.evaluate(calls("ask") * 6))
    await eventually(lambda: provider.in_flight == 6)
    released.set()
    assert verdicts(await running) == [1] * 6
    assert len(provider.calls) == 7


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux limits memory")
async def test_its_limits_apply_to_it_alone(new_sandbox, source):
    code = "import time\ndef evaluate(output): time.sleep(output[0]); return bool(bytearray(output[1] << 20))"
    sandbox = await new_sandbox(timeout="100ms", memory="16MB")
    roomy = await sandbox.load(source(code, sandbox=EvaluatorSandbox(timeout="30s", memory="128MB")))
    usual = await sandbox.load(source(code))
    slow_and_large = calls([0.3, 1], [0, 64])
    assert verdicts(await roomy.evaluate(slow_and_large)) == [1, 1]
    assert verdicts(await usual.evaluate(slow_and_large)) == ["timeout", "memory"]


def test_check_names_each_unjailed_evaluator(tmp_path):
    (tmp_path / "a.py").write_text("def evaluate(output): return 1")
    asks = {"python": "a.py", "sandbox": {"isolation": "none", "env": ["PATH", "NO_SUCH_KEY"]}}
    write_config(tmp_path, {"asks": asks | {"budget": {"calls_per_day": 5}}, "jailed": {"python": "a.py"}})
    done = command(tmp_path, "check")
    assert done.stderr == (
        "warning: an evaluator runs without the kernel's jail (evaluator: asks, isolation: none)\n"
    )
    (note,) = [line for line in done.stdout.splitlines() if "no jail" in line]
    assert "evaluator asks" in note
    assert "PATH, NO_SUCH_KEY (not set)" in note


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sandbox": {"env": ["KEY"]}}, "env goes with `isolation: none`"),
        ({"budget": {"calls_per_day": 1}}, "for an evaluator that calls out"),
        ({"sandbox": {"isolation": "none"}, "budget": {"tokens_per_day": 1}}, "only a judge's tokens"),
    ],
)
def test_a_limit_that_would_not_apply_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        EvaluatorSettings(builtin="length", **settings)
