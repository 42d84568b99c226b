"""docs/guides/judges.md, against a stand-in. Spans come from a file in place of the topic."""

import csv
import json
import re

from ruamel.yaml import YAML

from tests.judges.teaching import cases, teacher, verdict_on
from tests.support.daemon import answer, spanscore
from tests.support.otlp import make_request
from tests.support.provider import Answer
from tests.test_docs import GUIDES, blocks, commands

LABELS = {"good": "answered", "bad": "refused"}


def test_the_guide(tmp_path, provider):
    def run(*words):
        environment = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "key-8675309"}
        done = spanscore(
            *words, *(["--spans", "spans.pb"] if words[0] == "export" else []), cwd=tmp_path, env=environment
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    provider.default = lambda call: Answer({"label": LABELS[teacher(call).verdict["label"]]})
    config = YAML(typ="safe", pure=True).load(*blocks(GUIDES["judges"], "yaml"))
    config |= {
        "tasks": {"all": {"sample": "100%", "evaluators": ["refused"]}},
        "sinks": {"file": {"path": "scores.jsonl"}},
    }
    export, calibrate, report, export_more, distill = commands(GUIDES["judges"], "spanscore")
    (tmp_path / "spanscore.yaml").write_text(json.dumps(config))
    (tmp_path / "spans.pb").write_bytes(make_request([answer(text) for text, _ in cases(400)]))
    run("eval", "spans.pb", "--max-calls", "400", "--output", "scores.jsonl")

    run(*export)
    with (tmp_path / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"human": LABELS[verdict_on(row["output"])]} for row in csv.DictReader(file)]
    with (tmp_path / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    assert re.search(r"agreement +100%", run(*calibrate))
    assert re.search(r"people .*estimated from 100 labels", run(*report))

    run(*export_more)
    assert re.search(r"400 already in the dataset(.|\n)*calls saved +[78]\d", run(*distill))
    assert len(provider.calls) == 500
