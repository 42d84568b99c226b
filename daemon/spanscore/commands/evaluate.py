"""Scores files and datasets: the daemon's selection and scoring between other ends."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from spanscore.analysis.comparison import Comparison
from spanscore.analysis.gates import Gates
from spanscore.analysis.results import Evaluation, Summary
from spanscore.analysis.summaries import Summaries, where
from spanscore.commands.choice import Choice
from spanscore.commands.pipeline import Listener, Pipeline, Results, has_sinks, open_sinks
from spanscore.commands.replay import Replay
from spanscore.config.load import Config
from spanscore.config.windows import Windows
from spanscore.runtime.scorer import Deliver
from spanscore.sources.inputs import Inputs
from spanscore.sources.rows import Row, column_or_path
from spanscore.sources.score_files import WriteLines, decode_scores, lines_of, open_output
from spanscore.spans.subject import Subject
from spanscore.spans.values import as_text
from spanscore.tasks.evaluator import Arguments
from spanscore.tasks.paths import parse_path
from spanscore.tasks.plan import Binding, Plan
from spanscore.tasks.variables import Variable
from spanscore.util.errors import BadInput
from spanscore.windows.session import needs_spans
from spanscore.windows.stored import StoredWindows


@dataclass(frozen=True)
class Ends:
    """Where the scores go, beside the summary."""

    send: bool = False
    output: Path | None = None
    compare: Path | None = None
    key: str | None = None
    writers: Sequence[WriteLines] = ()


async def run_evaluation(
    inputs: Inputs, choice: Choice, ends: Ends, gates: Gates, listener: Listener
) -> Evaluation:
    config = _read_config(choice, ends.send, inputs.are_rows)
    async with AsyncExitStack() as stack:
        writers, comparison = list(ends.writers), None
        if ends.output:
            writers.append(stack.enter_context(open_output(ends.output, inputs.files)))
        if ends.compare:
            comparison = stack.enter_context(closing(Comparison(ends.key)))
            comparison.read(ends.compare)
            writers.append(partial(_compare, comparison))
        deliver = (
            await stack.enter_async_context(open_sinks(config.settings, listener)) if ends.send else None
        )
        plan = await stack.enter_async_context(choice.open_plan(config, rows=inputs.are_rows))
        if comparison:
            comparison.tasks_now = {task.name for task in plan.tasks}
        run = _Run(plan, config.settings.windows, ends.key, writers, listener)
        stack.callback(run.replay.close)
        await run.score(inputs, deliver)
        summaries = run.summaries(comparison)
    return Evaluation(
        summaries=summaries,
        spans=run.replay.spans,
        rows=run.replay.rows,
        passed_over=dict(run.replay.passed_over + inputs.passed_over),
        failures=list(gates.failures(summaries)),
    )


def _compare(comparison: Comparison, lines: bytes) -> None:
    comparison.add(decode_scores(lines))


def _read_config(choice: Choice, send: bool, rows: bool) -> Config:
    config = choice.read_config(needs=("sinks",) if send else (), rows=rows)
    if send and not has_sinks(config.settings):
        raise config.refuse(("sinks",), "--send needs a sink; add one, such as `sinks: {otlp: {}}`")
    if send and (sink := config.settings.sinks.kafka) and not sink.cluster:
        return choice.read_config(needs=("sinks", "kafka"), rows=rows)
    return config


def _why_no_column(row: Row, variable: Variable) -> str:
    why = f"in row {row.number}, {variable.why_missing(row)}; the columns are {row.columns_in_words()}"
    if row.has_column(variable.name):
        return why
    if row.looks_like_a_header(variable.name):
        return f"{why}; if that row is the header, delete the title above it"
    return f"{why}; map it to one, or give it as a param"


class _Run:
    def __init__(
        self, plan: Plan, windows: Windows, key: str | None, writers: Sequence[WriteLines], listener: Listener
    ) -> None:
        self._tallies = Summaries(plan)
        self._writers = writers
        self._listener = listener
        self._key = parse_path(column_or_path(key)) if key else None
        keeps_spans = self._key is not None and needs_spans(self._key)
        self.replay = Replay(
            plan, StoredWindows(plan, windows.rules, self._observer, keeps_spans=keeps_spans)
        )
        self._keys: dict[bytes, str] = {}
        """Of the batch that is being selected."""
        self._columns: dict[tuple[str, str], str] = {}
        """For a binding whose variable finds no column, the columns that there are."""

    async def score(self, inputs: Inputs, deliver: Deliver | None) -> None:
        replay = self.replay
        async with Pipeline(replay.funnels, self._listener, deliver) as pipeline:
            with closing(inputs.batches()) as batches:
                for batch in batches:
                    self._keys = {}
                    work = replay.add(batch)
                    count = replay.rows + replay.spans
                    await pipeline.add(work, partial(self._record, self._keys, batch.share_read, count))
            self._keys = {}
            for work in replay.finish():
                keys, self._keys = self._keys, {}
                await pipeline.add(work, partial(self._record, keys, None, replay.spans))

    def summaries(self, comparison: Comparison | None) -> list[Summary]:
        for name, columns in self._columns.items():
            self.replay.funnels[name].last_missing = columns
        summaries = self._tallies.summaries(self.replay.funnels)
        return [replace(s, change=comparison and comparison.change(s.task, s.name)) for s in summaries]

    def _observer(self, binding: Binding, subject: Subject, filled: Arguments | Variable) -> None:
        if isinstance(filled, Variable):
            name = binding.origin.task, binding.origin.entry
            if isinstance(subject, Row) and name not in self._columns:
                self._columns[name] = _why_no_column(subject, filled)
        elif self._key:
            target = subject.target()
            if (key := as_text(self._key.read(subject))) is None:
                raise BadInput(
                    f"{where(target, binding.origin.scope)} has no value for --key {self._key.text}"
                )
            self._keys[target.identity] = key

    def _record(self, keys: dict[bytes, str], share: float | None, count: int, results: Results) -> None:
        self._tallies.add(results)
        if self._writers:
            lines = lines_of(results, keys)
            for write in self._writers:
                write(lines)
        self._listener.progressed(share, count)
