import json
import subprocess
import time

import pytest
from confluent_kafka import Producer

from spanscore import BadInput, evaluate
from spanscore.commands.backfill.bookmark import read_bookmark
from spanscore.sources.period import Period, parse_period
from tests.support.daemon import COMMAND, answer, spanscore
from tests.support.otlp import make_request
from tests.support.wait import wait_until

HOUR = 3600


def backfill(project, *arguments):
    return spanscore("backfill", "-c", project.path, *arguments)


def send_aged(project, *hours):
    """One span for each age, in that order. Returns their ids."""
    producer, spans = Producer({"bootstrap.servers": project.broker.address}), [answer() for _ in hours]
    for span, age in zip(spans, hours, strict=True):
        producer.produce(
            project.topic, make_request([span]), timestamp=int((time.time() - age * HOUR) * 1000)
        )
    assert producer.flush(30) == 0
    return [span.span_id.hex() for span in spans]


def test_backfill_and_eval_give_the_daemons_scores_and_leave_its_group_alone(project):
    project.configure(tasks={"all": {"sample": "50%"}})
    spans = [answer("x" * n) for n in range(200)]
    project.send(spans)
    project.broker.produce(project.topic, [b"rubbish"])
    estimate = backfill(project, "--since", "1h", "--dry-run")
    assert project.scores() == []
    done = backfill(project, "--since", "1h")
    assert done.returncode == 0, done.stderr
    assert "bad records (not_otlp): 1" in done.stdout
    assert project.broker.committed(project.group, project.topic) == {}
    assert not list(project.folder.glob(".spanscore*"))
    backfilled = {score["id"]: score for score in project.scores()}
    assert f"all/length: {len(backfilled)} evaluations" in estimate.stdout

    (project.folder / "scores-0.jsonl").unlink()
    project.drain()
    assert {score["id"]: score for score in project.scores()} == backfilled
    (project.folder / "a.pb").write_bytes(make_request(spans))
    offline = evaluate(project.folder / "a.pb", config=project.path, sampled=True)
    assert {score.id for score in offline.scores} == backfilled.keys()


def test_the_range_is_by_record_time_whatever_the_order(kafka_project):
    ids = send_aged(kafka_project, 9, 5, 1, 8, 4)
    done = backfill(kafka_project, "--since", "6h", "--until", "2h")
    assert kafka_project.scored_ids() == {ids[1], ids[4]}
    assert "retention" not in done.stderr
    empty = backfill(kafka_project, "--since", "1m")
    assert (empty.returncode, "nothing was scored" in empty.stderr) == (1, True)


def test_it_says_when_retention_has_cut_the_range_short(kafka_project):
    send_aged(kafka_project, 9, 5, 1)
    kafka_project.broker.delete_records(kafka_project.topic, 0, 1)
    assert "retention has cut the range short" in backfill(kafka_project, "--since", "10h").stderr
    assert "retention" not in backfill(kafka_project, "--since", "2h").stderr


def test_a_large_range_is_estimated_and_a_limit_is_exact(project):
    project.send(5000, per_record=1)
    estimate = backfill(project, "--since", "1h", "--dry-run").stdout
    assert "all/length: about 5,000 evaluations" in estimate
    assert backfill(project, "--since", "1h", "--limit", 7).returncode == 0
    assert len(project.scores()) == 7


def test_it_resumes_after_kill_9_and_loses_nothing(project):
    """The evaluator hangs on one span, so the kill lands after some deliveries and before others."""
    project.evaluator(
        "length", "def evaluate(output):\n    while output == 'hang':\n        pass\n    return 1\n"
    )
    project.configure(sandbox={"timeout": "60s"})
    spans = [answer(attributes={"padding": "x" * 50_000}) for _ in range(300)]
    ids = project.send([*spans, answer("hang")], partition=0)
    state = project.folder / "state.json"
    arguments = ["--since", "1h", "--state", state]
    with subprocess.Popen([*COMMAND, "backfill", "-c", project.path, *arguments]) as process:
        wait_until(lambda: state.exists() and any(json.loads(state.read_text())["taken"].values()))
        process.kill()
    delivered = len(project.scores())
    assert json.loads(state.read_text())["taken"]["all/length"] <= delivered < len(ids)

    project.send(1)
    project.configure(sandbox={"timeout": "500ms"})
    done = backfill(project, *arguments)
    assert (done.returncode, "resuming" in done.stderr) == (0, True)
    assert project.scored_ids() == ids
    assert len(project.scores()) - delivered < len(ids)
    assert not state.exists()


@pytest.mark.parametrize(
    ("content", "message"), [('{"format": 2}', "its format is 2"), ("{", "not the state")]
)
def test_a_state_file_that_cannot_be_trusted_is_refused(tmp_path, content, message):
    (tmp_path / "state").write_text(content)
    with pytest.raises(BadInput, match=message):
        read_bookmark(tmp_path / "state", "request")


def test_times_are_ages_or_moments_in_utc():
    assert parse_period("1970-01-01T02:00+01:00", "1h", now=5 * HOUR) == Period(HOUR * 1000, 4 * HOUR * 1000)
    assert parse_period("1970-01-01 01:00", None, now=5 * HOUR) == Period(HOUR * 1000, None)
    for since, until, message in [
        ("24", None, "such as"),
        ("1h", "2h", "not after"),
        ("1971-01-01", None, "future"),
    ]:
        with pytest.raises(BadInput, match=message):
            parse_period(since, until, now=5 * HOUR)
