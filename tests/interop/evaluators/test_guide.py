"""Each part of docs/guides/local-model.md, with its own files and commands."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.evaluation import write_config
from tests.support.provider import Answer, Provider

pytestmark = [pytest.mark.interop, pytest.mark.timeout(1800)]

INTRO, SIMILARITY, CLASSIFIER, RAGAS = (
    (Path(__file__).parents[3] / "docs/guides/local-model.md").read_text().split("\n## ")
)


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture
def follow(tmp_path, spanscore):
    """Gives the score line of the part's last command."""

    def follow(part, **environment):
        (tmp_path / "evaluators").mkdir()
        (tmp_path / "rows.csv").write_text(*blocks(INTRO, "csv"))
        (tmp_path / "spanscore.yaml").write_text(*blocks(part, "yaml"))
        for code in blocks(part, "python"):
            (tmp_path / code.split()[1]).write_text(code)
        *steps, last = map(shlex.split, "".join(blocks(part, "sh")).replace("\\\n", "").splitlines())
        for program, *arguments in steps:
            if program == "spanscore":
                spanscore(*arguments)
            else:
                subprocess.run(
                    [Path(sys.executable).with_name(program), *arguments], cwd=tmp_path, check=True
                )
        return json.loads(spanscore(*last[1:], "--format", "jsonl", **environment))

    return follow


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def asking(provider):
    return {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "key-8675309"}


def test_semantic_similarity(follow):
    line = follow(SIMILARITY)
    assert (line["score"], line["label"]) == (pytest.approx(0.355, abs=0.02), "fail")


def test_a_classifier(follow):
    assert follow(CLASSIFIER)["score"] > 0.99


def test_a_ragas_metric_asks_its_provider(follow, provider):
    verdicts = [{"statement": "s", "reason": "r", "verdict": verdict} for verdict in (1, 0, 0, 0)]
    provider.script(Answer({"statements": ["s"] * 4}), Answer({"statements": verdicts}))
    line = follow(RAGAS, **asking(provider))
    assert (line["score"], line["error"]) == (0.25, None)
    assert [call.headers["authorization"] for call in provider.calls] == ["Bearer key-8675309"] * 2
    assert "We open at 9 am." in provider.calls[1].prompt


def test_an_autoevals_judge_gets_every_variable_of_its_prompt(tmp_path, spanscore, provider):
    (tmp_path / "facts.py").write_text(
        "import autoevals, openai\nmetric = autoevals.Factuality(client=openai.OpenAI(), model='m')"
    )
    (tmp_path / "rows.csv").write_text(*blocks(INTRO, "csv"))
    unjailed = {"isolation": "none", "env": list(asking(provider))}
    write_config(
        tmp_path,
        {"facts": {"python": "facts.py", "requirements": ["autoevals", "openai"], "sandbox": unjailed}},
    )
    call = {"name": "select_choice", "arguments": json.dumps({"choice": "B", "reasons": "It adds a wish."})}
    message = {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]}
    provider.default = Answer(body=json.dumps({"choices": [{"index": 0, "message": message}]}))
    spanscore("install")

    line = json.loads(spanscore("eval", "rows.csv", "--format", "jsonl", **asking(provider)))

    assert (line["score"], line["explanation"]) == (0.6, "It adds a wish.")
    assert all(
        text in provider.calls[0].prompt for text in ("When do you open?", "The shop opens", "see you")
    )
