"""Each vendor's metrics give in the jail what they give in plain Python, imported or called by hand."""

import json
import subprocess
import sys

import pytest

from spanscore_sandbox.libraries import ENVIRONMENT, OFFLINE
from tests.interop.evaluators.shipped import VENDORS

pytestmark = [pytest.mark.interop, pytest.mark.timeout(1200)]

IN_PLAIN_PYTHON = """
import inspect, json, sys
scores = []
for code, row in json.load(sys.stdin):
    exec(code, names := {})
    evaluate = names["evaluate"]
    result = evaluate(*(row[name] for name in inspect.signature(evaluate).parameters))
    result = result[0] if isinstance(result, list) else result
    scores.append(float(getattr(result, "value", getattr(result, "score", result))))
print(json.dumps(scores))
"""


def in_plain_python(metrics, packages, folder):
    done = subprocess.run(
        [sys.executable, "-S", "-c", IN_PLAIN_PYTHON],
        input=json.dumps([(metric.wrapped(), metric.row) for metric in metrics]),
        env=ENVIRONMENT | OFFLINE | {"PYTHONPATH": str(packages), "HOME": str(folder)},
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("vendor", VENDORS)
def test_they_score_as_in_plain_python(vendor, tmp_path, spanscore):
    requirements, metrics = VENDORS[vendor]
    evaluators = {}
    for number, metric in enumerate(metrics):
        for form, params in (("imported", metric.params), ("wrapped", {})):
            (tmp_path / f"{form}{number}.py").write_text(getattr(metric, form)())
            evaluators[f"{form}{number}"] = {
                "python": f"{form}{number}.py",
                "params": params,
                "requirements": requirements,
            }
    tasks = {name: {"sample": "100%", "evaluators": [name]} for name in evaluators}
    (tmp_path / "spanscore.yaml").write_text(json.dumps({"evaluators": evaluators, "tasks": tasks}, indent=1))
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(metric.row) + "\n" for metric in metrics))
    packages = spanscore("install").split()[-1]

    lines = spanscore("eval", "rows.jsonl", "--format", "jsonl").splitlines()

    scores = {}
    for line in map(json.loads, lines):
        scores.setdefault((line["evaluator"], line["row"]), line["error"] or line["score"])
    right = in_plain_python(metrics, packages, tmp_path)
    for form in ("imported", "wrapped"):
        found = [(metric.name, scores.get((f"{form}{n}", n + 1))) for n, metric in enumerate(metrics)]
        assert found == [
            (metric.name, pytest.approx(score)) for metric, score in zip(metrics, right, strict=True)
        ]
