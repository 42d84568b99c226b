import json

import pytest

from spanscore import BadInput, evaluate
from spanscore.sources.rows import Row
from spanscore.tasks.paths import parse_path

CHAT = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
REPLY = [{"message.role": "assistant", "message.content": "a"}]
RESPONSE = {"choices": [{"message": CHAT[1]}]}
EXPORTS = {
    "chat": {"messages": [{"role": "system", "content": "s"}, *CHAT]},
    "chat in CSV": {"messages": json.dumps(CHAT)},
    "LangSmith examples": {"inputs": {"question": "q", "locale": "en"}, "outputs": {"answer": "a"}},
    "LangSmith chat runs": {"inputs": {"messages": CHAT[:1]}, "outputs": {"messages": CHAT}},
    "LangSmith to_pandas": {"inputs.question": "q", "outputs.answer": "a", "feedback.f1": 1},
    "LangSmith get_test_results": {"input.city": "q", "outputs.capital": "a", "input_tokens": 1},
    "Phoenix dataset": {"example_id": "e", "input_city": "q", "output_capital": "a", "metadata_x": 1},
    "Phoenix spans in CSV": {
        "span_kind": "LLM",
        "attributes.llm.input_messages": str([{"message.role": "user", "message.content": "q"}]),
        "attributes.llm.output_messages": str(REPLY),
        "attributes.output.value": '{"id": "chatcmpl-1"}',
    },
    "Phoenix spans in JSON": {
        "span_kind": "CHAIN",
        "attributes": {"input": {"value": "q"}, "output": {"value": "a"}},
    },
    "Langfuse traces": {"timestamp": "t", "sessionId": "s", "input": '"q"', "output": "a"},
    "ShareGPT": {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
    "LangSmith OpenAI runs": {"inputs": {"messages": CHAT[:1], "model": "m"}, "outputs": RESPONSE},
    "LangSmith LangChain runs": {
        "inputs": {"messages": [CHAT[:1]]},
        "outputs": {"generations": [[{"text": "a", "type": "Generation"}]], "llm_output": {}},
    },
    "Langfuse decorated functions": {
        "timestamp": "t",
        "sessionId": "s",
        "input": json.dumps({"args": [], "kwargs": {"question": "q"}}),
        "output": json.dumps(RESPONSE),
    },
    "Langfuse generations": {
        "startTime": "t",
        "traceId": "t",
        "input": json.dumps(CHAT[:1]),
        "output": CHAT[1],
    },
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_its_question_and_answer(export):
    row = Row(1, EXPORTS[export])
    assert (row.field("input"), row.field("output")) == ("q", "a")


@pytest.mark.parametrize(
    "cells",
    [
        {"messages": [*CHAT, CHAT[0]]},
        {"input_tokens": 3, "output_tokens": 5},
        {"outputs": {"draft": "x", "verdict": "y"}},
        {"outputs.answer": "x", "outputs.response": "y"},
    ],
)
def test_an_answer_that_is_not_clear_is_missing(cells):
    assert Row(1, cells).field("output") is None


def test_a_path_still_walks_into_the_cell_that_the_text_was_taken_from():
    row = Row(1, EXPORTS["Langfuse decorated functions"])
    assert parse_path("output.choices[0].message.role").read(row) == "assistant"


def test_a_real_column_is_read_as_it_is():
    row = Row(1, {"output": json.dumps(CHAT), "inputs": '{"question": "q"}', "messages": CHAT})
    assert (row.field("output"), row.attribute("inputs")) == (json.dumps(CHAT), '{"question": "q"}')


@pytest.mark.parametrize(
    "reference",
    [{"reference_outputs": '{"answer": "a"}'}, {"reference.answer": "a"}, {"expectedOutput": "a"}],
)
def test_the_right_answer_reaches_an_evaluator(reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "same.py").write_text("def evaluate(output, expected): return output == expected")
    assert evaluate([{"outputs.answer": "a"} | reference], evaluator="same.py")["same"].mean == 1


def test_root_runs_are_rows_but_a_tree_of_runs_is_refused_by_name(tmp_path):
    run = {"run_type": "chain", "dotted_order": "1", "inputs": {"q": "q"}, "outputs": {"output": "{}"}}
    (tmp_path / "runs.jsonl").write_text(json.dumps(run))
    assert evaluate(tmp_path / "runs.jsonl", evaluator="json_parseable")["json_parseable"].mean == 1
    (tmp_path / "runs.jsonl").write_text(json.dumps(run | {"parent_run_id": "1"}))
    with pytest.raises(BadInput, match="an export from LangSmith"):
        evaluate(tmp_path / "runs.jsonl", evaluator="json_parseable")


def test_a_question_beside_a_tools_result_is_the_input_as_it_is_on_a_span():
    content = [{"type": "tool_result", "content": "done"}, {"type": "text", "text": "And now?"}]
    assert Row(1, {"messages": [*CHAT, {"role": "user", "content": content}]}).field("input") == "And now?"


def test_a_span_kind_that_is_no_text_does_not_end_the_run():
    assert Row(1, {"span_kind": ["LLM"], "attributes.llm.model_name": "m"}).field("model") == "m"
