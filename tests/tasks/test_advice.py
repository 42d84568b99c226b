import pytest

from spanscore.tasks.advice import advice_on
from tests.support.plans import plan_from


def advice(folder, condition):
    task = f't: {{sample: 1%, evaluators: [e], filter: "{condition}"}}'
    return list(advice_on(plan_from(folder, task, e=lambda output: ())))


@pytest.mark.parametrize(
    ("condition", "note"),
    [
        ("latency_ms > '500'", "write a number with no quotes"),
        ("status_code = 2", "write text in 'single quotes'"),
        ("refusal = 'true'", "write TRUE or FALSE"),
        ("span_kind = 'LMM'", "did you mean 'LLM'?"),
        ("resource.attributes.service.name = 'a'", "probably means resource.service.name"),
    ],
)
def test_a_condition_that_will_not_match_is_noted(tmp_path, condition, note):
    [given] = advice(tmp_path, condition)
    assert note in given


def test_a_sound_filter_is_not(tmp_path):
    assert advice(tmp_path, "span_kind IN ('LLM', 'TOOL') AND span_kind LIKE 'L%' AND NOT refusal") == []


@pytest.mark.parametrize(("path", "notes"), [("outptu", 1), ("attributes.outptu", 0), ("answer", 0)])
def test_a_bare_name_that_is_nearly_a_field_is_noted(tmp_path, path, notes):
    task = f"t: {{sample: 1%, evaluators: [{{use: e, variables: {{output: {path}}}}}]}}"
    given = list(advice_on(plan_from(tmp_path, task, e=lambda output: ())))
    assert ["did you mean the field output?" in note for note in given] == [True] * notes
