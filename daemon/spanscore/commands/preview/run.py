"""Feeds a preview from files, or from the latest records of the topics."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from spanscore.commands.choice import Choice
from spanscore.commands.preview.fields import Census, spans_in
from spanscore.commands.preview.previewer import Previewer
from spanscore.commands.preview.report import Match, Report
from spanscore.commands.replay import shallow_decode_records
from spanscore.config.kafka import Kafka
from spanscore.config.load import load_config
from spanscore.evaluators.sandbox import Sandbox
from spanscore.sources.inputs import InputBatch, Inputs
from spanscore.util.errors import Failed


async def preview_data(
    choice: Choice, paths: Sequence[Path], records: int, keep: int, on_match: Callable[[Match], None] | None
) -> Report:
    config = choice.read_config(needs=() if paths else ("kafka",))
    source = Inputs(paths) if paths else _Recent(config.kafka(), records)
    # Evaluators are loaded only to learn their variables.
    async with Sandbox(config.settings.sandbox) as sandbox:
        plan = await choice.configured_plan(config, sandbox, rows=source.are_rows)
    previewer = Previewer(plan, config.settings.windows, keep, on_match, sampled=choice.sampled)
    async for batch in _batches_of(source):
        previewer.add_rows(batch.rows)
        previewer.add_spans(batch.groups)
    report = previewer.report()
    return replace(report, passed_over=report.passed_over | source.passed_over)


async def take_census(choice: Choice, paths: Sequence[Path], records: int) -> Census:
    """Files need no config, so that the paths can be looked up before a task is written."""
    census = Census()
    source = (
        Inputs(paths)
        if paths
        else _Recent(load_config(choice.path, unused=["sinks", "providers"]).kafka(), records)
    )
    async for batch in _batches_of(source):
        census.add(batch.rows or spans_in(batch.groups))
    return census


class _Recent:
    are_rows = False

    def __init__(self, kafka: Kafka, records: int) -> None:
        self.passed_over: Counter[str] = Counter()
        self._kafka = kafka
        self._records = records

    async def batches(self) -> AsyncIterator[InputBatch]:
        from spanscore.sources.topics import length_of, open_topics

        async with open_topics(self._kafka) as topics:
            if not length_of(ranges := await topics.recent(self._records)):
                raise Failed(f"there is no record in {', '.join(self._kafka.topics)} to preview")
            async for records, _ in topics.read(ranges):
                payloads = [record.value or b"" for record in records]
                yield InputBatch(
                    groups=shallow_decode_records(payloads, self.passed_over, self._kafka.max_record_size)
                )


async def _batches_of(source: Inputs | _Recent) -> AsyncIterator[InputBatch]:
    if isinstance(source, _Recent):
        async for batch in source.batches():
            yield batch
    else:
        with closing(source.batches()) as batches:
            for batch in batches:
                yield batch
