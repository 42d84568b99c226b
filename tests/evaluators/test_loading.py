"""What a reload keeps, and what it refuses."""

import json

import pytest

from spanscore.config.load import load_config
from spanscore.config.problems import BadConfig
from spanscore.evaluators.examples import verify_examples
from spanscore.evaluators.loading import load_plan
from spanscore.evaluators.sandbox import Sandbox
from tests.support.workers import calls, verdicts

COUNTER = "seen = []\ndef evaluate(output, **params): seen.append(1); return len(seen)"
COUNTS = {"python": "counts.py", "params": {"n": 1, "terms": {"file": "terms.txt"}, "m": {"folder": "model"}}}


@pytest.fixture
def write(tmp_path):
    (tmp_path / "model").mkdir()

    def write(files=(), **evaluators):
        usual = {"counts.py": COUNTER, "terms.txt": "a", "model/weights": "1"}
        for name, text in (usual | dict(files)).items():
            (tmp_path / name).write_text(text)
        (tmp_path / "spanscore.yaml").write_text(json.dumps({"evaluators": {"counts": COUNTS} | evaluators}))
        return load_config(tmp_path / "spanscore.yaml")

    return write


@pytest.fixture
async def sandbox(write):
    async with Sandbox(write().settings.sandbox) as sandbox:
        yield sandbox


async def test_an_unchanged_evaluator_keeps_its_worker_even_if_the_reload_fails(write, sandbox):
    old = await load_plan(write(), sandbox)
    await old.evaluators["counts"].evaluate(calls("a"))
    with pytest.raises(BadConfig, match="broken"):
        await load_plan(write({"x.py": "1/0"}, broken={"python": "x.py"}), sandbox, previous=old)
    new = await load_plan(write(counts=COUNTS | {"threshold": 3}), sandbox, previous=old)
    assert verdicts(await new.evaluators["counts"].evaluate(calls("a"))) == [2]
    assert sandbox.workers_running == 1


async def test_any_change_gives_a_new_evaluator_and_all_but_limits_a_new_version(write, sandbox):
    old = await load_plan(write(), sandbox)
    changes = [
        {"files": {"counts.py": COUNTER + "\n# Edited"}},
        {"files": {"terms.txt": "b"}},
        {"files": {"model/weights": "2"}},
        {"counts": COUNTS | {"params": COUNTS["params"] | {"n": True}}},
        {"counts": COUNTS | {"sandbox": {"timeout": "1s"}}},
    ]
    new = [
        (await load_plan(write(**change), sandbox, previous=old)).evaluators["counts"] for change in changes
    ]
    before = old.evaluators["counts"]
    assert before not in new
    assert [each.signature.digest == before.signature.digest for each in new] == [False] * 4 + [True]


async def test_a_reload_runs_the_examples_that_changed(write, sandbox):
    def expecting(score):
        return write(counts=COUNTS | {"examples": [{"given": {"output": "a"}, "expect": {"score": score}}]})

    plan = await load_plan(config := expecting(1), sandbox)
    await verify_examples(config, plan)
    await verify_examples(expecting(1), plan, running=(config, plan))
    with pytest.raises(BadConfig, match=r"examples\[0\]: expected score 7.0, got 2.0"):
        await verify_examples(expecting(7), plan, running=(config, plan))
