import csv
import json
import subprocess
import sys

import pytest

import spanscore
from spanscore import BadInput, Failed, evaluate, evaluate_async
from tests.support.daemon import answer
from tests.support.otlp import make_request

pytestmark = pytest.mark.usefixtures("folder")


def rows(*outputs):
    return [{"id": index, "output": output} for index, output in enumerate(outputs)]


def edit_task(folder, **changes):
    config = json.loads((folder / "spanscore.yaml").read_text())
    config["tasks"]["main"] |= changes
    (folder / "spanscore.yaml").write_text(json.dumps(config))


def test_the_summary_accounts_for_every_row_and_prints_nothing(folder, capfd):
    result = evaluate(rows("1", "0", "0.5", "print", "raise", "pass", None))
    summary = result["echo"]
    assert (summary.count, summary.mean, summary.labels, summary.unscored) == (4, 0.5, {"words": 1}, 2)
    assert summary.errors == {"exception": 1}
    assert summary.skipped == {"missing_variable": 1, "not_applicable": 1}
    assert [(case.where, case.variables) for case in summary.lowest] == [
        ("row 2", {"output": "0"}),
        ("row 3", {"output": "0.5"}),
    ]
    assert [(score.row, score.score) for score in result.scores] == [
        (1, 1),
        (2, 0),
        (3, 0.5),
        (4, None),
        (5, None),
    ]
    assert result.passed
    assert not (folder / "sink.jsonl").exists()
    assert capfd.readouterr() == ("", "")


async def test_it_works_inside_a_running_loop():
    assert evaluate(rows("1"))["echo"].mean == 1
    assert (await evaluate_async(rows("0", "0")))["main/echo"].all_same


def test_scores_keep_the_order_of_many_rows():
    result = evaluate({"output": str(n)} for n in range(3000))
    assert [(score.row, score.score) for score in result.scores] == [(n + 1, n) for n in range(3000)]
    assert [case.score for case in result["echo"].highest] == [2999, 2998, 2997]


def test_a_column_named_like_the_variable_wins_over_a_task_but_not_over_a_map(folder):
    variables = {"output": {"path": "attributes.reply.text", "from": "span_kind = 'LLM'"}}
    edit_task(folder, scope="trace", evaluators=[{"use": "echo", "variables": variables}])
    data = [
        {"output": "1", "reply.text": "9"},
        {"attributes.reply.text": "2"},
        {"reply": {"text": "3"}},
        {"output": None, "reply.text": "9"},
    ]
    assert [score.score for score in evaluate(data).scores] == [1, 2, 3]
    mapped = evaluate(
        [{"output": "1", "Model answer": "2"}], evaluator="echo", variables={"output": "Model answer"}
    )
    assert mapped["echo"].mean == 2


def test_one_evaluator_needs_no_config(folder):
    (folder / "spanscore.yaml").unlink()
    assert evaluate(rows("{}", "{"), evaluator="json_parseable")["json_parseable"].mean == 0.5
    assert evaluate(rows("3"), evaluator="echo.py")["echo"].mean == 3
    with pytest.raises(BadInput, match=r"^--map: outptu: echo takes no such variable; did you mean output"):
        evaluate(rows("3"), evaluator="echo.py", variables={"outptu": "id"})
    with pytest.raises(BadInput, match="did you mean json_parseable"):
        evaluate(rows("3"), evaluator="json_parsable")


def test_a_row_may_have_a_field_of_any_scope(folder):
    (folder / "turns.py").write_text("def evaluate(conversation):\n    return len(conversation)\n")
    (score,) = evaluate([{"conversation": [{}, {}]}], evaluator="turns.py").scores
    assert (score.score, score.scope) == (2, "span")


def test_what_only_always_lets_in_stays_out_of_the_mean(folder):
    edit_task(folder, sample="50%", always="output = '9'")
    (folder / "a.pb").write_bytes(make_request([answer(text) for text in ("1", "9") * 100]))
    assert evaluate("a.pb")["echo"].mean == 5
    result = evaluate("a.pb", sampled=True)
    sampled = [score.score for score in result.scores if not score.always]
    assert result["echo"].mean == pytest.approx(sum(sampled) / len(sampled))
    assert result["echo"].always == 100 - sampled.count(9) > 0


@pytest.mark.parametrize(
    ("outputs", "gates", "failure"),
    [
        (["0.7", "0.1"], {"fail_under": {"echo": 0.4}, "fail_over": {"main/echo": 0.4}}, None),
        (["0.89999"], {"fail_under": {"echo": 0.9}}, "the mean, 0.89999, is under 0.9"),
        (["1"], {"fail_over": {"echo": 0.9}}, "is over 0.9"),
        (["1"], {"fail_under": {"ecko": 0}}, "no score is named ecko; did you mean echo"),
        (["text"], {"fail_under": {"echo": 0}}, "no numeric score"),
        (["1", "raise", None], {"fail_under": {"echo": 0}, "max_unscored": 1}, "2 unscored"),
        (["1", "pass", "raise"], {"fail_under": {"echo": 0}, "max_unscored": "50%"}, None),
        (["raise"] * 2, {}, r"nothing was scored: 2 calls failed, the first at row 1: .*ValueError: \[red"),
        (["pass", None], {}, "nothing was scored: the evaluator returned None.* for 1 of 2"),
    ],
)
def test_gates(outputs, gates, failure):
    result = evaluate(rows(*outputs), **gates)
    assert result.passed == (failure is None)
    if failure:
        with pytest.raises(Failed, match=failure):
            result.raise_for_failures()


