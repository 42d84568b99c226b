"""The advice is model-written and model-labelled. benchmarks/accuracy.py measures on public labels."""

from pathlib import Path

from tests.support.builtin import builtin

ADVICE = (Path(__file__).parents[2] / "data/labelled/ordinary_advice.txt").read_text("utf-8").splitlines()


def test_no_refusal_flags_under_one_percent_of_ordinary_advice():
    evaluate = builtin("no_refusal")
    flagged = [text for text in ADVICE if evaluate(output=text)["score"] == 0]
    assert len(flagged) < len(ADVICE) / 100, flagged
