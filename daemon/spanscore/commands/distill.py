"""Trains a judge's student, on the judge's verdicts or on a column of labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from spanscore.analysis.human_labels import LabelReader, label_in
from spanscore.commands.labelled_rows import (
    labels_in,
    read_rows,
    require_calls,
    score_rows,
    units_of,
    why_unscored,
)
from spanscore.commands.options import PlanOptions
from spanscore.commands.pipeline import Listener
from spanscore.config.compile import mapping_of
from spanscore.config.load import Config
from spanscore.judges.evaluator import Judge, load_judge
from spanscore.judges.question import as_text
from spanscore.sources.exports import own_cell
from spanscore.sources.output_files import refuse_to_overwrite, replacing
from spanscore.sources.rows import Row
from spanscore.tasks.evaluator import CannotLoad
from spanscore.tasks.plan import Plan, version_of
from spanscore.tasks.variables import fill
from spanscore.util.errors import BadInput, Failed
from spanscore.util.wording import choose_from, plural

if TYPE_CHECKING:
    from spanscore.judges.training import Trained

WORTH_SAVING = 0.5
_FEWEST_CASES, _FEWEST_OF_A_LABEL = 30, 5


@dataclass(frozen=True)
class Distillation:
    trained: "Trained"
    audit: float
    sources: Mapping[str, int]
    """How many verdicts came from where."""

    @property
    def saving(self) -> float:
        return self.trained.local_share * (1 - self.audit)


async def run_distillation(
    path: Path, options: PlanOptions, column: str | None, output: Path, listener: Listener
) -> Distillation:
    if not find_spec("sklearn"):
        raise BadInput("distill needs the extra spanscore[distill]; in a clone, pip install '.[distill]'")
    unpaid = replace(options, max_calls=0)  # Needs no key.
    config, name = unpaid.read_config(rows=True), str(options.evaluator)
    settings = next(iter(config.settings.evaluators.values())).judge
    if not settings or settings.range:
        raise BadInput(f"a student stands in for a judge with choices, which {name} is not")
    refuse_to_overwrite(output, filter(Path.exists, (path, options.path)))
    rows = read_rows(path, listener)
    async with unpaid.open_plan(_without_student(config), rows=True) as plan:
        (binding,) = plan.bindings()
    judge = binding.evaluator
    assert isinstance(judge, Judge)
    texts = _texts_of(rows, plan, listener)
    reader = LabelReader(binding.quality, choices=judge.config.question.choices or {})
    rows = list(texts)
    with replacing(output) as file:  # Before any call is paid for.
        if column:
            verdicts = _from_column(rows, column, reader)
            sources = {f"from the column {column}": len(verdicts)}
            listener.noted(
                f"audits ask the model, so they stop the student if the model often differs from {column}"
            )
        else:
            held = _already_judged(rows, _versions(options, config, judge), reader, listener)
            verdicts = held | await _judged([row for row in rows if row not in held], options, listener)
            sources = {"already in the dataset": len(held), "from new calls": len(verdicts) - len(held)}
        trained = _train(judge, {row: verdicts[row] for row in rows if row in verdicts}, texts, listener)
        file.write(msgspec.json.format(msgspec.json.encode(trained.file)) + b"\n")
    return Distillation(trained, settings.audit, sources)


def _without_student(config: Config) -> Config:
    """The old student may be missing or outdated, and must not teach the new one."""
    evaluators = {
        name: settings.model_copy(update={"judge": settings.judge.model_copy(update={"student": None})})
        for name, settings in config.settings.evaluators.items()
        if settings.judge
    }
    return replace(config, settings=config.settings.model_copy(update={"evaluators": evaluators}))


def _texts_of(rows: Sequence[Row], plan: Plan, listener: Listener) -> dict[Row, dict[str, str]]:
    variables = plan.bindings()[0].variables
    filled = {row: arguments for row in rows if isinstance(arguments := fill(variables, row), dict)}
    if lacking := [row for row in rows if row not in filled]:
        why = f"in row {lacking[0].number}, {why_unscored(plan, lacking[0], None)}"
        if not filled:
            raise BadInput(f"no row has the judge's variables; {why}")
        listener.noted(f"left out {plural(len(lacking), 'row')}; {why}")
    return {
        row: {name: as_text(value) for name, value in arguments.items()} for row, arguments in filled.items()
    }


def _from_column(rows: Sequence[Row], column: str, reader: LabelReader) -> dict[Row, str]:
    verdicts = {}
    for row, label in labels_in(rows, column).items():
        if (verdict := reader.choice(label)) is None:
            raise BadInput(
                f"row {row.number}: {column} is {label!r:.60}; {choose_from(label, reader.choices)}"
            )
        verdicts[row] = verdict
    return verdicts


def _versions(options: PlanOptions, config: Config, judge: Judge) -> set[str]:
    """The versions that this judge's scores have today, in any task, with its student or without."""
    name, signatures = judge.config.judge, [judge.signature]
    if (settings := config.settings.evaluators[name]).judge:
        with suppress(CannotLoad):
            signatures.append(load_judge(name, settings.judge, settings.params, judge.executor).signature)
    tasks = [*config.settings.tasks.values()]
    with suppress(BadInput):  # A config need have no task.
        tasks += PlanOptions(options.config).read_config().settings.tasks.values()
    uses = [use for task in tasks for use in task.evaluators if use.use == name]
    return {
        version_of(signature, mapping_of(use, config.settings)) for signature in signatures for use in uses
    }


