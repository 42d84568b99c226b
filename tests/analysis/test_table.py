import random
from contextlib import closing

import pytest

from spanscore.analysis import table as module
from spanscore.analysis.score_lines import Score, ScoreError
from spanscore.analysis.table import ScoreTable
from spanscore.tasks.quality import Quality

FAILED = ScoreError("timeout", "slow")


def line(number, score=1.0, **fields):
    usual = {
        "id": f"id{number}",
        "task": "t",
        "evaluator": "e",
        "version": "1",
        "name": "e",
        "trace_id": f"{number}",
    }
    return Score(format=1, scope="span", score=score, **usual | fields)


def totals_of(lines, **options):
    with closing(ScoreTable(**options)) as table:
        for start in range(0, len(lines), 100):
            table.add_lines(lines[start : start + 100], lambda _: Quality())
        return {key.name: series for key, series in table.totals(with_trends=True).items()}


def test_of_a_repeated_id_the_highest_rate_counts_and_always_does_not():
    lines = [line(1, 0, sample_rate=rate) for rate in (0.1, 0.5, 0.2)]
    lines += [line(2, sample_rate=0.1), line(2, always=True), line(3, 9, always=True)]
    whole = totals_of(lines)["e"].whole
    assert (whole.count, whole.always, whole.sums.mean) == (2, 1, pytest.approx(10 / 12))


def test_a_unit_is_a_session_or_else_a_trace():
    lines = [line(n, session_id="s") for n in range(3)] + [line(n, trace_id="t") for n in range(3, 6)]
    series = totals_of(lines)["e"]
    assert (series.whole.sums.units, series.units) == (2, {"session", "trace"})


def test_a_failure_counts_against_each_score_of_its_call_unless_a_retry_succeeded():
    lines = [line(f"1{name}", name=name, trace_id="1") for name in "ab"]
    lines += [line(n, None, error=FAILED, trace_id=trace) for n, trace in ((2, "1"), (3, "2"))]
    assert {name: s.whole.errors for name, s in totals_of(lines).items()} == {n: {"timeout": 1} for n in "ab"}


@pytest.mark.parametrize(("call", "a", "b"), [("e", "a", "b"), ("renamed", "renamed.a", "renamed.b")])
def test_a_failed_call_counts_against_a_score_that_also_has_errors_of_its_own(call, a, b):
    lines = [line(1, name=a), line(2, name=b), line(3, None, name=a, error=FAILED)]
    totals = totals_of([*lines, line(4, None, name=call, error=FAILED)])
    assert {name: series.whole.errors.total() for name, series in totals.items()} == {a: 2, b: 1}


def test_a_failure_does_not_count_against_another_use_of_the_evaluator():
    totals = totals_of([line(1), line(2, None, error=FAILED), line(3, name="again", trace_id="2")])
    assert (totals["e"].whole.errors.total(), totals["again"].whole.errors.total()) == (1, 0)


def test_scores_that_go_through_the_file_add_up_as_they_do_in_memory(monkeypatch):
    rng = random.Random(1)
    lines = [
        line(
            n,
            rng.random(),
            session_id=f"s{n % 700}",
            sample_rate=rng.choice([0.1, 1]),
            group={"model": f"m{n % 3}"},
            time=f"2027-01-02T{n % 24:02}:00:00Z",
        )
        for n in range(3000)
    ]
    lines += rng.sample(lines, 1000)
    in_memory = totals_of(lines)["e"]
    monkeypatch.setattr(module, "_PART_ROWS", 300)
    spilled = totals_of(lines)["e"]
    assert (spilled.whole.count, spilled.whole.sums.units, len(spilled.whole.trend)) == (3000, 700, 24)
    for got, expected in [(spilled.whole, in_memory.whole), (spilled.groups["m1"], in_memory.groups["m1"])]:
        assert got.sums.interval() == pytest.approx(expected.sums.interval())
        assert [got.trend[t].interval() for t in expected.trend] == [
            pytest.approx(s.interval()) for s in expected.trend.values()
        ]


def test_groups_and_labels_past_the_limits_share_a_name_but_the_baseline_keeps_its_own():
    series = totals_of(
        [line(n, group={"user": f"u{n}"}, label=f"l{n}") for n in range(1500)], kept_groups=["u1400"]
    )["e"]
    assert (len(series.groups), series.groups["other"].count, series.groups["u1400"].count) == (1002, 499, 1)
    assert series.whole.labels["(others)"] == 1300
