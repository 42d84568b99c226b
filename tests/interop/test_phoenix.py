"""Scores sent to a real Phoenix read back as annotations."""

import asyncio
import json
import os
import subprocess
import urllib.parse
import urllib.request
from contextlib import suppress

import pytest

from spanscore.sinks.status import SinkStats
from spanscore.tasks.scores import Scores
from spanscore_sandbox.results import Result, failed
from tests.support.environments import python_with
from tests.support.otlp import make_request, make_span
from tests.support.scores import PASSED, delivering, origin, passes, target
from tests.support.servers import Watchdog, free_ports
from tests.support.wait import eventually, wait_until

pytestmark = [pytest.mark.interop, pytest.mark.timeout(600)]

REQUIREMENTS = ["arize-phoenix==20.26.1", "opentelemetry-sdk==1.45.3"]  # It cannot start on SDK 1.46.
PROJECT = "shop"


class Phoenix:
    def __init__(self, url):
        self.url = url

    def get(self, path, **query):
        """None while there is no such thing."""
        address = f"{self.url}{path}?{urllib.parse.urlencode(query, doseq=True)}"
        with suppress(OSError), urllib.request.urlopen(address, timeout=30) as response:
            return json.load(response)["data"]

    def receive(self, *targets):
        spans = [
            make_span(
                {"openinference.span.kind": "AGENT", "session.id": scored.session_id or "none"},
                trace_id=scored.trace_id,
                span_id=scored.span_id,
            )
            for scored in targets
        ]
        body = make_request(spans, resource={"openinference.project.name": PROJECT})
        request = urllib.request.Request(
            f"{self.url}/v1/traces", body, {"content-type": "application/x-protobuf"}
        )
        urllib.request.urlopen(request, timeout=30).close()

    def annotations(self, scope, scored):
        key = {"span": scored.span_id.hex(), "trace": scored.trace_id.hex(), "session": scored.session_id}
        return self.get(f"/v1/projects/{PROJECT}/{scope}_annotations", **{f"{scope}_ids": key[scope]})

    def sink(self, **settings):
        return delivering(phoenix={"endpoint": self.url, **settings})


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("phoenix"), free_ports()
    command = [python_with(folder / "venv", *REQUIREMENTS), "-m", "phoenix.server.main", "serve"]
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(next(ports)),
        "PHOENIX_GRPC_PORT": str(next(ports)),
        "PHOENIX_WORKING_DIR": str(folder),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    }
    running = Phoenix(f"http://127.0.0.1:{settings['PHOENIX_PORT']}")
    with subprocess.Popen(command, env=os.environ | settings, cwd=folder) as process:
        watchdog = Watchdog(process, folder)
        try:
            wait_until(lambda: process.poll() is not None or running.get("/v1/projects"), timeout=240)
            assert process.poll() is None, "Phoenix did not start"
            yield running
        finally:
            process.kill()
            watchdog.dismiss()


@pytest.mark.parametrize("scope", ["span", "trace", "session"])
async def test_scores_become_annotations_once_however_often_they_are_sent(phoenix, scope):
    scored = target(session_id=f"chat, {scope}")
    outcome = (
        Result(0.5, "fair", "Half is sourced.", metadata={"claims": 2}),
        Result(label="calm", name="tone"),
    )
    scores = Scores(origin(scope, judged=True), [scored], [outcome])
    phoenix.receive(scored)
    async with phoenix.sink() as delivery:
        await delivery.deliver(scores)
        await asyncio.gather(delivery.deliver(scores), delivery.deliver(scores))

    policy, tone = sorted(phoenix.annotations(scope, scored), key=lambda found: found["name"])
    assert policy["result"] == {"score": 0.5, "label": "fair", "explanation": "Half is sourced."}
    assert (policy["name"], policy["annotator_kind"], policy["metadata"]["claims"]) == ("policy", "LLM", 2)
    assert (tone["name"], tone["result"]["score"], tone["result"]["label"]) == ("tone", None, "calm")


@pytest.mark.parametrize("scope", ["span", "trace", "session"])
async def test_a_score_waits_for_its_target_and_holds_up_no_other(phoenix, scope):
    late, punctual = target(session_id=f"late {scope}"), target(session_id=f"punctual {scope}")
    phoenix.receive(punctual)
    async with phoenix.sink() as delivery:
        call = asyncio.create_task(delivery.deliver(Scores(origin(scope), [late, punctual], [(PASSED,)] * 2)))
        await eventually(lambda: delivery.stats["phoenix"] == SinkStats(delivered=1, pending=1))
        phoenix.receive(late)
        await call

    assert [found["result"]["score"] for found in phoenix.annotations(scope, late)] == [1]


async def test_a_score_whose_span_never_comes_is_counted(phoenix):
    async with phoenix.sink(wait_for_span="1s") as delivery:
        await delivery.deliver(passes(3))

    assert delivery.stats["phoenix"] == SinkStats(orphaned=3)


async def test_a_name_that_phoenix_reserves_costs_only_that_score(phoenix):
    scored = target()
    phoenix.receive(scored)
    async with phoenix.sink() as delivery:
        await delivery.deliver(Scores(origin(), [scored], [(Result(1.0, name="note"), PASSED)]))

    stats = delivery.stats["phoenix"]  # Until Phoenix has the span, there may be retries.
    assert (stats.delivered, stats.rejected, stats.failing) == (1, 1, False)


async def test_a_failure_is_no_score_and_replaces_none(phoenix):
    scored = target()
    phoenix.receive(scored)
    async with phoenix.sink() as delivery:
        for outcome in ((PASSED,), failed("timeout", "over 5 s")):
            await delivery.deliver(Scores(origin(), [scored], [outcome]))

    found = {each["name"]: each["result"]["score"] for each in phoenix.annotations("span", scored)}
    assert found == {"policy": 1, "policy.error": None}


async def test_many_scores_that_race_their_spans_all_arrive(phoenix):
    scores = passes(1000)
    phoenix.receive(*scores.targets)
    async with phoenix.sink() as delivery:
        await delivery.deliver(scores)

    assert delivery.stats["phoenix"].delivered == 1000
    assert len(phoenix.annotations("span", scores.targets[-1])) == 1


async def test_the_otlp_sinks_span_is_stored_once_under_its_target(phoenix):
    scored = target(project=PROJECT)
    phoenix.receive(scored)
    async with delivering(otlp={"endpoint": phoenix.url, "compression": "gzip"}) as delivery:
        for _ in range(2):
            await delivery.deliver(Scores(origin(), [scored], [(PASSED,)]))

    def carriers():
        spans = phoenix.get(f"/v1/projects/{PROJECT}/spans", trace_id=scored.trace_id.hex()) or []
        return [span for span in spans if span["parent_id"] == scored.span_id.hex()]

    [carrier] = await eventually(carriers)
    assert carrier["span_kind"] == "EVALUATOR"
    assert carrier["events"][0]["attributes"]["gen_ai.evaluation.score.value"] == 1
