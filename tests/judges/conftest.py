import json
from contextlib import AsyncExitStack

import pytest

from spanscore.judges.evaluator import load_judge
from spanscore.judges.executor import JudgeExecutor
from tests.support.clock import fake_clock
from tests.support.plans import config_from
from tests.support.provider import Provider, judge


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
async def clock(monkeypatch):
    """Starts at midnight UTC."""
    fake_clock(monkeypatch, epoch=20_000 * 86_400.0)
    yield
    monkeypatch.undo()


@pytest.fixture
def simulated_provider(clock, monkeypatch):
    return Provider().without_sockets(monkeypatch)


@pytest.fixture
async def make_judge(tmp_path, provider):
    """Makes a judge that calls the stand-in at once, as `eval` does."""
    async with AsyncExitStack() as stack:

        async def make(*, through=None, params=None, max_calls=1000, log=None, **settings):
            written = {
                "providers": {"main": provider.settings(**through or {})},
                "evaluators": {"j": judge(**settings)},
            }
            config = config_from(tmp_path, json.dumps(written)).settings
            executor = await stack.enter_async_context(JudgeExecutor(config.providers, max_calls, log))
            return load_judge("j", config.evaluators["j"].judge, params or {}, executor)

        yield make
