"""Real SDKs score as their stand-ins do, and heavy packages run in the jail."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.sandbox.conventions.test_platforms import EXPECTED, scores_of, write_project
from tests.support.evaluation import write_config

pytestmark = [pytest.mark.interop, pytest.mark.timeout(1800)]

CASES = Path(__file__).parents[2] / "data" / "evaluator-cases"
SDKS = {
    "arize": ["arize_platform", "arize_sdk"],
    "arize-phoenix-evals": ["phoenix_client"],
    "braintrust": ["braintrust_handler"],
    "langsmith": ["langsmith_sdk"],
    "mlflow-skinny pandas": ["mlflow_scorer"],
    "opik nltk scipy": ["opik_metric"],
    "pydantic-evals": ["pydantic_evaluator"],
    "reward-kit": ["reward_kit_dicts", "reward_kit_typed"],
}


def scored(spanscore, *arguments):
    return [json.loads(line) for line in spanscore("eval", *arguments, "--format", "jsonl").splitlines()]


def verdicts(lines):
    return [line["error"] or line["score"] for line in lines]


@pytest.mark.parametrize("sdk", SDKS)
def test_a_declared_sdk_takes_the_stand_ins_place(sdk, tmp_path, spanscore):
    write_project(tmp_path, SDKS[sdk], requirements=sdk.split())
    spanscore("install")
    lines = scored(spanscore, "spans.json")
    for name in SDKS[sdk]:
        found, right = (
            [(s.get("score"), s.get("label")) for s in scores.values()]
            for scores in (scores_of(name, lines), EXPECTED[name])
        )
        assert found == right, lines


def test_a_deepeval_metric_of_ones_own_reads_a_csv(tmp_path, spanscore):
    (tmp_path / "tools.py").write_text("""
from deepeval.metrics import BaseMetric

class UsesTools(BaseMetric):
    def __init__(self, threshold=0.9):
        self.threshold = threshold

    def measure(self, test_case):
        wanted = [tool.name for tool in test_case.expected_tools]
        self.score = sum(tool.name in wanted for tool in test_case.tools_called) / len(wanted)
        self.reason = test_case.retrieval_context[1]
        return self.score
""")
    header = "output,tool_calls,expected_tools,retrieval_context"
    (tmp_path / "rows.csv").write_text(f"""{header}\nHi,[{{'name': 'a'}}],"['a', 'b']",['x' 'y']\n""")
    write_config(tmp_path, {"tools": {"python": "tools.py", "requirements": ["deepeval"]}})
    spanscore("install")
    (line,) = scored(spanscore, "rows.csv")
    assert (line["score"], line["label"], line["explanation"]) == (0.5, "fail", "y")


@pytest.mark.parametrize(
    ("case", "name", "rows", "scores"),
    [
        ("pandas-first-call", "table", None, [1, 1, 1]),
        ("ragas-devnull", "e", [{"output": "a"}], [1]),
        ("fireworks-root-pyproject", "mood", [{"messages": [{"role": "user", "content": "Awful"}]}], [1]),
    ],
)
def test_a_case_that_needs_packages(case, name, rows, scores, tmp_path, spanscore):
    shutil.copytree(CASES / case, tmp_path, dirs_exist_ok=True)
    if rows:
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    spanscore("install")
    assert verdicts(scored(spanscore, "rows.jsonl", "--evaluator", name)) == scores


def test_scikit_learn_finds_no_threads_to_limit(tmp_path, spanscore):
    code = (
        "from sklearn.cluster import KMeans\ndef evaluate(output): return KMeans(1).fit([[0], [2]]).inertia_"
    )
    (tmp_path / "spread.py").write_text(code)
    (tmp_path / "rows.csv").write_text("output\na")
    write_config(tmp_path, {"spread": {"python": "spread.py", "requirements": ["scikit-learn"]}})
    spanscore("install")
    assert verdicts(scored(spanscore, "rows.csv")) == [2]


def test_spacy_loads_a_model_from_a_wheel(tmp_path, spanscore, wheels):
    shutil.copytree(CASES / "spacy-load", tmp_path, dirs_exist_ok=True)
    (tmp_path / "rows.jsonl").write_text('{"output": "Angela Merkel visited Paris."}')
    spanscore("install", UV_FIND_LINKS=wheels)
    assert verdicts(scored(spanscore, "rows.jsonl", "--evaluator", "names")) == [2]


@pytest.fixture
def wheels(tmp_path):
    """spaCy publishes its models outside the package index, so conda-forge's is packed as a wheel."""
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    prefix, package = tmp_path / "conda", "spacy-model-en_core_web_sm=3.8.0"
    subprocess.run(
        ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "--no-deps", package], check=True
    )
    folder = next(prefix.rglob("en_core_web_sm-3.8.0.dist-info")).parent
    (folder / "en_core_web_sm-3.8.0.dist-info" / "RECORD").write_text("")
    packed = shutil.make_archive(tmp_path / "wheels" / "model", "zip", folder)
    return Path(packed).rename(tmp_path / "wheels" / "en_core_web_sm-3.8.0-py3-none-any.whl").parent


def test_torch_and_sentence_transformers_run_on_a_model_from_the_hub(tmp_path, spanscore):
    (tmp_path / "near.py").write_text("""
from sentence_transformers import SentenceTransformer

class Near:
    def __init__(self, model):
        self.model = SentenceTransformer(model)

    def evaluate(self, output, expected):
        return self.model.similarity(*self.model.encode([output, expected])).item()
""")
    model = {
        "huggingface": "sentence-transformers/all-MiniLM-L6-v2",
        "revision": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
        "files": ["*.json", "model.safetensors"],
    }
    near = {
        "python": "near.py",
        "requirements": ["sentence-transformers"],
        "params": {"model": model},
        "sandbox": {"memory": "1GB"},
    }
    write_config(tmp_path, {"near": near, "builtin": {"builtin": "semantic_similarity"}})
    pairs = [
        ("A man eats food.", "A man is eating bread."),
        ("Open at nine.", "Cats purr."),
        ("word " * 900, "é"),
    ]
    (tmp_path / "rows.jsonl").write_text(
        "\n".join(json.dumps({"output": a, "expected": b}) for a, b in pairs)
    )
    spanscore("install")
    lines = sorted(scored(spanscore, "rows.jsonl"), key=lambda line: (line["evaluator"], line["row"]))
    assert verdicts(lines[:3]) == pytest.approx(verdicts(lines[3:]), abs=0.02)
    assert lines[0]["score"] > 0.6 > 0.2 > lines[1]["score"]
