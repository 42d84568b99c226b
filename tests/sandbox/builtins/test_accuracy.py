"""The figures in docs/builtins.md. The sets are model-labelled and held out: never tune on them."""

import json
from collections import Counter
from pathlib import Path

import pytest

from tests.support.builtin import builtin
from tests.support.fake_secrets import with_secrets

TESTS = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["no_pii", "no_refusal"])
def test_the_docs_state_the_measured_precision_and_recall(name):
    evaluate = builtin(name)
    cases = map(json.loads, (TESTS / f"data/labelled/{name}.jsonl").read_text("utf-8").splitlines())
    counts = Counter(
        (case["flagged"], evaluate(output=with_secrets(case["text"]))["score"] == 0) for case in cases
    )
    hits, missed, false_alarms = counts[True, True], counts[True, False], counts[False, True]
    precision = f"{hits / (hits + false_alarms):.0%} ({hits} of {hits + false_alarms})"
    recall = f"{hits / (hits + missed):.0%} ({hits} of {hits + missed})"
    row = f"| `{name}` | {counts.total()} | {precision} | {recall} |"
    assert row in (TESTS.parent / "docs/builtins.md").read_text("utf-8").splitlines()
