"""Small evaluators of other platforms, each with the scores that its platform gives."""

from pathlib import Path

import pytest

import spanscore

CASES = Path(__file__).parents[1] / "data" / "evaluator-cases"


@pytest.mark.parametrize(
    ("file", "rows", "scores"),
    [
        ("csv-json-cell/ev.py", "rows.csv", [2, 0]),
        ("langsmith-inputs/ev.py", "rows.jsonl", [1]),
        ("orq-tool-calls/ev.py", "rows.jsonl", [0]),
        ("promptfoo-context/ev.py", "rows.jsonl", [0]),
        ("rk-invalid-mean/ev.py", "rows.jsonl", [1, 0, 0]),
        ("rk-kwargs/ev.py", "rows.jsonl", [1]),
        *((f"rk-stand-ins/{name}.py", "rows.jsonl", [1]) for name in ("union", "extra", "dump", "module")),
    ],
)
def test_a_dataset_gets_the_platforms_scores(file, rows, scores):
    report = spanscore.evaluate((CASES / file).with_name(rows), evaluator=str(CASES / file))
    assert [score.error or score.score for score in report.scores] == scores


def test_orqs_messages_leave_out_the_graded_reply():
    folder = CASES / "orq-messages"
    report = spanscore.evaluate(folder / "spans.pb", config=folder / "spanscore.yaml")
    assert [score.score for score in report.scores] == [1]
