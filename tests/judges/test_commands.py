import csv
import json

import pytest

from tests.support.daemon import Project, answer, spanscore
from tests.support.otlp import START_NS, make_request
from tests.support.provider import judge


@pytest.fixture
def folder(tmp_path, provider):
    example = {"given": {"output": "Hi"}, "expect": {"label": "good"}}
    judged = judge(price={"input": 1000, "output": 0}, budget={"calls_per_day": 1000}) | {
        "examples": [example]
    }
    config = {
        "providers": {"main": provider.settings(base_url="${URL}")},
        "evaluators": {"json": {"builtin": "json_parseable"}, "judged": judged},
        "tasks": {
            "t": {"sample": "10%", "evaluators": ["json", {"use": "judged", "when": "json.score = 0"}]}
        },
    }
    (tmp_path / "spanscore.yaml").write_text(json.dumps(config))
    spans = [answer("1" if n < 5 else "x" * 400, start_ns=START_NS + n * 10**9) for n in range(21)]
    (tmp_path / "spans.pb").write_bytes(make_request(spans))
    return tmp_path


def test_check_calls_a_judge_only_when_asked(folder, provider):
    assert spanscore("check", cwd=folder, env={"URL": provider.url}).returncode == 0
    assert not provider.calls
    result = spanscore("check", "--judges", cwd=folder, env={"URL": provider.url})
    assert ("judged: 1 of 1 examples pass" in result.stdout, len(provider.calls)) == (True, 1)


def test_eval_stops_at_max_calls_says_so_and_fails_a_gate(folder, provider):
    options = ["--max-calls", "7", "--format", "jsonl", "--fail-under", "judged=0.5"]
    result = spanscore("eval", "spans.pb", *options, cwd=folder, env={"URL": provider.url})
    lines = [line for line in map(json.loads, result.stdout.splitlines()) if line["name"] == "judged"]
    assert (result.returncode, len(lines), len(provider.calls)) == (1, 7, 7)
    assert lines[0]["usage"]["cost"] == 0.1
    assert "--max-calls" in result.stderr


def test_eval_fails_if_it_judged_only_some_rows_and_writes_their_usage_to_csv(folder, provider):
    result = spanscore(
        "eval", "spans.pb", "--max-calls", "7", "-o", "out.csv", cwd=folder, env={"URL": provider.url}
    )
    assert (result.returncode, "7 of 16" in result.stdout) == (1, True)
    assert "only 7 of 16 were scored" in result.stderr
    with (folder / "out.csv").open(encoding="utf-8-sig") as file:
        judged = [row for row in csv.DictReader(file) if row["name"] == "judged"]
    assert [json.loads(row["usage"])["cost"] for row in judged] == [0.1] * 7


def test_eval_never_falls_back_to_another_host_for_want_of_a_variable(folder):
    result = spanscore("eval", "spans.pb", cwd=folder)
    assert (result.returncode, "environment variable URL" in result.stderr) == (2, True)


def test_preview_estimates_a_days_calls_and_cost_with_no_key_and_no_call(folder, provider):
    words = " ".join(spanscore("preview", "spans.pb", cwd=folder).stdout.split())
    assert "20 s, 8,640 calls a day, of which the budget allows 1,000, costing 229.00" in words
    assert not provider.calls


def test_backfill_keeps_its_place_when_it_stops_at_max_calls(tmp_path, apache_kafka, provider):
    with Project(tmp_path, apache_kafka) as project:
        tasks = {"all": {"evaluators": ["judged"]}}
        project.configure(
            providers={"main": provider.settings()}, evaluators={"judged": judge()}, tasks=tasks
        )
        sent = project.send(30)
        stopped = spanscore("backfill", "-c", project.path, "--since", "1h", "--max-calls", "10")
        assert (len(provider.calls), "stopped at --max-calls" in stopped.stderr) == (10, True)
        resumed = spanscore("backfill", "-c", project.path, "--since", "1h")
        assert ("resuming" in resumed.stderr, project.scored_ids()) == (True, sent)