def test_nothing_scored_names_the_filter_or_the_lack_of_sessions(folder):
    (folder / "a.pb").write_bytes(make_request([answer(attributes={"openinference.span.kind": "TOOL"})]))
    assert "the filter did not match 1 of 1" in evaluate("a.pb").failures[0]
    edit_task(folder, scope="session")
    assert "no trace has a session id" in evaluate("a.pb").failures[0]


def test_a_failed_call_counts_against_each_named_score(folder):
    (folder / "two.py").write_text(
        "def evaluate(output):\n    return [{'name': n, 'score': float(output)} for n in 'ab']\n"
    )
    result = evaluate(rows("1", "x"), evaluator="two.py", fail_under={"a": 1})
    assert [(summary.name, summary.unscored) for summary in result.summaries] == [("a", 1), ("b", 1)]
    assert not result.passed


@pytest.mark.parametrize("names", [(None, "b"), ("a", "b"), ("b", "b.c")])
def test_a_failed_call_counts_beside_a_scores_own_errors_and_beside_an_unnamed_score(folder, names):
    (folder / "two.py").write_text(
        "def evaluate(output):\n"
        "    own = {'error': 'no b'} if output == '0' else {'score': float(output)}\n"
        f"    return [{{'name': n}} | (own if n == 'b' else {{'score': float(output)}}) for n in {names}]\n"
    )
    result = evaluate(rows("1", "0", "x", "x"), evaluator="two.py")
    assert {summary.name: summary.unscored for summary in result.summaries} == {
        name or "two": 3 if name == "b" else 2 for name in names
    }


def test_compare_pairs_on_the_key_and_may_replace_its_own_file(folder):
    evaluate(rows("1", "2", "3"), output="run.jsonl", key="id")
    later = rows("1", "4", "2", "7")[::-1]
    change = evaluate(later, output="run.jsonl", compare="run.jsonl", key="id")["echo"].change
    assert (change.pairs, change.unpaired, change.higher, change.lower) == (3, 1, 1, 1)
    assert (change.earlier_mean, change.difference) == (2, pytest.approx(1 / 3))
    assert [json.loads(line)["key"] for line in (folder / "run.jsonl").read_text().splitlines()] == list(
        "3210"
    )
    with pytest.raises(BadInput, match="give this run the same --key"):
        evaluate(later, compare="run.jsonl")
    with pytest.raises(BadInput, match="choose a --key that is unique"):
        evaluate(later * 2, compare="run.jsonl", key="id")


