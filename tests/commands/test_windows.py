import asyncio
import json
import subprocess
import sys
import time
from collections import Counter

import pytest
from confluent_kafka import Producer

from spanscore import evaluate
from spanscore.config.load import load_config
from spanscore.sources.period import in_words
from spanscore.sources.topics import recent_batches
from tests.support.daemon import spanscore
from tests.support.evaluation import command
from tests.support.otlp import TRACES, make_request, make_span, recorded_logs, recorded_requests
from tests.support.traces import (
    conversations,
    expected_labels,
    labels_by_trace,
    make_trace,
    with_window_tasks,
)

MINUTE = 60


def lines_of(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def configure(folder, tasks, **sections):
    evaluators = {"steps": {"builtin": "within_budget", "params": {"max_steps": 20_000}}}
    (folder / "spanscore.yaml").write_text(json.dumps({"evaluators": evaluators, "tasks": tasks, **sections}))


def test_a_trace_of_10000_spans_is_scored_and_one_past_the_cap_or_with_no_root_is_counted(tmp_path):
    task = {"scope": "trace", "filter": "any(span_kind = 'TOOL')", "sample": "1%", "evaluators": ["steps"]}
    configure(tmp_path, {"t": task}, windows={"max_spans": 10_000})
    traces = [
        make_trace(children=9_999),
        make_trace(children=10_000),
        make_trace()[:-1],
        make_trace(children=0),
    ]
    (tmp_path / "spans.pb").write_bytes(make_request([span for trace in traces for span in trace]))
    (score,) = lines_of(command(tmp_path, "eval", "--format", "jsonl", "spans.pb"))
    assert (score["metadata"], score["span_id"]) == ({"steps": 9_999}, traces[0][-1].span_id.hex())
    shown = command(tmp_path, "preview", "spans.pb", COLUMNS=200).stdout
    assert "1 of 4 traces  1 filtered out, 1 incomplete, 1 too large" in shown
    assert f"trace {score['trace_id']}" in shown


def send_at(project, *timed):
    """Each is (minutes ago, spans)."""
    producer, now = Producer({"bootstrap.servers": project.broker.address}), time.time()
    for age, spans in sorted(timed, key=lambda record: -record[0]):
        producer.produce(project.topic, make_request(spans), timestamp=int((now - age * MINUTE) * 1000))
    assert producer.flush(30) == 0


def turn(name, age):
    return age, make_trace(name, session=name[0], start_ns=time.time_ns() - age * MINUTE * 10**9)


def test_backfill_scores_whole_what_its_range_cuts_with_the_ids_of_the_daemon_and_of_eval(kafka_project):
    project = with_window_tasks(kafka_project, "trace", "session")
    early, late = make_trace(), make_trace()
    ages = {"a1": 310, "a2": 290, "a3": 200, "b1": 130, "b2": 110, "c1": 400, "d1": 60}
    turns = {name: turn(name, age) for name, age in ages.items()}
    records = [(320, early[:1]), (280, early[1:]), (125, late[:1]), (100, late[1:]), *turns.values()]
    send_at(project, *records)
    done = spanscore("backfill", "-c", project.path, "--since", "5h", "--until", "2h")
    assert done.returncode == 0, done.stderr
    assert labels_by_trace(project) == expected_labels(
        [early, late, *(turns[n][1] for n in ("a2", "a3", "b1"))]
    )
    assert conversations(project) == ["a1 a2", "a3", "b1 b2"]
    assert not project.broker.end_offsets(f"{project.group}.traces")

    backfilled = {score["id"] for score in project.scores()}
    (project.folder / "scores-0.jsonl").unlink()
    project.drain()
    live = {score["id"] for score in project.scores()}
    (project.folder / "all.pb").write_bytes(make_request([span for _, spans in records for span in spans]))
    offline = lines_of(spanscore("eval", "-c", project.path, "--format", "jsonl", project.folder / "all.pb"))
    assert backfilled < live == {score["id"] for score in offline}


def test_eval_backfill_and_the_daemon_agree_on_resent_spans_and_on_a_session_past_its_max_age(kafka_project):
    """Each turn takes two minutes, and only its root names the session, so its start is not its arrival."""
    project = with_window_tasks(kafka_project, "trace", "session", session_max_age="59m")
    project.configure(evaluators={"length": {"python": "length.py"}})
    project.configure(tasks={"span": {"sample": "100%", "evaluators": ["length"]}})
    now, records = time.time_ns(), []
    for number, age in enumerate([400, 380, 360, 342.5, 320, 300, 280, 260, 228.5, 120]):
        end = now - int(age * MINUTE * 10**9)
        trace = make_trace(f"q{number}", children=1, session="s", start_ns=end - 120 * 10**9, end_ns=end)
        records += [(age + 2, trace[:1]), (age, trace[1:]), (age - 0.1 * (number % 3), [trace[number % 2]])]
    send_at(project, *records)
    (project.folder / "all.pb").write_bytes(b"".join(make_request(spans) for _, spans in records[::-1]))

    backfill = spanscore("backfill", "-c", project.path, "--since", "9h")
    backfilled = sorted((score["id"], score["score"]) for score in project.scores())
    assert conversations(project) == ["q0 q1 q2 q3", "q4 q5 q6", "q7", "q8", "q9"]
    offline = spanscore("eval", "-c", project.path, "--format", "jsonl", project.folder / "all.pb")
    assert sorted((score["id"], score["score"]) for score in lines_of(offline)) == backfilled
    assert len(backfilled) == 10 + 10 + 5
    for summary in (backfill.stdout, offline.stderr):
        assert "Read 20 spans; passed over repeated spans: 10" in summary

    (project.folder / "scores-0.jsonl").unlink()
    project.drain()
    assert {(score["id"], score["score"]) for score in project.scores()} == set(backfilled)


def test_eval_backfill_and_the_daemon_join_logs_to_spans_alike(kafka_project):
    project, recorded = kafka_project, "otel-openai-logs"
    logs = project.broker.create_topic()
    wide = {"use": "length", "variables": {"output": {"path": "input", "pick": "first"}}}
    tasks = {"all": {"filter": "span_kind = 'LLM'"}, "wide": {"sample": "100%", "evaluators": [wide]}}
    project.configure(kafka={"log_topics": [logs]}, tasks=tasks)
    producer, then = Producer({"bootstrap.servers": project.broker.address}), int(time.time() - 3600) * 1000
    # The range begins between the logs and their spans.
    for topic, payloads, at in ((logs, recorded_logs, then - 2000), (project.topic, recorded_requests, then)):
        for payload in payloads(recorded):
            producer.produce(topic, payload, timestamp=at)
    assert producer.flush(30) == 0

    def scores():
        return {(score["task"], score["id"], score["score"]) for score in project.scores()}

    assert spanscore("backfill", "-c", project.path, "--since", in_words(then)).returncode == 0
    backfilled = scores()
    assert {task for task, *_ in backfilled} == set(tasks)
    files = sorted((TRACES / recorded).glob("*.pb"))
    for order in (files, files[::-1]):
        assert {(s.task, s.id, s.score) for s in evaluate(order, config=project.path).scores} == backfilled
    recent = asyncio.run(recent_input(project))
    assert (any(batch.groups for batch in recent), any(batch.logs for batch in recent)) == (True, True)
    (project.folder / "scores-0.jsonl").unlink()
    project.drain()
    assert scores() == backfilled


async def recent_input(project):
    kafka = load_config(project.path).kafka()
    return [batch async for batch in recent_batches(kafka, 10, Counter())]


def test_backfill_waits_for_a_trace_that_is_about_to_close_and_leaves_an_open_session(kafka_project):
    project = with_window_tasks(kafka_project, "trace", "session", trace_quiet="3s")
    _, trace = turn("a1", 0)
    project.send([*trace, *make_trace()[:-1]])
    done = spanscore("backfill", "-c", project.path, "--since", "1h")
    assert (done.returncode, labels_by_trace(project), conversations(project)) == (
        0,
        expected_labels([trace]),
        [],
    )
    assert "sessions that are still open, and so are not scored: 1" in done.stderr
    assert (
        "trace/ids: about 1 evaluation"
        in spanscore("backfill", "-c", project.path, "--since", "1h", "--dry-run").stdout
    )


@pytest.mark.parametrize("scope", ["trace", "session"])
def test_a_resumed_backfill_passes_over_the_windows_that_it_delivered(kafka_project, scope):
    project = with_window_tasks(kafka_project, scope)
    send_at(project, turn("a1", 200), turn("b1", 100))
    state, arguments = project.folder / "state.json", ["backfill", "-c", project.path, "--since", "5h"]
    keep = (
        "import pathlib; pathlib.Path.unlink = lambda *_, **__: None; from spanscore.cli import main; main()"
    )
    subprocess.run(
        [sys.executable, "-c", keep, *arguments, "--state", state], check=True, capture_output=True
    )
    first = [score["id"] for score in project.scores()]
    assert spanscore(*arguments, "--state", state).returncode == 0
    assert [score["id"] for score in project.scores()] == [*first, first[1]]


def write_spans(folder, *traces):
    (folder / "spans.pb").write_bytes(make_request([span for trace in traces for span in trace]))
    return folder / "spans.pb"


def steps_in(scope):
    return {scope: {"scope": scope, "sample": "1%", "evaluators": ["steps"]}}


def test_eval_evicts_nothing_however_many_windows_its_files_hold(tmp_path):
    limits = {"max_memory": "20KB", "max_disk": "20KB"}
    configure(tmp_path, steps_in("trace") | steps_in("session"), windows=limits)
    traces = [make_trace(session=f"s{number % 150}") for number in range(300)]
    scattered = write_spans(tmp_path, *zip(*traces, strict=True))
    result = evaluate(scattered, config=tmp_path / "spanscore.yaml")
    assert [(summary.count, summary.skipped) for summary in result.summaries] == [(300, {}), (150, {})]
    assert [score.trace_id for score in result.scores[:300]] == [trace[0].trace_id.hex() for trace in traces]


def test_a_key_may_read_what_no_session_task_does(folder):
    (folder / "spanscore.yaml").write_text(
        "evaluators: {echo: {python: echo.py}}\ntasks: {s: {scope: session, sample: 1%, evaluators: [echo]}}"
    )
    spans = write_spans(folder, make_trace(answer="1", session="s", name="case 7"))
    assert [score.key for score in evaluate(spans, key="name").scores] == ["case 7"]


def test_an_unreadable_span_is_counted_though_no_task_is_of_span_scope(tmp_path):
    configure(tmp_path, steps_in("trace"))
    spans = write_spans(tmp_path, make_trace(), [make_span(span_id=b"short")])
    assert evaluate(spans, config=tmp_path / "spanscore.yaml").passed_over == {"unreadable spans": 1}


def test_preview_counts_traces_and_not_the_items_of_each_and_says_why_some_are_lost(folder):
    each = {"use": "echo", "name": "step", "each": "output", "variables": {"output": "spans[*].name"}}
    bindings = [each, "echo", {"use": "echo", "name": "again", "when": "echo.score < 1"}]
    config = {
        "evaluators": {"echo": {"python": "echo.py"}},
        "tasks": {"t": {"scope": "trace", "sample": "1%", "evaluators": bindings}},
        "windows": {"max_spans": 1500},
    }
    (folder / "spanscore.yaml").write_text(json.dumps(config))
    large = [make_trace(children=count) for count in (1200, 1600)]
    write_spans(folder, make_trace(), make_trace(), make_trace()[:-1], *large)
    shown = " ".join(command(folder, "preview", "spans.pb").stdout.split())
    assert "matched 3 of 5 traces 1 incomplete, 1 too large" in shown
    for words in ("6 items in all", "only when echo.score < 1", "lacks its root", "windows.max_spans"):
        assert words in shown
