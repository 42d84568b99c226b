import json
import subprocess

import pytest

from tests.support.daemon import COMMAND, answer, spanscore
from tests.support.evaluation import command
from tests.support.otlp import make_request, make_span


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


def test_eval_keeps_data_on_stdout_and_the_rest_on_stderr(folder):
    (folder / "a.csv").write_text("output\n1\nprint\nraise\n")
    done = spanscore("eval", "a.csv", "--format", "jsonl", "--send")
    assert done.returncode == 0, done.stderr
    assert [line["row"] for line in lines_of(done.stdout)] == [1, 2, 3]
    assert (folder / "sink.jsonl").read_text() == done.stdout
    assert r"echo | said \x1b[31m" in done.stderr
    assert "[red]no[/red]" in done.stderr


def test_eval_fails_a_gate_after_its_summary(folder):
    (folder / "a.csv").write_text("output\n0.5\n0.5\n")
    done = spanscore("eval", "a.csv", "--fail-under", "echo=0.9")
    assert done.returncode == 1
    assert "every score is the same" in done.stdout
    assert "echo: the mean, 0.5, is under 0.9" in done.stderr


def test_eval_debug_stops_at_a_breakpoint_and_shows_a_whole_traceback(folder):
    (folder / "a.csv").write_text("output\nsecret\n")
    (folder / "echo.py").write_text(
        "import json\ndef evaluate(output):\n    breakpoint()\n    json.loads(output)\n"
    )
    done = subprocess.run(
        [*COMMAND, "eval", "a.csv", "--debug"], input="p output.upper()\nc\n", capture_output=True, text=True
    )
    assert "'SECRET'" in done.stdout
    assert "in raw_decode" in done.stdout


def test_eval_names_the_columns_when_a_variable_finds_none(folder):
    (folder / "a.csv").write_text("question,answer\nq,1\n")
    done = spanscore("eval", "a.csv")
    assert done.returncode == 1
    assert "the columns are 'question', 'answer'" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--task", "mian"], "did you mean main?"),
        (["--fail-under", "0.9"], "write it like policy=0.9"),
        (["--map", "output=a"], "go with --evaluator"),
        (["--evaluator", "gone.py"], "--evaluator is gone.py; there is no file gone.py"),
        (["gone.csv"], "gone.csv cannot be read"),
    ],
)
def test_bad_usage_of_eval_exits_2(folder, arguments, message):
    (folder / "a.csv").write_text("output\n1\n")
    done = spanscore("eval", "a.csv", *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_preview_writes_each_match_and_shows_text_as_text(folder):
    spans = [answer("[bold]raise\x1b[2J"), answer(None), make_span()]
    (folder / "a.pb").write_bytes(make_request(spans))
    ready, skipped = lines_of(spanscore("preview", "a.pb", "--format", "jsonl").stdout)
    assert ready == {
        "task": "main",
        "evaluator": "echo",
        "name": "echo",
        "trace_id": spans[0].trace_id.hex(),
        "span_id": spans[0].span_id.hex(),
        "variables": {"output": "[bold]raise\x1b[2J"},
        "skipped": None,
    }
    assert skipped["skipped"]["reason"] == "missing_variable"
    table = spanscore("preview", "a.pb").stdout
    assert "2 of 3" in table
    assert r'output = "[bold]raise\u001b[2J"' in table


def test_fields_need_no_config(folder):
    (folder / "spanscore.yaml").unlink()
    (folder / "a.pb").write_bytes(make_request([answer("hi"), make_span()]))
    fields = lines_of(spanscore("preview", "a.pb", "--fields", "--format", "jsonl").stdout)
    assert {"path": "attributes.output.value", "count": 1, "type": "text", "sample": "hi"} in fields


def test_preview_reads_the_latest_records_and_joins_no_group(project):
    project.send(20, per_record=1, partition=0)
    latest = project.send(5, per_record=1, partition=0)
    done = spanscore("preview", "-c", project.path, "--records", 5, "--format", "jsonl")
    assert {line["span_id"] for line in lines_of(done.stdout)} == latest, done.stderr
    assert project.broker.committed(project.group, project.topic) == {}


@pytest.mark.parametrize("name", ["eval", "preview"])
def test_a_locale_that_cannot_encode_the_report_does_not_end_the_command(folder, name):
    (folder / "data.csv").write_text("output\nGröße\n1\n0\n", encoding="utf-8")
    done = command(folder, name, "data.csv", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "")
    assert "Read 3 rows" in done.stdout
