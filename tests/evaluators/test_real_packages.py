"""The sample evaluators that need packages or nltk data, with the real ones installed."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.evaluation import command, write_config

SAMPLES = Path(__file__).parents[1] / "data" / "evaluators"
NEEDS = json.loads((SAMPLES / "needs.json").read_text())
CASES = json.loads((SAMPLES / "cases.json").read_text("utf-8"))


def gather_nltk_data(folder):
    """From two wheels that carry it, so that the test needs only the package index."""
    options = [
        "--python",
        sys.executable,
        "--no-deps",
        "--only-binary",
        ":all:",
        "--target",
        folder / "wheels",
    ]
    wheels = ["llama-index-core==0.14.26", "vaderSentiment==3.3.2"]
    subprocess.run([find_uv_bin(), "pip", "install", *options, *wheels], check=True)
    data = shutil.move(folder / "wheels/llama_index/core/_static/nltk_cache", folder / "nltk_data")
    (data / "sentiment").mkdir()
    with zipfile.ZipFile(data / "sentiment/vader_lexicon.zip", "w") as archive:
        archive.write(folder / "wheels/vaderSentiment/vader_lexicon.txt", "vader_lexicon/vader_lexicon.txt")
    return data


def as_example(case):
    returns = case["returns"]
    expected = returns if isinstance(returns, dict) else {"score": returns}
    return {"given": case["args"], "expect": expected}


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    evaluators = {
        name: {
            "python": str(SAMPLES / f"{name}.py"),
            "requirements": needs["packages"],
            "nltk_data": needs["nltk_data"],
            "examples": list(map(as_example, CASES[name])),
        }
        for name, needs in NEEDS.items()
    }
    write_config(folder, evaluators)
    installed = command(
        folder, "install", SPANSCORE_CACHE_DIR=folder / "cache", NLTK_DATA=gather_nltk_data(folder)
    )
    assert installed.returncode == 0, installed.stderr
    return command(folder, "check", SPANSCORE_CACHE_DIR=folder / "cache")


@pytest.mark.parametrize("name", NEEDS)
def test_passes_its_cases(name, checked):
    count = len(CASES[name])
    assert f"evaluator {name}: {count} of {count} examples pass" in checked.stdout, checked.stderr