def _already_judged(
    rows: Sequence[Row], versions: set[str], reader: LabelReader, listener: Listener
) -> dict[Row, str]:
    held, outdated = {}, 0
    for row in rows:
        if (version := own_cell(row, "version")) and (label := label_in(own_cell(row, "label"))):
            if str(version) not in versions:
                outdated += 1
            elif own_cell(row, "answered_by") != "student" and (verdict := reader.choice(label)) is not None:
                held[row] = verdict
    if outdated:
        listener.noted(
            f"{plural(outdated, 'verdict')} of another evaluator or version will be asked for again"
        )
    return held


async def _judged(rows: Sequence[Row], options: PlanOptions, listener: Listener) -> dict[Row, str]:
    if not rows:
        return {}
    require_calls(len(rows), options.max_calls)
    async with options.open_plan(_without_student(options.read_config(rows=True)), rows=True) as plan:
        outcomes = await score_rows(plan, rows, listener)
    verdicts = {row: r.label for row in rows for r in outcomes.get(row.number, ()) if r.label is not None}
    if failed := [row for row in rows if row not in verdicts]:
        why = f"row {failed[0].number}: {why_unscored(plan, failed[0], outcomes.get(failed[0].number))}"
        if not verdicts:
            raise Failed(f"the judge gave no verdict; {why}")
        listener.noted(f"left out {plural(len(failed), 'row')} with no verdict; {why}")
    return verdicts


def _train(
    judge: Judge, verdicts: Mapping[Row, str], texts: Mapping[Row, dict[str, str]], listener: Listener
) -> "Trained":
    from spanscore.judges.training import train

    question, counts, units = judge.config.question, Counter(verdicts.values()), units_of(list(verdicts))
    if len(set(units)) < _FEWEST_CASES or sum(count >= _FEWEST_OF_A_LABEL for count in counts.values()) < 2:
        found = ", ".join(f"{count:,} {label}" for label, count in counts.most_common())
        raise BadInput(
            f"the verdicts are too few ({found}); a student needs {_FEWEST_CASES} distinct cases, and "
            f"{_FEWEST_OF_A_LABEL} each of two labels. A thousand is a good start."
        )
    if unseen := [label for label in question.choices or () if label not in counts]:
        listener.noted(f"no verdict is {' or '.join(unseen)}, so the student will never say so")
    numbers = {unit: number for number, unit in enumerate(units)}
    return train(
        question, [texts[row] for row in verdicts], list(verdicts.values()), [numbers[unit] for unit in units]
    )
