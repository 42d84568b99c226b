"""Small inputs that were once misread, through the command line's own path."""

import json

import pytest

from spanscore.commands.preview import preview_payloads
from tests.support.otlp import TRACES, read_payloads
from tests.support.plans import plan_from

CASES = sorted((TRACES.parent / "span-cases").iterdir())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_field_is_right(case, tmp_path):
    expected = json.loads((case / "expected.json").read_text())
    binding = f"{{use: e, variables: {{x: {expected['field']}}}}}"
    task = f"t: {{scope: {expected['scope']}, sample: 100%, evaluators: [{binding}]}}"
    report = preview_payloads(
        plan_from(tmp_path, task, e=lambda x: ()), read_payloads(case / "spans.json"), keep=99
    )
    [match] = [match for match in report.tasks[0].bindings[0].matches if match.span_id == expected["span_id"]]
    assert match.variables.get("x") == expected["right"]
