import json
import sys

import pytest
from rich.console import Console

from spanscore.cli.display.calibration import distillation_of
from spanscore.commands.distill import run_distillation
from spanscore.commands.options import PlanOptions
from spanscore.commands.pipeline import Listener
from spanscore.judges.student import load_student
from spanscore.util.errors import BadInput
from tests.judges.teaching import QUESTION, cases, teacher
from tests.support.provider import Provider, judge


@pytest.fixture
def provider():
    with Provider() as running:
        running.default = teacher
        yield running


@pytest.fixture
def configure(tmp_path, provider):
    def configure(**settings):
        tasks = {
            "t": {"sample": "1%", "evaluators": [{"use": "j", "variables": {"output": "attributes.said"}}]}
        }
        config = {
            "providers": {"main": provider.settings()},
            "evaluators": {"j": judge(**settings)},
            "tasks": tasks,
        }
        (tmp_path / "spanscore.yaml").write_text(json.dumps(config))
        return PlanOptions(tmp_path / "spanscore.yaml")

    return configure


@pytest.fixture
def distill(tmp_path, configure):
    async def distill(rows, column=None, max_calls=1000, **settings):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        options = PlanOptions(
            configure(**{"student": "j.student"} | settings).path, evaluator="j", max_calls=max_calls
        )
        return await run_distillation(
            tmp_path / "rows.jsonl", options, column, tmp_path / "j.student", Listener()
        )

    return distill


async def test_the_stated_figures_hold_on_other_rows(tmp_path, distill, provider):
    done = await distill({"output": text} for text, _ in cases(400))
    student, others = load_student(tmp_path / "j.student", QUESTION), list(cases(3000, seed=1))
    local = [label == truth for text, truth in others if (label := student.confident_label({"output": text}))]
    assert len(provider.calls) == 400
    assert done.saving == pytest.approx(len(local) / 3000 * 0.95, abs=0.04)
    assert student.agreement == pytest.approx(sum(local) / len(local), abs=0.02)
    assert 1 - local.count(False) / 3000 >= 0.95


async def test_only_the_models_verdicts_of_this_version_are_reused(distill, configure, provider):
    async with (options := configure()).open_plan(options.read_config()) as plan:
        version = plan.bindings()[0].origin.version
    rows = [{"output": text, "label": label, "version": version} for text, label in cases(100)]
    for row, change in zip(rows, [{"version": "older"}] * 3 + [{"answered_by": "student"}] * 4, strict=False):
        row |= change
    done = await distill(rows, max_calls=7)
    assert (list(done.sources.values()), len(provider.calls)) == ([93, 7], 7)


async def test_it_says_so_where_words_predict_nothing_even_if_each_question_is_repeated(
    tmp_path, distill, provider
):
    rows = [
        {"input": text, "output": text, "human": label.upper()} for text, label in cases(100, clear=0)
    ] * 4
    done, console = await distill(rows, "human"), Console(record=True, width=200)
    console.print(distillation_of(done, tmp_path))
    assert (done.saving < 0.2, "Not worth it" in console.export_text(), provider.calls) == (True, True, [])


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        ([{"output": "a"}] * 101, {"max_calls": 100}, "101 rows to judge, and --max-calls is 100"),
        ([{"answer": "a"}], {}, "no row has the judge's variables.*the columns are 'answer'"),
        ([{"output": "a", "h": "fine"}], {"column": "h"}, "row 1: h is 'fine'; choose from bad, good"),
        ([{"output": "a", "h": "good"}] * 99, {"column": "h"}, r"too few \(99 good\)"),
        ([{"output": "a"}], {"choices": None, "range": [1, 5], "student": None}, "a judge with choices"),
    ],
)
async def test_what_cannot_make_a_student_is_refused_with_no_call_and_no_file(
    tmp_path, distill, provider, rows, options, said
):
    with pytest.raises(BadInput, match=said):
        await distill(rows, **options)
    assert (provider.calls, list(tmp_path.glob("*student*"))) == ([], [])


async def test_without_the_extra_it_says_what_to_install(distill, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(BadInput, match=r"spanscore\[distill\]"):
        await distill([{"output": "a"}])
