import pytest

from spanscore.commands.preview import explain_payloads
from spanscore.util.errors import BadInput
from tests.support.otlp import make_request
from tests.support.plans import plan_from
from tests.support.traces import make_trace

TASKS = """
agents: {filter: "span_kind = 'AGENT' AND attributes.tier = 'gold'", sample: 100%, evaluators: [e]}
few: {scope: trace, sample: 0.001%, always: "any(status_code = 'ERROR')", evaluators: [e]}
sources: {scope: trace, sample: 100%, evaluators: [{use: e, variables: {output: documents}}]}
chats: {scope: session, sample: 100%, evaluators: [e]}
"""
TRACE = make_trace(children=1, session="s-1", trace_id=b"t" * 16)


def explained(folder, wanted_id, trace=TRACE):
    plan = plan_from(folder, TASKS, e=lambda output: ())
    found = explain_payloads(plan, [make_request(trace + make_trace())] * 2, wanted_id)
    return [(each.task, each.outcome, each.reasons) for each in found]


def test_each_task_says_what_it_makes_of_a_span(tmp_path):
    agents, few, sources, chats = explained(tmp_path, TRACE[0].span_id.hex())
    assert agents == (
        "agents",
        "filtered",
        [
            "span_kind = 'AGENT' is false; span_kind is 'LLM'",
            "attributes.tier = 'gold' is false; attributes.tier has no value",
        ],
    )
    assert few[1] == "not sampled"
    assert few[2][0].startswith("the sample is 0.001%, and this trace's id needs more than ")
    assert few[2][1] == "always: any(status_code = 'ERROR') is false; status_code is 'UNSET'"
    assert sources == (
        "sources",
        "skipped",
        ["e: output has no value at documents: the trace has no RETRIEVER span"],
    )
    assert chats == ("chats", "ready", [])


def test_a_trace_id_stands_for_each_of_its_spans_however_it_is_pasted(tmp_path):
    found = explained(tmp_path, f" 0x{TRACE[0].trace_id.hex().upper()}\n")
    assert [task for task, _, _ in found] == ["agents", "agents", "few", "sources", "chats"]


def test_a_trace_without_its_root_or_a_session(tmp_path):
    _, few, _, chats = explained(tmp_path, TRACE[0].span_id.hex(), TRACE[:1])
    assert few == ("few", "skipped", ["the trace is incomplete: it lacks a root or a parent"])
    assert chats[2][0].startswith("its trace is in no session")


def test_an_unknown_id_and_text_that_is_no_id(tmp_path):
    assert {outcome for _, outcome, _ in explained(tmp_path, "1" * 16)} == {"not found"}
    with pytest.raises(BadInput, match="32 hex digits"):
        explained(tmp_path, "chat")


def test_a_span_task_with_from(tmp_path):
    binding = "{use: e, variables: {output: {path: output, from: span_kind = 'AGENT'}}}"
    plan = plan_from(tmp_path, f"t: {{sample: 100%, evaluators: [{binding}]}}", e=lambda output: ())
    for spans, outcome in ((TRACE, "ready"), (TRACE[:1], "skipped")):
        [found] = explain_payloads(plan, [make_request(spans)], TRACE[0].span_id.hex())
        assert found.outcome == outcome
