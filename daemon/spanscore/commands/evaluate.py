"""`spanscore eval`: scores files and datasets with the daemon's selection and scoring."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

from spanscore.analysis.comparison import Comparison
from spanscore.analysis.gates import Gates
from spanscore.analysis.results import Evaluation, Summary
from spanscore.analysis.summaries import Summaries, meaning_of, where
from spanscore.commands.options import PlanOptions
from spanscore.commands.pipeline import Listener, Pipeline, Results, has_sinks, open_sinks
from spanscore.commands.replay import Replay
from spanscore.config.load import Config
from spanscore.config.windows import Windows
from spanscore.runtime.scorer import Deliver
from spanscore.sources.inputs import Inputs
from spanscore.sources.output_files import WriteLines, lines_of, open_output
from spanscore.sources.rows import Row, column_or_path
from spanscore.sources.scores import decode_scores, read_score_file
from spanscore.spans.subject import Subject, Value
from spanscore.spans.values import as_text
from spanscore.tasks.evaluator import Arguments
from spanscore.tasks.paths import parse_path
from spanscore.tasks.plan import Binding, Plan
from spanscore.tasks.selection import Calls, subject_identity
from spanscore.tasks.variables import Variable
from spanscore.util.errors import BadInput
from spanscore.windows.session import needs_spans
from spanscore.windows.stored import StoredWindows


@dataclass(frozen=True)
class Outputs:
    """Where the scores go, beside the summary."""

    send: bool = False
    output: Path | None = None
    compare: Path | None = None
    key: str | None = None
    with_columns: bool = False
    writers: Sequence[WriteLines] = ()


async def run_evaluation(
    inputs: Inputs, options: PlanOptions, outputs: Outputs, gates: Gates, listener: Listener
) -> Evaluation:
    if gates.if_worse and not outputs.compare:
        raise BadInput("--fail-if-worse needs an earlier run; add --compare FILE")
    if outputs.with_columns and not inputs.are_rows:
        raise BadInput("--with-columns goes with a dataset; for spans, `spanscore export` writes their text")
    config = _read_config(options, outputs.send, inputs.are_rows)
    async with AsyncExitStack() as stack:
        writers, comparison, deliver = list(outputs.writers), None, None
        if outputs.output:
            writers.append(stack.enter_context(open_output(outputs.output, inputs.files)))
        if outputs.compare:
            comparison = stack.enter_context(closing(Comparison(outputs.key)))
            earlier = chain.from_iterable(read_score_file(outputs.compare, inputs.passed_over))
            comparison.remember(earlier, str(outputs.compare))
            writers.append(lambda lines: comparison.add(decode_scores(lines), config.settings.tasks))
        if outputs.send:
            deliver = await stack.enter_async_context(open_sinks(config.settings, listener))
        plan = await stack.enter_async_context(options.open_plan(config, rows=inputs.are_rows, inputs=inputs))
        run = stack.enter_context(
            closing(_EvalRun(plan, config.settings.windows, outputs, writers, listener))
        )
        await run.score(inputs, deliver)
        summaries = run.summaries(comparison)
    return Evaluation(
        summaries=summaries,
        spans=run.replay.spans,
        rows=run.replay.rows,
        passed_over=dict(run.replay.passed_over + inputs.passed_over),
        failures=gates.failures(summaries, calls_judges=bool(options.max_calls)),
    )


def _read_config(options: PlanOptions, send: bool, rows: bool) -> Config:
    config = options.read_config(needs=("sinks",) if send else (), rows=rows)
    if send and not has_sinks(config.settings):
        raise config.refuse(("sinks",), "--send needs a sink; add one, such as `sinks: {otlp: {}}`")
    if send and (sink := config.settings.sinks.kafka) and not sink.cluster:
        return options.read_config(needs=("sinks", "kafka"), rows=rows)
    return config


def _why_no_column(row: Row, variable: Variable) -> str:
    why = f"in row {row.number}, {variable.why_missing(row)}; the columns are {row.columns_in_words()}"
    if row.has_column(variable.name):
        return why
    if row.looks_like_a_header(variable.name):
        return f"{why}; if that row is the header, delete the title above it"
    return f"{why}; map it to one, or give it as a param"


class _EvalRun:
    def __init__(
        self,
        plan: Plan,
        windows: Windows,
        outputs: Outputs,
        writers: Sequence[WriteLines],
        listener: Listener,
    ) -> None:
        self._summaries = Summaries(plan)
        self._writers = writers
        self._listener = listener
        self._with_columns = outputs.with_columns
        self._key = parse_path(column_or_path(outputs.key)) if outputs.key else None
        keeps_spans = self._key is not None and needs_spans(self._key)
        self.replay = Replay(plan, StoredWindows(plan, windows.rules, self._observe, keeps_spans=keeps_spans))
        self._more_fields: dict[bytes, dict[str, Value]] = {}
        """The `key` and `columns` to add to the score lines of each subject in the current batch."""
        self._why_missing: dict[Binding, str] = {}
        """Why a variable first had no value in a row, with the names of the dataset's columns."""

    async def score(self, inputs: Inputs, deliver: Deliver | None) -> None:
        async with Pipeline(self.replay.funnels, self._listener, deliver) as pipeline:
            with closing(inputs.batches()) as batches:
                for batch in batches:
                    await self._submit(pipeline, self.replay.add(batch), batch.share_read)
            for work in self.replay.finish():
                await self._submit(pipeline, work, None)

    def summaries(self, comparison: Comparison | None) -> list[Summary]:
        for binding, why in self._why_missing.items():
            self.replay.funnels.of(binding.origin).last_missing = why
        summaries = list(self._summaries.summaries(self.replay.funnels))
        meanings = {binding.origin.evaluator: meaning_of(binding) for binding in self.replay.plan.bindings()}
        if comparison:
            for each in summaries:
                each.change = comparison.change(each.task, each.name, each.version, meanings[each.evaluator])
        return summaries

    def close(self) -> None:
        self.replay.close()
        self._summaries.close()

    async def _submit(self, pipeline: Pipeline, work: list[Calls], share: float | None) -> None:
        more_fields, self._more_fields = self._more_fields, {}
        await pipeline.add(
            work, partial(self._record, more_fields, share, self.replay.rows + self.replay.spans)
        )

    def _observe(self, binding: Binding, subject: Subject, filled: Arguments | Variable) -> None:
        if isinstance(filled, Variable):
            if isinstance(subject, Row) and binding not in self._why_missing:
                self._why_missing[binding] = _why_no_column(subject, filled)
        elif self._key or self._with_columns:
            target = subject.target()
            more = self._more_fields[target.identity] = {}
            if self._key:
                more["key"] = as_text(self._key.read(subject))
                if more["key"] is None:
                    raise BadInput(
                        f"{where(target, binding.origin.scope)} has no value for --key {self._key.text}"
                    )
            if self._with_columns and isinstance(subject, Row):
                more["columns"] = subject.cells

    def _record(
        self, more_fields: dict[bytes, dict[str, Value]], share: float | None, count: int, results: Results
    ) -> None:
        self._summaries.add(results)
        if self._writers:
            more = (lambda target: more_fields[subject_identity(target)]) if more_fields else None
            lines = b"".join([lines_of(calls.scores(outcomes), more) for calls, outcomes in results])
            for write in self._writers:
                write(lines)
        self._listener.progressed(share, count)
