import json
from contextlib import AsyncExitStack

import pytest

from spanscore.judges.evaluator import load_judge
from spanscore.judges.executor import JudgeExecutor
from tests.support.plans import config_from
from tests.support.provider import Provider, judge


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
async def make_judge(tmp_path, provider):
    """Makes a judge that calls the stand-in there and then, as `eval` does."""
    async with AsyncExitStack() as stack:

        async def make(*, through=None, params=None, max_calls=1000, **settings):
            written = {
                "providers": {"main": provider.settings(**through or {})},
                "evaluators": {"j": judge(**settings)},
            }
            config = config_from(tmp_path, json.dumps(written)).settings
            executor = await stack.enter_async_context(JudgeExecutor(config.providers, max_calls))
            return load_judge("j", config.evaluators["j"].judge, params or {}, executor)

        yield make
