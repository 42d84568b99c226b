import json

import pytest

from tests.support.daemon import Project

ECHO = """
def evaluate(output):
    if output == "raise":
        raise ValueError("[red]no[/red]")
    if output == "print":
        print("said \\x1b[31m")
    if output == "pass":
        return None
    try:
        return {"score": float(output), "explanation": output}
    except ValueError:
        return {"label": "words", "explanation": output}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with a config whose one task gives each `output` back as its score."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "echo.py").write_text(ECHO)
    config = {
        "kafka": {"brokers": "${BROKERS_THAT_A_LAPTOP_LACKS}"},
        "sinks": {"file": {"path": "sink.jsonl"}},
        "evaluators": {"echo": {"python": "echo.py"}},
        "tasks": {"main": {"filter": "span_kind = 'AGENT'", "sample": "10%", "evaluators": ["echo"]}},
    }
    (tmp_path / "spanscore.yaml").write_text(json.dumps(config))
    return tmp_path


@pytest.fixture
def project(tmp_path, broker):
    with Project(tmp_path, broker, partitions=2) as made:
        yield made


@pytest.fixture
def kafka_project(tmp_path, apache_kafka):
    with Project(tmp_path, apache_kafka, partitions=1) as made:
        yield made
