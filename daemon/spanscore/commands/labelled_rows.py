"""A dataset with a column of labels, and one evaluator's results on its rows."""

from collections.abc import Hashable, Sequence
from contextlib import closing
from pathlib import Path

from spanscore.analysis.human_labels import label_in
from spanscore.commands.pipeline import Listener, Pipeline, Results
from spanscore.commands.replay import Replay
from spanscore.sources.exports import own_cell
from spanscore.sources.inputs import InputBatch, Inputs
from spanscore.sources.rows import Row
from spanscore.tasks.funnel import Skipped
from spanscore.tasks.plan import Plan
from spanscore.tasks.variables import fill
from spanscore.util.errors import BadInput
from spanscore.util.wording import plural
from spanscore_sandbox.results import Outcome

_ROWS_AT_ONCE = 100
_FEWEST_QUESTIONS = 20


def read_rows(path: Path, listener: Listener) -> list[Row]:
    if not (inputs := Inputs([path])).are_rows:
        raise BadInput(f"{path} holds spans; give a dataset, such as `spanscore export --random` writes")
    with closing(inputs.batches()) as batches:
        rows = [row for batch in batches for row in batch.rows]
    if any(own_cell(row, "selection") == "worst" for row in rows):
        listener.noted("these are the worst cases, so the figures will not hold for all traffic")
    return rows


def labels_in(rows: Sequence[Row], column: str) -> dict[Row, str]:
    """The normalised label of each row whose cell is filled in."""
    if not any(row.has_column(column) for row in rows):
        raise BadInput(f"there is no column {column} of labels; the columns are {rows[0].columns_in_words()}")
    if not (labels := {row: label for row in rows if (label := label_in(own_cell(row, column))) is not None}):
        raise BadInput(f"the column {column} is empty; fill in a label for each row")
    return labels


def units_of(rows: Sequence[Row]) -> list[Hashable]:
    """What each row shares with rows that are like it: a session, a trace or a question."""
    questions = [None if (question := row.field("input")) is None else str(question) for row in rows]
    if len(set(questions)) < _FEWEST_QUESTIONS:  # So few are a fixed prompt, and not what was asked.
        questions = [None] * len(rows)
    pairs = zip(rows, questions, strict=True)
    return [
        str(own_cell(row, "session_id") or own_cell(row, "trace_id") or asked or row.number)
        for row, asked in pairs
    ]


def require_calls(needed: int, max_calls: int) -> None:
    if needed > max_calls:
        raise BadInput(
            f"{plural(needed, 'row')} to judge, and --max-calls is {max_calls}; "
            f"pass --max-calls {needed + needed // 10}, which leaves room for retries"
        )


async def score_rows(plan: Plan, rows: Sequence[Row], listener: Listener) -> dict[int, Outcome]:
    """The outcomes of the plan's one evaluator, by row number. A row that lacks a variable has none."""
    outcomes: dict[int, Outcome] = {}

    def record(results: Results) -> None:
        for calls, settled in results:
            outcomes.update(
                (target.row or 0, outcome) for target, outcome in zip(calls.targets, settled, strict=True)
            )
        listener.progressed(len(outcomes) / len(rows), len(outcomes))

    with closing(Replay(plan)) as replay:
        async with Pipeline(replay.funnels, listener, None) as pipeline:
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                await pipeline.add(replay.add(InputBatch(rows=rows[start : start + _ROWS_AT_ONCE])), record)
    return outcomes


def why_unscored(plan: Plan, row: Row, outcome: Outcome | None) -> str:
    if not isinstance(filled := fill(plan.bindings()[0].variables, row), dict):
        columns = (
            "" if row.has_column(filled.name) else f"; the columns are {row.columns_in_words()}, so use --map"
        )
        return filled.why_missing(row) + columns
    if isinstance(outcome, Skipped):
        return "the budget ran out" if outcome.reason == "budget" else "--max-calls was reached"
    return next(
        (result.error.message for result in outcome or () if result.error), "the evaluator gave no score"
    )
