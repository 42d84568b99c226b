import json

import pytest

from spanscore.analysis.human_labels import label_in
from spanscore.commands.calibrate import Labelling, run_calibration
from spanscore.commands.options import PlanOptions
from spanscore.commands.pipeline import Listener
from spanscore.util.errors import BadInput
from tests.judges.teaching import cases, student_file
from tests.support.daemon import spanscore
from tests.support.provider import Answer, Provider, judge


class Notes(Listener, list):
    noted = list.append


@pytest.fixture
def provider():
    """Its verdict is the output itself."""

    def echo(call):
        said = call.prompt.splitlines()[1]
        return Answer(
            {"explanation": f"It is {said}.", "label": said, "score": said[0].isdigit() and float(said)}
        )

    with Provider() as running:
        running.default = echo
        yield running


@pytest.fixture
def write(tmp_path, provider):
    def write(pairs, **settings):
        evaluator = settings.pop("evaluator", {})
        config = {
            "providers": {"main": provider.settings()},
            "evaluators": {"j": judge(**settings) | evaluator},
        }
        (tmp_path / "spanscore.yaml").write_text(json.dumps(config))
        (tmp_path / "rows.csv").write_text(
            "output;human\n" + "".join(f"{said};{human}\n" for said, human in pairs)
        )

    return write


@pytest.fixture
def calibrate(tmp_path, write):
    async def calibrate(pairs, *, notes=None, max_calls=100, labelling=None, **settings):
        write(pairs, **settings)
        options = PlanOptions(tmp_path / "spanscore.yaml", evaluator="j", max_calls=max_calls)
        listener = Listener() if notes is None else notes
        return await run_calibration(
            tmp_path / "rows.csv", options, Labelling("human", **labelling or {}), listener
        )

    return calibrate


@pytest.mark.parametrize(
    ("good", "bad"),
    [("good", "bad"), (" Good. ", "\uff22AD"), ("1", "0,0"), ("pass", "fail"), ("TRUE", "no")],
)
async def test_labels_count_however_people_type_them(calibrate, provider, good, bad):
    found = await calibrate([("good", good)] * 5 + [("bad", bad)] * 3 + [("good", bad)] * 2 + [("good", "")])
    assert (found.count, found.unlabelled, len(provider.calls)) == (10, 1, 10)
    assert (found.agreement, found.kappa) == (0.8, pytest.approx(0.6))
    assert sorted((label.precision, label.recall) for label in found.labels.values()) == [
        (5 / 7, 1),
        (1, 0.6),
    ]
    assert [(case.row, case.explanation) for case in found.disagreements] == [
        (9, "It is good."),
        (10, "It is good."),
    ]


@pytest.mark.parametrize(
    ("pairs", "options", "said"),
    [
        ([("good", "good")] * 11, {"max_calls": 10}, "11 rows to judge, and --max-calls is 10"),
        ([("good", "good"), ("good", "goood")], {}, "row 2: human is 'goood'.*did you mean good"),
        ([("good", "")], {}, "the column human is empty"),
        ([("good", "x"), ("bad", "y")], {"labelling": {"may_guess": False}}, "row 1: human is 'x'"),
        ([("good", "x")], {"labelling": {"bad": ["y"]}}, "--bad is y, and no row has that label"),
    ],
)
async def test_what_would_give_a_wrong_figure_is_refused_before_any_call(
    calibrate, provider, pairs, options, said
):
    with pytest.raises(BadInput, match=said):
        await calibrate(pairs, **options)
    assert not provider.calls


async def test_other_words_are_compared_as_good_or_bad(calibrate):
    pairs, notes = [("good", "answered"), ("bad", "refused"), ("bad", "answered")], Notes()
    guessed, stated = (
        await calibrate(pairs, notes=notes),
        await calibrate(pairs, labelling={"bad": ["Answered"]}),
    )
    assert (guessed.bad, guessed.confusion["answered"]) == (["refused"], {"answered": 1, "refused": 1})
    assert notes[0].startswith("took refused as the bad label")
    assert (stated.bad, stated.agreement) == (["answered"], 1 / 3)


