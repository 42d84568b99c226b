import json

import msgspec
import pytest

from spanscore.commands.preview import preview_payloads
from spanscore.commands.preview.fields import Census
from spanscore.commands.preview.report import PreviewReport
from spanscore.config.compile import compile_plan
from spanscore.tasks.paths import parse_path
from tests.support.otlp import (
    LIBRARIES,
    make_request,
    make_span,
    make_view,
    recorded_logs,
    recorded_requests,
    views_of,
)
from tests.support.plans import InProcess, config_from

KIND = "openinference.span.kind"


def never_run(text):
    raise AssertionError("a preview runs no evaluator")


def preview(
    folder, payloads, *, where="TRUE", path="output", sample="100%", scope="span", above="", **options
):
    """`above` is more of the config."""
    task = {"scope": scope, "filter": where, "sample": sample}
    task["evaluators"] = [{"use": "e", "variables": {"text": path}}]
    config = config_from(
        folder, f"{above}\nevaluators: {{e: {{builtin: json_parseable}}}}\ntasks: {{t: {json.dumps(task)}}}"
    )
    plan = compile_plan(config, {"e": InProcess(never_run)})
    return preview_payloads(plan, payloads, windows=config.settings.windows, **options)


def spans(*attributes):
    return [make_request([make_span(each) for each in attributes])]


def messages(hints, kind):
    return [hint.message for hint in hints if hint.kind == kind]


def test_the_funnel_accounts_for_every_span(tmp_path):
    payloads = spans({KIND: "AGENT", "output.value": "hi"}, {KIND: "AGENT"}, {KIND: "TOOL"})
    payloads += [b"rubbish", make_request([make_span(), make_span(span_id=b"short")])]
    report = preview(tmp_path, payloads, where="span_kind = 'AGENT'")
    (task,) = report.tasks
    (binding,) = task.bindings
    assert (task.seen, task.filtered, task.bad, task.matched, binding.ready) == (5, 2, 1, 2, 1)
    assert report.passed_over == {"bad records (not_otlp)": 1}
    ready, skipped = binding.matches
    assert (ready.variables, ready.skipped) == ({"text": "hi"}, None)
    assert skipped.skipped.reason == "missing_variable"
    assert "text has no value at output" in skipped.skipped.detail
    assert task.hints == binding.hints == []
    assert msgspec.json.decode(msgspec.json.encode(report), type=PreviewReport) == report


def test_sampling_is_ignored_unless_asked_for(tmp_path):
    payloads = spans(*[{"output.value": "x"}] * 400)
    (task,) = preview(tmp_path, payloads, sample="10%", keep=2).tasks
    assert (task.matched, len(task.bindings[0].matches)) == (400, 2)
    (task,) = preview(tmp_path, payloads, sample="10%", sampled=True).tasks
    assert 10 < task.matched == 400 - task.not_sampled < 80


@pytest.mark.parametrize(
    ("path", "meant"),
    [
        ("attributes.output.vaule", "attributes.output.value"),
        ("attributes.metadata.tennant", "attributes.metadata.tenant"),
        ("attributes.service.name", "resource.service.name"),
    ],
)
def test_a_path_that_resolves_nowhere_gets_the_nearest_keys(tmp_path, path, meant):
    report = preview(tmp_path, spans({"output.value": "x", "metadata": '{"tenant": "a"}'}), path=path)
    (message,) = messages(report.tasks[0].bindings[0].hints, "no_such_path")
    assert f"the nearest that exist: {meant}" in message


def test_an_envelope_is_pointed_out_and_structured_output_is_not(tmp_path):
    recorded = recorded_requests("openinference-openai")
    report = preview(tmp_path, recorded, where="span_kind = 'LLM'", path="attributes.output.value")
    (message,) = messages(report.tasks[0].bindings[0].hints, "json_envelope")
    assert message.endswith("map it to output")
    report = preview(tmp_path, spans({"output.value": '{"city": "Oslo"}'}))
    assert report.tasks[0].bindings[0].hints == []


def test_the_condition_that_matches_nothing_is_named(tmp_path):
    where = "name != 'a AND b' AND (span_kind = 'LLM' OR span_kind = 'TOOL') and resource.service.name = 'x'"
    (task,) = preview(tmp_path, spans({KIND: "LLM"}), where=where).tasks
    assert messages(task.hints, "no_match") == [
        "nothing matches resource.service.name = 'x'; resource.service.name is 'test'"
    ]


def test_conditions_that_never_hold_together_are_pointed_out(tmp_path):
    (task,) = preview(
        tmp_path, spans({"a": 1}, {"b": 1}), where="attributes.a = 1 AND attributes.b = 1"
    ).tasks
    assert "nothing meets them all" in task.hints[0].message


def test_a_comparison_with_another_type_is_pointed_out(tmp_path):
    where = "attributes.tier != 6 AND attributes.tags CONTAINS 'a'"
    (task,) = preview(tmp_path, spans({"tier": "6", "tags": ["a"]}), where=where).tasks
    (message,) = messages(task.hints, "type_mismatch")
    assert "attributes.tier holds text values such as '6', but is compared with the number 6" in message


