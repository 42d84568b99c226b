"""Chooses the cases, has them rebuilt, and writes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, TypeAlias

import msgspec

from spanscore.analysis.score_lines import Score
from spanscore.commands.export.rebuild import RebuiltCase, rebuild_cases
from spanscore.commands.export.sample import SampleRequest, ScoreSample
from spanscore.commands.options import PlanOptions
from spanscore.commands.replay import unsampled
from spanscore.commands.score_source import ScoreSource
from spanscore.evaluators.sandbox import Sandbox
from spanscore.sources.exports import OWN_PREFIX, escaped, own_column
from spanscore.sources.inputs import Inputs
from spanscore.sources.output_files import is_csv_output, refuse_to_overwrite, replacing, write_csv, writing
from spanscore.sources.rows import Cells, qualified_column
from spanscore.spans.subject import Value
from spanscore.tasks.plan import Binding, Plan
from spanscore.util.errors import BadInput

_Columns: TypeAlias = dict[str, list[Value]]

_RESULT_COLUMNS = ("score", "label", "explanation")
_ORIGIN_COLUMNS = ("sample_rate", "task", "name", "evaluator", "version")
_SUBJECT_COLUMNS = ("time", "trace_id", "span_id", "session_id")


async def export_cases(
    source: ScoreSource,
    request: SampleRequest,
    spans: Sequence[Path],
    output: Path,
    noted: Callable[[str], None],
) -> int:
    """Returns how many cases were written."""
    inputs = Inputs(spans) if spans else None
    if inputs and inputs.are_rows:
        raise BadInput(f"--spans takes OTLP files, and {inputs.files[0]} is a dataset")
    is_csv = is_csv_output(output)
    sample = ScoreSample(request, source.meanings())
    async for batch in source.batches():
        sample.add([score for score in batch if source.asks_for(score.task, score.name)])
    scores = sample.chosen(noted)
    refuse_to_overwrite(output, [*source.files, *(inputs.files if inputs else ())])
    options = PlanOptions(source.config, [scores[0].task])
    config = options.read_config(needs=() if inputs else ("kafka",))
    async with Sandbox(config.settings.sandbox) as sandbox:  # Evaluators are loaded to learn their variables.
        plan = _taking_everything(await options.configured_plan(config, sandbox, inputs=inputs))
    binding = _binding_of(scores[0], plan, noted)
    with replacing(output) as file:
        cases = await rebuild_cases(scores, binding, plan, config, inputs, noted)
        rows = list(_rows(cases, request))
        with writing(output):
            if is_csv:
                _write_for_spreadsheets(file, rows)
            else:
                file.write(msgspec.json.Encoder().encode_lines(rows))
    return len(rows)


def _write_for_spreadsheets(file: BinaryIO, rows: list[Cells]) -> None:
    numbers = [own_column(name, rows[0]) for name in ("score", "sample_rate")]
    rows = [escaped(row, numbers) for row in rows]
    header = list({column: None for row in rows for column in row})
    write_csv(file, header, (map(row.get, header) for row in rows))


def _taking_everything(plan: Plan) -> Plan:
    """The cases are known, so no filter or sample may turn one away."""
    tasks = (replace(task, filter=None, scores_incomplete=True) for task in plan.tasks)
    return unsampled(replace(plan, tasks=tuple(tasks)))


def _binding_of(score: Score, plan: Plan, noted: Callable[[str], None]) -> Binding:
    own = {each.origin.name: each for each in plan.bindings() if each.origin.evaluator == score.evaluator}
    binding = own.get(score.name) or own.get(score.name.partition(".")[0]) or own.get(score.evaluator)
    if binding is None or binding.origin.scope != score.scope:
        raise BadInput(
            f"the task {score.task} no longer gives {score.name} to a {score.scope}; use the config that did"
        )
    if binding.origin.version != score.version:
        noted(
            f"{score.evaluator} has changed since these scores; the variables are as the config has them now"
        )
    return binding


def _rows(cases: list[RebuiltCase], request: SampleRequest) -> Iterator[Cells]:
    """What a person reads comes first. A variable has its own name, unless another with that name differs."""
    variables: _Columns = {}
    for of, name in cases[0].variables:
        values = [case.variables[of, name] for case in cases]
        if variables.setdefault(name, values) != values:
            variables[qualified_column(of, name)] = values
    for path in cases[0].score.group or ():
        variables.setdefault(path, [(case.score.group or {}).get(path) for case in cases])
    scores = [case.score for case in cases]
    first: _Columns = {
        "id": [score.id for score in scores],
        "input": [case.question for case in cases],
        "output": [case.answer for case in cases],
        "human": [None] * len(cases),
    }
    last = {name: [getattr(score, name) for score in scores] for name in _RESULT_COLUMNS}
    last["answered_by"] = [score.metadata.get("answered_by") for score in scores]
    last["selection"] = [request.kind] * len(cases)
    last |= {name: [getattr(score, name) for score in scores] for name in _ORIGIN_COLUMNS + _SUBJECT_COLUMNS}
    columns = _beside(variables, first) | variables | _beside(variables, last)
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))


def _beside(variables: _Columns, own: _Columns) -> _Columns:
    """The export's own columns give way to variables of the same name that differ."""
    return {
        name if variables.get(name, values) == values else OWN_PREFIX + name: values
        for name, values in own.items()
    }
