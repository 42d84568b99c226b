"""The manual's examples work, and its links lead somewhere."""

import json
import re
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from spanscore.config.settings import Settings
from tests.support.daemon import answer, spanscore
from tests.support.otlp import make_request
from tests.support.plans import config_from

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BUILTIN = {"builtin": "json_parseable"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def as_config(example):
    """An example may be whole sections, some tasks, or one task's evaluators."""
    if isinstance(example.get("evaluators"), list):
        example = {"task": {"sample": "1%"} | example}
    return example if example.keys() <= Settings.model_fields.keys() else {"tasks": example}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        if page.stem != "deploy"  # Those are the chart's values.
        for number, text in enumerate(blocks(page, "yaml"))
    ],
)
def test_each_config_example_is_valid(tmp_path, text):
    config = as_config(YAML(typ="safe").load(text))
    entries = [entry for task in config.get("tasks", {}).values() for entry in task["evaluators"]]
    used = {entry if isinstance(entry, str) else entry["use"]: BUILTIN for entry in entries}
    config["evaluators"] = (used or {"any": BUILTIN}) | config.get("evaluators", {})
    for name in re.findall(r"python: ([\w/]+\.py)", text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    environment = dict.fromkeys(re.findall(r"\$\{(\w+)", text), "http://localhost")
    assert config_from(tmp_path, json.dumps(config), environment).settings.evaluators


def test_the_readmes_evaluator_and_config_score_spans(tmp_path):
    (tmp_path / "evaluators").mkdir()
    (tmp_path / "evaluators" / "policy.py").write_text(*blocks(PAGES[0], "python"))
    (tmp_path / "spanscore.yaml").write_text(*blocks(PAGES[0], "yaml"))
    said = [
        {"openinference.span.kind": "LLM", "llm.output_messages.0.message.content": t}
        for t in ("Hi", "Heron")
    ]
    (tmp_path / "spans.pb").write_bytes(make_request([answer(None, attributes) for attributes in said]))
    lines = spanscore("eval", "spans.pb", "--format", "jsonl", cwd=tmp_path).stdout.splitlines()
    assert [json.loads(line)["score"] for line in lines] == [1, 0]


def test_getting_started_can_be_followed(tmp_path):
    page = ROOT / "docs" / "getting-started.md"
    lines = "".join(blocks(page, "sh")).splitlines()
    init, check, gate = [shlex.split(x)[1:] for x in lines if re.match("spanscore (init|check|eval)", x)]
    assert spanscore(*init, cwd=tmp_path).returncode == 0
    (tmp_path / init[1] / "answers.csv").write_text(*blocks(page, "csv"))
    assert [spanscore(*command, cwd=tmp_path / init[1]).returncode for command in (check, gate)] == [0, 0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], path