def test_the_census_counts_a_flattened_list_once_for_each_span():
    census = Census()
    census.add([make_view({"m.0.text": "a", "m.1.text": "b", "odd key": 1}), make_view({"m.0.text": "c"})])
    found = {field.path: (field.count, field.type) for field in census.report()}
    assert found["attributes.m[*].text"] == (2, "text")
    assert found['attributes."odd key"'] == (1, "number")


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_listed_path_resolves(library):
    views = [view for payload in recorded_requests(library) for view in views_of(payload)]
    census = Census()
    census.add(views)
    paths = [parse_path(field.path) for field in census.report()]
    assert len(paths) > 10
    assert [path.text for path in paths if all(path.read(view) is None for view in views)] == []


OWN_LIBRARY = {
    "acme.question": "Where is my order?",
    "acme.result": json.dumps({"reply": "It ships on Monday.", "code": 3}),
    "acme.thread": "t-1",
    "exception.message": "This is prose too.",
}


@pytest.mark.parametrize(
    ("settings", "path", "expected"),
    [
        ({"where": "span_kind = 'LLM'"}, "input", "Where is my order?"),
        ({}, "output", "It ships on Monday."),
        ({"scope": "trace"}, "output", "It ships on Monday."),
        ({"scope": "session"}, "session_id", "t-1"),
    ],
)
def test_the_suggested_lines_give_the_field_its_value(tmp_path, settings, path, expected):
    payloads = [make_request([make_span(OWN_LIBRARY)], {"service.name": "it's: #1"})]
    (task,) = preview(tmp_path, payloads, path=path, **settings).tasks
    (lines,) = [hint.lines for hint in task.hints + task.bindings[0].hints if hint.lines]
    assert task.bindings[0].ready == 0
    (task,) = preview(tmp_path, payloads, path=path, above=lines, **settings).tasks
    assert [match.variables for match in task.bindings[0].matches] == [{"text": expected}]


def test_a_field_that_is_missing_for_a_good_reason_gets_no_lines(tmp_path):
    (task,) = preview(tmp_path, recorded_requests("openinference-openai"), where="span_kind = 'LLM'").tasks
    assert task.bindings[0].skipped
    assert task.hints == task.bindings[0].hints == []


def test_a_session_task_that_finds_no_ids_says_so(tmp_path):
    (task,) = preview(tmp_path, recorded_requests("logfire-two-users"), scope="session").tasks
    (message,) = messages(task.hints, "no_sessions")
    assert task.seen == 0
    assert "no trace has a session id (its id is a placeholder" in message


def test_a_mistyped_path_into_a_field_does_not_blame_the_capture(tmp_path):
    (task,) = preview(
        tmp_path, spans({KIND: "LLM", "output.value": '{"status": 1}'}), path="output.staus"
    ).tasks
    (reason,) = task.bindings[0].skipped
    assert "the rest of the path finds nothing" in reason
    assert "output.status" in task.bindings[0].hints[0].message


def test_a_span_that_has_not_ended_is_accounted_for(tmp_path):
    (task,) = preview(tmp_path, [make_request([make_span(end_ns=0)])]).tasks
    assert (task.seen, task.other_skips) == (1, {"unfinished": 1})


def test_traces_that_never_get_their_root_are_told_of_windows_root(tmp_path):
    payloads = [
        make_request([make_span({KIND: "AGENT", "output.value": "Hi"}, parent_id=b"unsent__")]) for _ in "ab"
    ]
    (task,) = preview(tmp_path, payloads, scope="trace").tasks
    (lines,) = [hint.lines for hint in task.hints if hint.lines]
    assert (task.incomplete, lines) == (2, "windows:\n  root: span_kind = 'AGENT'")
    (task,) = preview(tmp_path, payloads, scope="trace", above=lines).tasks
    assert (task.incomplete, task.bindings[0].ready, task.hints) == (0, 2, [])


def test_a_span_task_with_from_is_previewed_and_its_filter_probed(tmp_path):
    path = {"path": "documents[0].content", "from": "span_kind = 'RETRIEVER'"}
    (task,) = preview(tmp_path, recorded_requests("llamaindex"), where="span_kind = 'LLM'", path=path).tasks
    assert (task.matched, task.bindings[0].ready, task.hints) == (8, 4, [])


def test_content_in_log_records_is_previewed_and_nothing_else_is_offered_for_it(tmp_path):
    payloads, where = recorded_requests("otel-openai-logs"), "span_kind = 'LLM' AND output IS NOT NULL"
    (task,) = preview(tmp_path, payloads, where=where, logs=recorded_logs("otel-openai-logs")).tasks
    assert (task.seen, task.matched, task.hints) == (14, 5, [])
    (task,) = preview(tmp_path, payloads, where="span_kind = 'LLM'").tasks
    assert (task.bindings[0].ready, task.bindings[0].hints) == (0, [])


def test_a_filter_that_met_only_unreadable_spans_gets_no_hint(tmp_path):
    (task,) = preview(
        tmp_path, [make_request([make_span(span_id=b"short")])], where="span_kind = 'LLM'"
    ).tasks
    assert (task.bad, task.hints) == (1, [])
