"""Feeds a preview from files, or from the latest records of the topics."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from spanscore.commands.options import PlanOptions
from spanscore.commands.preview.conditions import with_filter
from spanscore.commands.preview.explain import Explainer
from spanscore.commands.preview.fields import Census
from spanscore.commands.preview.previewer import Previewer
from spanscore.commands.preview.report import Explanation, Match, PreviewReport
from spanscore.commands.replay import Replay, for_logs
from spanscore.config.fields import field_rules
from spanscore.config.kafka import Kafka
from spanscore.config.load import load_config
from spanscore.config.windows import Windows
from spanscore.evaluators.sandbox import Sandbox
from spanscore.sources.inputs import InputBatch, Inputs
from spanscore.spans.subject import Subject
from spanscore.tasks.filters import parse_filter
from spanscore.tasks.plan import Plan, Task
from spanscore.tasks.sampling import Sampler
from spanscore.util.errors import BadInput, Failed
from spanscore.util.wording import plural
from spanscore.windows.stored import StoredWindows


async def preview_data(
    options: PlanOptions,
    paths: Sequence[Path],
    records: int,
    keep: int,
    on_match: Callable[[Match], None] | None,
) -> PreviewReport:
    source, plan, windows = await _open(options, paths, records)
    with closing(Previewer(plan, windows, keep, on_match, sampled=options.sampled)) as previewer:
        await _feed(source, previewer.add)
        report = previewer.report()
    return replace(report, passed_over=report.passed_over | source.passed_over)


async def explain_id(
    options: PlanOptions, paths: Sequence[Path], records: int, wanted_id: str
) -> list[Explanation]:
    source, plan, windows = await _open(options, paths, records)
    if source.are_rows:
        raise BadInput("--id names a trace or a span, and a dataset has only rows")
    with closing(Explainer(plan, windows, wanted_id)) as explainer:
        await _feed(source, explainer.replay.add)
        explanations = explainer.explanations()
    if all(each.outcome == "not found" for each in explanations):
        further = "" if paths else "; --records reads further back"
        raise Failed(
            f"none of the {plural(explainer.replay.spans, 'span')} that were read has this id{further}"
        )
    return explanations


async def take_census(options: PlanOptions, paths: Sequence[Path], records: int) -> Census:
    """Files need no config, so that the paths can be looked up before a task is written."""
    unused = ["sinks", "providers", *(["kafka"] if paths else [])]
    config = load_config(options.path, unused=unused) if not paths or options.path.exists() else None
    source = _Recent(config.kafka(), records) if config and not paths else Inputs(paths)
    census = Census()

    def count(subject: Subject) -> bool:
        census.add([subject])
        return False

    # A task that reads content, so that spans come as tasks get them: once each, and with their logs.
    task = Task("fields", "span", Sampler(1), parse_filter("output IS NULL"), None, False, (), ())
    plan = Plan((with_filter(task, count),), {}, field_rules(config.settings.fields) if config else ())
    plan = for_logs(plan, source.has_logs)
    with closing(Replay(plan, StoredWindows(plan, Windows().rules))) as replay:
        await _feed(source, replay.add)
        list(replay.finish())
    return census


async def _open(
    options: PlanOptions, paths: Sequence[Path], records: int
) -> tuple["Inputs | _Recent", Plan, Windows]:
    config = options.read_config(needs=() if paths else ("kafka",))
    inputs = Inputs(paths) if paths else None
    source = inputs or _Recent(config.kafka(), records)
    # Evaluators are loaded only to learn their variables.
    async with Sandbox(config.settings.sandbox) as sandbox:
        plan = await options.configured_plan(config, sandbox, rows=source.are_rows, inputs=inputs)
    return source, plan, config.settings.windows


class _Recent:
    are_rows = False

    def __init__(self, kafka: Kafka, records: int) -> None:
        self.passed_over: Counter[str] = Counter()
        self.has_logs = bool(kafka.log_topics)
        self._kafka = kafka
        self._records = records

    def batches(self) -> AsyncIterator[InputBatch]:
        from spanscore.sources.topics import recent_batches

        return recent_batches(self._kafka, self._records, self.passed_over)


async def _feed(source: Inputs | _Recent, add: Callable[[InputBatch], object]) -> None:
    if isinstance(source, _Recent):
        async for batch in source.batches():
            add(batch)
    else:
        with closing(source.batches()) as batches:
            for batch in batches:
                add(batch)