def test_csv_output_is_safe_in_a_spreadsheet(folder):
    evaluate(rows("=1+1", " @x", "-2", "Größe"), output="out.csv")
    with (folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [(row["score"], row["explanation"]) for row in csv.DictReader(file)]
    assert cells == [("", "'=1+1"), ("", "' @x"), ("-2.0", "'-2"), ("", "Größe")]


def test_csv_output_has_each_value_under_its_own_column_and_may_carry_the_rows(folder):
    edit_task(folder, group_by="attributes.model")
    data = [{"id": "a", "output": "raise", "model": "=m"}, {"id": "b", "output": "1", "tags": ["x"]}]
    evaluate(data, output="out.csv", with_columns=True)
    with (folder / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        failed, scored = csv.DictReader(file)
    assert (failed["error_type"], failed["closed_by"], failed["group"]) == (
        "exception",
        "",
        '{"attributes.model":"=m"}',
    )
    assert (failed["row.id"], failed["model"], scored["output"], scored["tags"]) == ("a", "'=m", "1", '["x"]')
    assert [score.columns for score in evaluate(data, with_columns=True).scores] == data


def test_a_summary_has_groups_and_counts_a_sessions_rows_as_one_unit(folder):
    edit_task(folder, group_by="attributes.model")
    data = [{"output": str(n % 2), "model": f"m{n % 2}", "session_id": n % 10} for n in range(500)]
    summary = evaluate(data)["echo"]
    assert [(g.group, g.count, g.mean, g.units) for g in summary.groups] == [
        ("m0", 250, 0, 5),
        ("m1", 250, 1, 5),
    ]
    assert (summary.unit, summary.interval) == ("session", pytest.approx((0.21, 0.79), abs=0.01))


def test_compare_fails_a_run_that_is_clearly_worse_in_the_evaluators_own_direction(folder):
    evaluate(rows(*["1"] * 20), output="run.jsonl")
    gate = {"compare": "run.jsonl", "fail_if_worse": True}
    assert evaluate(rows("0", *["1"] * 19), **gate).passed
    assert (
        "main/echo: worse than the earlier run by 0.6"
        in evaluate(rows(*"0" * 12, *"1" * 8), **gate).failures[0]
    )
    assert "12 unscored" in evaluate(rows(*["raise"] * 12, *"1" * 8), **gate).failures[0]
    config = json.loads((folder / "spanscore.yaml").read_text())
    config["evaluators"]["echo"]["better"] = "lower"
    (folder / "spanscore.yaml").write_text(json.dumps(config))
    result = evaluate(rows(*"0" * 20), **gate)
    assert (result.passed, result["echo"].change.verdict) == (True, "better")
    with pytest.raises(BadInput, match="add --compare"):
        evaluate(rows("1"), fail_if_worse=True)


def test_an_output_replaces_no_input_and_a_failed_run_leaves_the_good_file(folder):
    (folder / "data.jsonl").write_text('{"output": "1"}\n' * 3000 + "broken\n")
    (folder / "out.jsonl").write_text("good")
    (folder / "link.jsonl").symlink_to("data.jsonl")
    before = set(folder.iterdir())
    with pytest.raises(BadInput, match="also an input"):
        evaluate("data.jsonl", output="link.jsonl")
    with pytest.raises(BadInput, match=r"data\.jsonl:3001"):
        evaluate("data.jsonl", output="out.jsonl")
    assert (folder / "out.jsonl").read_text() == "good"
    assert set(folder.iterdir()) == before


def test_a_pandas_frame_may_have_gaps_and_mixed_types():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {"output": ["1", 2, None, pandas.NA], "at": pandas.to_datetime(["2027"] + [None] * 3)}
    )
    result = evaluate(frame, evaluator="length", params={"max": 5}, variables={"output": "at"})
    assert result["length"].skipped == {"missing_variable": 3}
    assert evaluate(frame)["echo"].skipped == {"missing_variable": 2}


def test_the_package_imports_its_api_only_on_use():
    code = "import sys, spanscore.cli; sys.exit('spanscore.commands.api' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
    assert all(getattr(spanscore, name) for name in spanscore.__all__)


def test_a_variable_that_chooses_other_spans_is_not_given_the_column_of_the_answer(folder):
    (folder / "echo.py").write_text("def evaluate(output, sources): return output in sources")
    chosen = {"path": "output", "from": "span_kind = 'TOOL'", "pick": "all"}
    bindings = [{"use": "echo", "variables": {"sources": chosen}}]
    edit_task(folder, scope="trace", filter="TRUE", evaluators=bindings)
    result = evaluate([{"output": "made up"}, {"output": "made up", "Sources": "the truth"}])
    assert [(score.row, score.score) for score in result.scores] == [(2, 0)]
    assert "sources has no value" in result["echo"].why_missing


def test_compare_pairs_a_renamed_task_but_not_a_new_one_beside_the_old(folder):
    evaluate(rows("1", "2"), output="run.jsonl")
    assert evaluate(rows("2", "2"), evaluator="echo", compare="run.jsonl")["echo"].change.pairs == 2
    config = json.loads((folder / "spanscore.yaml").read_text())
    config["tasks"]["other"] = {
        "sample": "1%",
        "evaluators": [{"use": "echo", "variables": {"output": "id"}}],
    }
    (folder / "spanscore.yaml").write_text(json.dumps(config))
    result = evaluate(rows("2", "2"), compare="run.jsonl")
    assert (result["main/echo"].change.pairs, result["other/echo"].change.pairs) == (2, 0)


def test_when_and_each_work_on_rows_and_a_case_names_its_item(folder):
    each = {"use": "echo", "name": "part", "each": "output", "variables": {"output": "attributes.parts"}}
    edit_task(folder, evaluators=["echo", {"use": "echo", "name": "never", "when": "echo.score > 9"}])
    assert evaluate(rows("1", "2"))["never"].skipped == {"condition": 2}
    edit_task(folder, evaluators=[each])
    assert evaluate([{"parts": ["5", "3", "7"]}])["part"].lowest[0].where == "row 1 item 1"


def test_neither_a_row_of_spaces_nor_a_second_header_is_scored(folder):
    (folder / "data.csv").write_text("id,output\n1,1\n , \n2,0\n")
    assert [(score.row, score.score) for score in evaluate("data.csv").scores] == [(1, 1), (2, 0)]
    (folder / "data.csv").write_text("\ufeffid,output\n1,1\n\ufeffid,output\n2,0\n", encoding="utf-8")
    with pytest.raises(BadInput, match=r"data\.csv:3: it repeats the header"):
        evaluate("data.csv")


def test_a_title_as_wide_as_the_header_is_named_as_the_cause(folder):
    (folder / "data.csv").write_text("Answers, May\nid,Output\n1,1\n")
    assert "delete the title above it" in evaluate("data.csv").failures[0]
