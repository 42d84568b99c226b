import json
import random

import pytest

from spanscore.cli.display.html import page_of
from spanscore.commands.report import make_report
from spanscore.commands.score_source import ScoreSource
from spanscore.util.errors import BadInput

SERIES = {"task": "t", "name": "j", "evaluator": "j", "version": "v"}


def traffic():
    """The judge finds 60% good. People fail a third of those, and so find 40% good."""
    rng = random.Random(0)
    for n in range(4000):
        is_good, rate = n % 5 < 3, rng.choice([1, 0.5])
        verdict = {"score": float(is_good), "label": "answered" if is_good else "refused"}
        yield SERIES | verdict | {"format": 1, "id": str(n), "scope": "span", "sample_rate": rate}, n % 5 < 2


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scores.jsonl").write_text("".join(json.dumps(line) + "\n" for line, _ in traffic()))

    async def report(words=("answered", "refused"), last=None, without=None):
        sample = random.Random(1).sample(list(traffic()), 300)
        rows = [line | {"selection": "random", "human": words[not is_good]} for line, is_good in sample]
        rows[-1] |= last or {}
        rows = [{column: cell for column, cell in row.items() if column != without} for row in rows]
        (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, rows + rows[:50])))
        return await make_report(ScoreSource([tmp_path / "scores.jsonl"]), labels=tmp_path / "labels.jsonl")

    return report


@pytest.mark.parametrize("words", [("answered", "refused"), ("Pass", "FAIL"), (1, 0), ("1,0", "0.0")])
async def test_peoples_mean_stands_beside_the_judges(report, words):
    (score,) = (made := await report(words)).scores
    low, high = score.human.interval
    assert (score.mean, score.human.count) == (pytest.approx(0.6, abs=0.01), 300)
    assert 0.3 < low < 0.4 < high < 0.5
    assert "estimated from 300 labels" in page_of(made)


async def test_words_that_may_answer_another_question_are_spelled_out(report):
    (score,) = (await report(("no", "yes"))).scores  # As if asked whether it refused.
    assert score.notes[-2] == "took people's no as 0, yes as 1"
    assert "check what their labels mean" in score.notes[-1]


async def test_on_a_scale_to_ten_yes_is_its_top_and_1_is_refused(tmp_path):
    usual = SERIES | {"format": 1, "scope": "span", "sample_rate": 1, "selection": "random"}
    lines, path = (
        [usual | {"id": str(n), "score": 10 * (n % 4 > 0)} for n in range(100)],
        tmp_path / "s.jsonl",
    )

    async def report(*words):
        path.write_text("\n".join(json.dumps(line | {"human": words[line["score"] > 0]}) for line in lines))
        return (await make_report(ScoreSource([path]), labels=path)).scores[0]

    assert (await report("no", "yes")).human.mean == 7.5
    with pytest.raises(BadInput, match="human holds 0 and 1, and scores run from 0 to 10"):
        await report(0, 1)


async def test_rows_without_a_label_are_counted(report):
    (score,) = (await report(last={"human": " "})).scores
    assert (score.human.count, "1 row without a label" in score.notes[-1]) == (299, True)


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ({"selection": "worst"}, "holds the worst cases, so it is no random sample"),
        ({"selection": None}, "`selection` is not random"),
        ({"human": "refsued"}, "row 300: human is 'refsued'.*did you mean refused"),
        ({"human": 5}, "row 300: human is '5', and no score from 0 to 1"),
        ({"sample_rate": "half"}, "row 300: sample_rate is not a probability"),
        ({"version": "older"}, "labels t/j of version older, which no score here has"),
    ],
)
async def test_labels_that_would_mislead_are_refused(report, last, said):
    with pytest.raises(BadInput, match=said):
        await report(last=last)


@pytest.mark.parametrize("column", ["score", "label", "version", "sample_rate"])
async def test_a_column_that_was_deleted_is_named(report, column):
    with pytest.raises(BadInput, match=f"lacks the column {column}"):
        await report(without=column)


async def test_a_report_corrects_a_students_mean_by_its_audits(tmp_path):
    audit = {"answered_by": "model", "student_score": 1, "audit_rate": 0.1}
    kinds = [(1, {"answered_by": "student"})] * 90 + [(1, audit)] * 8 + [(0, audit)] * 2
    usual = SERIES | {"format": 1, "scope": "span"}
    lines = [usual | {"id": str(n), "score": score, "metadata": by} for n, (score, by) in enumerate(kinds)]
    (tmp_path / "scores.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (score,) = (await make_report(ScoreSource([tmp_path / "scores.jsonl"]))).scores
    assert (score.mean, score.interval[0] < 0.6) == (pytest.approx(0.8), True)
    assert "10 audits correct its mean from 0.98" in score.notes[-1]
