"""The Langfuse sink sends what Langfuse's own SDK would send for the same scores."""

import json
import subprocess

import pytest

from spanscore.tasks.scores import Scores
from spanscore_sandbox.results import Result, failed
from tests.support.environments import python_with
from tests.support.otlp_server import OtlpServer, Reply
from tests.support.scores import PASSED, delivering, origin, target

pytestmark = pytest.mark.interop

RESEND_THROUGH_THE_SDK = """
import json, re, sys
from langfuse.api import LangfuseAPI, ScoreDataType
from langfuse.api.scores import CreateScoreRequest

def model(item):
    fields = {re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), key): item[key] for key in item}
    score = CreateScoreRequest(**fields)
    assert not score.model_extra and isinstance(score.data_type, ScoreDataType), score
    return score

api = LangfuseAPI(base_url=sys.argv[1], username="pk", password="sk")
api.scores.create(request=[model(item) for item in json.load(sys.stdin)])
"""


async def test_the_sdks_models_accept_each_score_and_make_the_same_request(tmp_path):
    python = python_with(tmp_path / "venv", "langfuse==5.4.0")
    results = [
        PASSED,
        Result(1.0, "true"),
        Result(label="calm"),
        Result(explanation="Fine."),
        *failed("memory", ""),
    ]
    targets, outcomes = [target(session_id="chat") for _ in results], [(result,) for result in results]
    with OtlpServer() as server:
        server.default = Reply(202, b'{"message": "Accepted"}', "application/json")
        settings = {
            "endpoint": server.http_url,
            "public_key": "pk",
            "secret_key": "sk",
            "environment": "prod",
        }
        async with delivering(langfuse=settings) as delivery:
            for scope in ("span", "trace", "session"):
                await delivery.deliver(Scores(origin(scope), targets, outcomes))
                resend(python, server)

    assert len(server.requests) == 6
    for ours, theirs in zip(server.requests[::2], server.requests[1::2], strict=True):
        assert (ours.path, json.loads(ours.body)) == (theirs.path, json.loads(theirs.body))
        assert ours.headers["authorization"] == theirs.headers["authorization"]


def resend(python, server):
    command = [python, "-c", RESEND_THROUGH_THE_SDK, server.http_url]
    subprocess.run(command, input=server.requests[-1].body, check=True)
