"""Each platform's file scores a span through the command line, with no SDK and no variable mapped."""

import json
from pathlib import Path

import pytest

import spanscore
from tests.support.evaluation import command, write_config
from tests.support.otlp import as_json, make_request, make_span

FILES = Path(__file__).parents[2] / "data" / "conventions"
QUESTION, ANSWER = "The capital, please?", "It is Paris."
REPLY = "llm.output_messages.0.message"
SPAN = {
    "openinference.span.kind": "LLM",
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.content": QUESTION,
    f"{REPLY}.role": "assistant",
    f"{REPLY}.content": ANSWER,
    f"{REPLY}.tool_calls.0.tool_call.function.name": "map",
    f"{REPLY}.tool_calls.0.tool_call.function.arguments": "{}",
    "metadata": '{"plan": "pro"}',
    "tenant": "acme",
}
PARAMS = {
    "arize_platform": {"terms": ["Par.s", "Lyon"]},
    "arize_row": {"limit": 2},
    "promptfoo_assertion": {"limit": 5},
    "pydantic_evaluator": {"limit": 20},
}

EXPECTED = {
    "arize_platform": {
        "arize_platform": {
            "score": 1,
            "label": "hit",
            "explanation": "looked",
            "metadata": {"found": ["Par.s"]},
        }
    },
    "arize_sdk": {"arize_sdk": {"score": 12, "label": "long", "explanation": QUESTION}},
    "arize_row": {"arize_row": {"score": 0, "label": "acme"}},
    "braintrust_handler": {"city": {"score": 0.5, "metadata": {"plan": "pro"}}},
    "langfuse_context": {
        "answered": {"score": 1, "label": "true", "explanation": QUESTION},
        "plan": {"label": "pro"},
        "tools": {"label": "map"},
        "online": {"score": 1},
    },
    "langfuse_redeclared": {"empty": {"score": 0, "label": "false"}, "n": {"score": 2}},
    "langsmith_online": {"score": {"score": 12}, "asked": {"score": 1, "label": "true"}},
    "lone_scorer": {"lone_scorer": {"score": 0, "metadata": {"violations": ["Paris"]}}},
    "mlflow_scorer": {
        "on_topic": {"score": 1, "label": "yes", "explanation": QUESTION},
        "short": {"score": 1, "label": "true"},
        "judged": {"error": {"type": "exception", "message": "ValueError('no judge')"}},
    },
    "opik_metric": {
        "lengths": {"score": 12, "explanation": QUESTION},
        "broken": {"error": {"type": "exception", "message": "no model"}},
    },
    "openai_grader": {"openai_grader": {"score": 0.75}},
    "promptfoo_assertion": {
        "promptfoo_assertion": {"score": 0.5, "label": "fail", "explanation": "acme"},
        "asked": {"score": 20},
    },
    "pydantic_evaluator": {
        "short": {"score": 1, "label": "true", "explanation": QUESTION},
        "plan": {"label": "pro"},
    },
    "langsmith_sdk": {"kind": {"score": 12, "explanation": "llm"}},
    "orq_log": {"orq_log": {"score": 1}},
    "phoenix_client": {
        "phoenix_client": {"score": 1, "label": "True", "explanation": "looked for the city by name"}
    },
    "phoenix_server": {"polite": {"label": "True"}, "plan": {"label": "pro"}, "length": {"score": 12}},
    "reward_kit_dicts": {"x": {"score": 1, "explanation": ANSWER}},
    "reward_kit_typed": {
        "overall": {"score": 2, "explanation": "assistant"},
        "brevity": {"score": 0.25, "explanation": "brief"},
        "tool": {"score": 1, "explanation": "map"},
        "style": {"score": 0, "explanation": "no style guide"},
    },
}
NAMES = sorted(path.stem for path in FILES.glob("*.py"))


def write_project(folder, names, **settings):
    write_config(
        folder, {n: {"python": str(FILES / f"{n}.py"), "params": PARAMS.get(n, {})} | settings for n in names}
    )
    silent = {key: value for key, value in SPAN.items() if not key.startswith(REPLY)}
    spans = [make_span(SPAN, span_id=b"answered"), make_span(silent, span_id=b"silent!!")]
    (folder / "spans.json").write_bytes(as_json(make_request(spans)))


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    write_project(folder := tmp_path_factory.mktemp("platforms"), NAMES)
    done = command(folder, "eval", "spans.json", "--format", "jsonl")
    assert done.stdout, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def scores_of(name, lines):
    keys = ("score", "label", "explanation", "metadata", "error")
    return {
        line["name"]: {key: line[key] for key in keys if line[key] not in (None, {})}
        for line in lines
        if line["evaluator"] == name and line["span_id"] == b"answered".hex()
    }


@pytest.mark.parametrize("name", NAMES)
def test_runs_unchanged(name, lines):
    assert scores_of(name, lines) == EXPECTED[name]


def test_a_run_has_the_whole_json_that_its_output_was_taken_from(tmp_path):
    (tmp_path / "cited.py").write_text(
        "def perform_eval(run): return {run['outputs']['output']: len(run['outputs'].get('sources', []))}"
    )
    config = {
        "evaluators": {"cited": {"python": "cited.py"}},
        "tasks": {"all": {"scope": "trace", "sample": "100%", "evaluators": ["cited"]}},
    }
    (tmp_path / "spanscore.yaml").write_text(json.dumps(config))
    chain = {
        "openinference.span.kind": "CHAIN",
        "output.value": json.dumps({"answer": ANSWER, "sources": [1, 2]}),
    }
    call = {key: value for key, value in SPAN.items() if "tool_calls" not in key}
    spans = [
        make_span(chain, span_id=b"the root", trace_id=b"t" * 16),
        make_span(call, span_id=b"the call", parent_id=b"the root", trace_id=b"t" * 16),
    ]
    (tmp_path / "spans.json").write_bytes(as_json(make_request(spans)))
    report = spanscore.evaluate(tmp_path / "spans.json", config=tmp_path / "spanscore.yaml")
    assert [(score.name, score.score) for score in report.scores] == [(ANSWER, 2)]


def test_a_span_without_a_reply_is_never_scored_as_empty(lines):
    assert [line["evaluator"] for line in lines if line["span_id"] == b"silent!!".hex()] == []