@pytest.mark.parametrize(
    ("humans", "better", "agreement", "best"),
    [
        ("bad bad good good", "higher", 0.75, 7),
        ("0 0 1 1", "higher", 0.75, 7),
        ("good bad bad bad", "lower", 1, 4),
        ("20 30 90 70", "higher", 0.75, 7),
    ],
)
async def test_numbers_get_a_correlation_and_a_best_threshold(calibrate, humans, better, agreement, best):
    pairs = zip([2, 6, 8, 9], humans.split(), strict=True)
    found = await calibrate(pairs, choices=None, range=[0, 10], evaluator={"better": better})
    assert (found.threshold, found.agreement, found.best_threshold.threshold) == (5, agreement, best)
    assert found.correlation > 0.8


async def test_it_says_how_many_rows_a_student_answered(calibrate, tmp_path):
    (tmp_path / "s").write_bytes(student_file())
    found = await calibrate(cases(5, clear=1), notes=(notes := Notes()), student="s", audit="0%")
    assert (found.agreement, "student answered 5 rows" in notes[0]) == (1, True)


async def of_code(folder, pairs, notes=None, **labelling):
    """Of an evaluator whose label is the output itself."""
    (folder / "says.py").write_text("def evaluate(output): return {'label': output}")
    (folder / "rows.csv").write_text("output,human\n" + "\n".join(map(",".join, pairs)))
    options, listener = PlanOptions(evaluator=str(folder / "says.py")), Listener() if notes is None else notes
    return await run_calibration(folder / "rows.csv", options, Labelling("human", **labelling), listener)


async def test_a_typo_beside_pass_and_fail_is_refused_and_a_synonym_is_not(tmp_path):
    pairs = [("pass", "pass"), ("fail", "fail"), ("fail", "Failed")]
    found = await of_code(tmp_path, pairs)
    assert (found.agreement, found.labels["fail"].count) == (1, 2)
    with pytest.raises(BadInput, match=r"row 4: human is 'fial'.*did you mean fail"):
        await of_code(tmp_path, [*pairs, ("fail", "fial")])


async def test_labels_that_may_be_typos_are_named(tmp_path):
    await of_code(tmp_path, [("cat", "cat"), ("dog", "dgo")], notes := Notes())
    await of_code(tmp_path, [("pass", "fine"), ("fail", "rude"), ("fail", "rdue")], notes, bad=["rude"])
    assert ["dgo" in notes[0], "counts as good: fine, rdue" in notes[1]] == [True, True]


def test_the_command_fails_on_a_gate_and_on_rows_that_were_not_scored(tmp_path, write):
    write([("good", "good")] * 6 + [("bad", "bad"), ("good", "bad"), ("other", "bad")])
    gates = ["--fail-under", "agreement=0.8", "--fail-under", "bad.recall=0.9", "--fail-under", "kapa=0"]
    done = spanscore(
        "calibrate",
        "rows.csv",
        "--evaluator",
        "j",
        "--label",
        "human",
        "--format",
        "json",
        *gates,
        cwd=tmp_path,
    )
    found = json.loads(done.stdout)
    assert (done.returncode, found["count"], found["unscored"], found["labels"]["bad"]["recall"]) == (
        1,
        8,
        1,
        0.5,
    )
    assert [line[6:46] for line in done.stderr.splitlines() if line.startswith("FAIL")] == [
        "bad.recall, 0.5, is under 0.9",
        "no figure is named kapa; did you mean ka",
        "1 of 9 labelled rows were not scored, an",
    ]


def test_long_numeric_labels_stay_apart():
    cells = ["43211503", 43211507, 43211508.0, "1.0", 0.1 + 0.2]
    assert list(map(label_in, cells)) == ["43211503", "43211507", "43211508", "1", "0.3"]
