import socket

import pytest

from spanscore import Failed
from spanscore.commands.pipeline import Listener, Pipeline, open_sinks
from spanscore.commands.replay import Replay
from spanscore.sources.inputs import InputBatch
from spanscore.sources.rows import Row, for_rows
from spanscore_sandbox.results import Result
from tests.support.plans import config_from, plan_from


async def test_a_sink_that_stays_down_ends_the_run_and_nothing_counts_as_done(tmp_path):
    plan = plan_from(tmp_path, "t: {sample: 100%, evaluators: [e]}", e=lambda output: (Result(1.0),))
    replay, done = Replay(for_rows(plan)), []
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        sink = f"otlp: {{endpoint: 'http://127.0.0.1:{deaf.getsockname()[1]}'}}"
        settings = config_from(tmp_path, f"{{evaluators: {{}}, sinks: {{{sink}}}}}").settings
        with pytest.raises(Failed, match="the otlp sink has taken no score"):
            async with (
                open_sinks(settings, Listener(), patience=0.1) as deliver,
                Pipeline(replay.funnels, Listener(), deliver) as pipeline,
            ):
                await pipeline.add(replay.add(InputBatch(rows=[Row(1, {"output": "x"})])), done.append)
    assert done == []
