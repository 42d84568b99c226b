import json
import subprocess
import threading
import time

import pytest
from confluent_kafka import Producer

from tests.support.daemon import Project, spanscore
from tests.support.otlp import make_request
from tests.support.provider import GOOD, Answer, judge
from tests.support.traces import make_trace
from tests.support.wait import wait_until


@pytest.fixture
def project(tmp_path, released, apache_kafka):
    with Project(tmp_path, apache_kafka, partitions=1) as made:
        yield made


def send_a_second_apart(project, traces):
    producer, began = Producer({"bootstrap.servers": project.broker.address}), int(time.time() - 1800)
    for second, trace in enumerate(traces, began):
        producer.produce(project.topic, make_request(trace), timestamp=second * 1000)
    assert producer.flush(60) == 0


@pytest.mark.parametrize("scope", ["span", "trace"])
def test_the_current_code_resumes_a_backfill_that_the_release_began(project, released, provider, scope):
    """The judge is asked only about the last trace and does not answer, so the release cannot finish."""
    task = {"scope": scope, "sample": "100%"}
    project.configure(
        providers={"main": provider.settings()},
        evaluators={"judged": judge()},
        windows={"trace_idle": "10s"},  # With no model call, a trace now waits for this.
        tasks={"all": task, "last": task | {"filter": "name = 'last'", "evaluators": ["judged"]}},
    )
    provider.default = Answer(GOOD.verdict, held_until=threading.Event())
    traces = [make_trace("x" * 50_000, "y" * n, children=0) for n in range(1, 401)]
    traces[-1][0].name = "last"
    send_a_second_apart(project, traces)
    arguments = ["backfill", "--since", "1h"]

    def saved_progress():
        states = project.folder.glob(".spanscore-backfill-*.json")
        return sum(json.loads(state.read_text())["taken"].get("all/length", 0) for state in states)

    with subprocess.Popen([*released, *arguments], cwd=project.folder) as process:
        try:
            wait_until(lambda: provider.in_flight and saved_progress(), 60)
        finally:
            process.kill()
    delivered = len(project.scores())
    assert saved_progress() < len(traces)

    provider.default = GOOD
    done = spanscore(*arguments, cwd=project.folder)
    assert done.returncode == 0, done.stderr
    assert len(project.scores()) - delivered < len(traces), "it began again instead of resuming"
    assert not list(project.folder.glob(".spanscore-backfill-*"))
    assert {(score["task"], score["trace_id"], score["score"]) for score in project.scores()} == {
        ("last", traces[-1][0].trace_id.hex(), 1),
        *(("all", trace[0].trace_id.hex(), n) for n, trace in enumerate(traces, 1)),
    }

    resumed = {(score["id"], score["trace_id"]) for score in project.scores()}
    (project.folder / "scores-0.jsonl").unlink()
    assert spanscore(*arguments, cwd=project.folder, command=released).returncode == 0
    assert resumed == {(score["id"], score["trace_id"]) for score in project.scores()}
