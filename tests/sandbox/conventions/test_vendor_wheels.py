"""Compares the stand-ins with the vendors' newest wheels, which are read and never imported."""

import ast
import inspect
import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from spanscore_sandbox.conventions import stand_in_module

pytestmark = pytest.mark.skipif(not os.environ.get("TEST_VENDOR_WHEELS"), reason="set TEST_VENDOR_WHEELS=1")

PACKAGES = ["arize", "arize-phoenix-evals", "braintrust", "langsmith", "mlflow-skinny", "opik", "reward-kit"]


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    options = ["--python", sys.executable, "--no-deps", "--only-binary", ":all:", "--target", folder]
    subprocess.run([find_uv_bin(), "pip", "install", *options, *PACKAGES], check=True)
    return folder


def real_parameters(path, name):
    """Whether each is required, in order: from `__init__`, or else from the annotated fields."""
    body = next(node for node in ast.parse(path.read_bytes()).body if getattr(node, "name", "") == name).body
    if init := next((node.args for node in body if getattr(node, "name", "") == "__init__"), None):
        defaults = [None] * (len(init.args) - len(init.defaults)) + init.defaults + init.kw_defaults
        return {
            a.arg: d is None
            for a, d in zip(init.args + init.kwonlyargs, defaults, strict=True)
            if a.arg != "self"
        }
    fields = {
        node.target.id: node.value and ast.unparse(node.value)
        for node in body
        if isinstance(node, ast.AnnAssign)
    }
    return {
        name: not value or (value.startswith("Field(") and "default" not in value)
        for name, value in fields.items()
    }


@pytest.mark.parametrize(
    ("module", "name", "defined_in"),
    [
        ("arize.experiments.evaluators.types", "EvaluationResult", None),
        ("braintrust.score", "Score", None),
        ("langsmith.evaluation.evaluator", "EvaluationResult", None),
        ("mlflow.entities.assessment", "Feedback", None),
        ("mlflow.entities", "AssessmentError", "mlflow.entities.assessment_error"),
        ("mlflow.entities", "AssessmentSource", "mlflow.entities.assessment_source"),
        ("opik.evaluation.metrics.base_metric", "BaseMetric", None),
        ("opik.evaluation.metrics.score_result", "ScoreResult", "_opik._score_result"),
        ("phoenix.evals.evaluators", "Score", None),
        ("reward_kit.models", "EvaluateResult", None),
        ("reward_kit.models", "Message", None),
        ("reward_kit.models", "MetricResult", None),
        ("reward_kit.models", "StepOutput", None),
    ],
)
def test_a_stand_in_takes_what_the_real_class_takes(wheels, module, name, defined_in):
    real = real_parameters(wheels / f"{(defined_in or module).replace('.', '/')}.py", name)
    kind = getattr(stand_in_module(module), name)
    if hasattr(kind, "model_dump"):
        assert {field: not hasattr(kind, field) for field in kind.__annotations__} == real
        return
    ours = inspect.signature(kind).parameters.values()
    assert {p.name: p.default is p.empty for p in ours if p.kind is not p.VAR_KEYWORD} == real
    positional = [p.name for p in ours if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert positional == list(real)[: len(positional)]
