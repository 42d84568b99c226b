"""The guides' commands, on scores that the daemon wrote to the Kafka sink."""

import json
import re
import time

import pytest
from ruamel.yaml import YAML

from tests.support.daemon import Project, answer, spanscore
from tests.support.otlp import make_request
from tests.test_docs import ROOT, blocks, commands

RELEASE, REGRESSION = (ROOT / "docs" / "guides" / name for name in ("release.md", "regression-gate.md"))
POLICY = "def evaluate(output): return {'score': (ok := output == 'fine'), 'label': ['fail', 'pass'][ok]}"


def run(project, words):
    """The guides' fixed time is replaced by one that is sure to be past."""
    return spanscore(*(re.sub(r"2027-\S+", "1h", word) for word in words), cwd=project.folder)


@pytest.fixture(scope="module")
def project(tmp_path_factory, apache_kafka):
    with Project(tmp_path_factory.mktemp("guides"), apache_kafka) as made:
        settings = YAML(typ="safe").load(blocks(RELEASE, "yaml")[0])
        made.evaluator("policy", POLICY)
        made.configure(sinks={"file": None}, evaluators={"length": None}, tasks={"all": None})
        made.configure(**settings, evaluators={"policy": {"python": "policy.py"}})
        made.configure(sinks={"kafka": {"topic": apache_kafka.create_topic()}})
        for version, bad in (("v1", 84), ("v2", 156)):
            spans = [
                answer(
                    "leak" if n < bad else "fine",
                    {
                        "openinference.span.kind": "LLM",
                        "input.value": f"q{n}",
                        "session.id": f"{version}-{n}",
                    },
                    start_ns=time.time_ns() - 2 * 10**9,
                )
                for n in range(1200)
            ]
            resource = {"service.version": version}
            apache_kafka.produce(made.topic, [make_request(spans[n::4], resource) for n in range(4)])
        made.drain()
        yield made


def test_the_release_guide(project):
    ask, gate = commands(RELEASE, "spanscore")
    shown = re.search(r"```\n(answers / .*?)```", RELEASE.read_text(), re.DOTALL)[1]
    assert " ".join(shown.split()) in " ".join(run(project, ask).stdout.split())
    failed = run(project, gate)
    assert (failed.returncode, "v2 is worse than v1 by 0.06" in failed.stderr) == (1, True)

    template = YAML(typ="safe").load(blocks(RELEASE, "yaml")[1])
    pod = template["spec"]["metrics"][0]["provider"]["job"]["spec"]["template"]["spec"]
    values = {"{{args.since}}": "1h", "{{args.stable}}": "v2", "{{args.canary}}": "v1", "/etc/spanscore": "."}
    words = [
        re.sub("|".join(map(re.escape, values)), lambda m: values[m[0]], w)
        for w in pod["containers"][0]["args"]
    ]
    passed = run(project, [*words, "--format", "json"])
    (score,) = json.loads(passed.stdout)["scores"]
    assert (passed.returncode, [group["verdict"] for group in score["groups"]]) == (0, ["better", None])


def test_the_regression_guide(project, monkeypatch):
    export, before, compare = commands(REGRESSION, "spanscore")
    assert run(project, export).stdout == "Wrote 50 cases to cases.jsonl\n"
    assert "fail 50" in run(project, before).stdout

    monkeypatch.chdir(project.folder)
    example = {"my_app": lambda question: "fine" if question.startswith("q") else "leak"}
    exec(*blocks(REGRESSION, "python"), example)
    example["test_the_worst_cases_stay_mended"]()

    cases = (project.folder / "cases.jsonl").read_text()
    (project.folder / "today.jsonl").write_text(cases.replace('"leak"', '"fine"'))
    better = run(project, compare)
    assert (better.returncode, "better" in better.stdout) == (0, True)
