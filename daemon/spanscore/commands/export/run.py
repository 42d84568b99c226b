"""Rebuilds the chosen cases from their spans, and writes them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from spanscore.analysis.score_lines import Score
from spanscore.commands.choice import Choice
from spanscore.commands.export.sample import SampleRequest, ScoreSample
from spanscore.commands.export.search import SpanSearch, time_of
from spanscore.commands.replay import Replay, unsampled
from spanscore.commands.score_source import ScoreSource
from spanscore.config.load import Config
from spanscore.config.windows import Windows
from spanscore.evaluators.sandbox import Sandbox
from spanscore.sources.exports import OWN_PREFIX, escaped, own_column
from spanscore.sources.inputs import InputBatch, Inputs
from spanscore.sources.rows import Cells, qualified_column
from spanscore.sources.score_files import check_output, replacing, write_csv, writing
from spanscore.sources.topics import open_topics, topics_for
from spanscore.spans.subject import Subject, Value
from spanscore.spans.values import parse_if_json
from spanscore.tasks.plan import Binding, Plan
from spanscore.util.errors import BadInput, Failed
from spanscore.util.wording import plural
from spanscore.windows.stored import StoredWindows

_ENDLESS_SECONDS = 1e10
_LONGEST_IN_EXCEL = 32_767
_LATEST_RECORD_MS = 120_000


@dataclass(frozen=True)
class _RebuiltCase:
    score: Score
    question: Value
    answer: Value
    variables: dict[tuple[Binding, str], Value]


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
    check_output(output, ())
    sample = ScoreSample(request, source.meanings())
    async for batch in source.batches():
        sample.add(batch)
    scores = sample.chosen(noted)
    is_csv = check_output(output, [*source.files, *(inputs.files if inputs else ())])
    choice = Choice(source.config, [scores[0].task])
    config = choice.read_config(needs=() if inputs else ("kafka",))
    async with Sandbox(config.settings.sandbox) as sandbox:  # Evaluators are loaded to learn their variables.
        plan = _taking_everything(
            await choice.configured_plan(config, sandbox, logs=inputs.has_logs if inputs else None)
        )
    binding = _binding_of(scores[0], plan, noted)
    with replacing(output) as file:
        cases = await _rebuild(scores, binding, plan, config, inputs, noted)
        rows = list(_rows(cases, binding, request))
        with writing(output):
            if is_csv:
                numbers = [own_column(name, rows[0]) for name in ("score", "sample_rate")]
                rows = [escaped(row, numbers) for row in rows]
                write_csv(file, list(rows[0]), (row.values() for row in rows))
            else:
                file.write(msgspec.json.Encoder().encode_lines(rows))
    if is_csv and (
        long := sum(any(len(str(cell)) > _LONGEST_IN_EXCEL for cell in row.values()) for row in rows)
    ):
        noted(f"Excel would cut a cell of {plural(long, 'case')} short; label them in LibreOffice")
    return len(rows)


def _taking_everything(plan: Plan) -> Plan:
    """The cases are known, so no filter or sample may turn one away."""
    tasks = (replace(task, filter=None, scores_incomplete=True) for task in plan.tasks)
    return unsampled(replace(plan, tasks=tuple(tasks)))


def _binding_of(score: Score, plan: Plan, noted: Callable[[str], None]) -> Binding:
    own = {each.origin.entry: each for each in plan.bindings() if each.origin.evaluator == score.evaluator}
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


async def _rebuild(
    scores: list[Score],
    binding: Binding,
    plan: Plan,
    config: Config,
    inputs: Inputs | None,
    noted: Callable[[str], None],
) -> list[_RebuiltCase]:
    windows, cut_at = config.settings.windows, None
    with closing(SpanSearch(scores, binding.origin, plan)) as search:
        if inputs:
            search.read_files(inputs)
        else:
            async with open_topics(config.kafka(), topics_for(plan, config.kafka())) as topics:
                await search.read_topics(topics, windows, config.kafka())
                cut_at = await topics.cut_at()
                for loss in topics.losses():
                    noted(loss)
        found = [(score, _case_of(score, search.spans_of(score), binding, plan, windows)) for score in scores]
        cases, missing = [case for _, case in found if case], [score for score, case in found if not case]
        if (
            cut_at
            and binding.origin.scope != "span"
            and (early := sum(search.began_at(c.score) < cut_at for c in cases))
        ):
            noted(f"{plural(early, 'case')} began before the oldest retained record, and may lack spans")
        deleted = sum(
            bool(cut_at and (search.read_all or time_of(s) // 1000 < cut_at + _LATEST_RECORD_MS))
            for s in missing
        )
    chosen = f"the {plural(len(scores), 'case')}"
    if deleted:
        noted(f"retention has deleted the spans of {deleted:,} of {chosen}; a later --since avoids that")
    if absent := len(missing) - deleted:
        where = "--spans" if inputs else "the topics, near the scores' times"
        noted(f"the spans of {absent:,} of {chosen} are not, or not all, in {where}")
    if not cases:
        raise Failed("no case could be rebuilt, so nothing was written")
    return cases


def _case_of(
    score: Score, spans: InputBatch, binding: Binding, plan: Plan, windows: Windows
) -> _RebuiltCase | None:
    subjects: list[Subject] = []
    # The spans are exactly those of one window, so no pause may divide them.
    endless = windows.model_copy(update=dict.fromkeys(("session_idle", "session_max_age"), _ENDLESS_SECONDS))
    stored = StoredWindows(
        plan, endless.rules, lambda _binding, subject, _filled: subjects.append(subject), keeps_spans=True
    )
    with closing(Replay(plan, stored)) as replay:
        replay.add(spans)
        list(replay.finish())
    for subject in subjects:
        target = subject.target()
        if (target.trace_id.hex(), target.span_id.hex()) == (
            score.trace_id,
            score.span_id,
        ) and target.incomplete <= score.incomplete:
            bindings = dict.fromkeys([binding, *plan.bindings()])
            variables = {
                (of, v.name): v.read(subject) if v.paths else v.default
                for of in bindings
                for v in of.variables
            }
            if binding.each and score.item is not None:
                items = parse_if_json(whole := variables[binding, binding.each])
                variables[binding, binding.each] = (
                    items[score.item : score.item + 1] if type(items) is list else [whole]
                )
            return _RebuiltCase(score, subject.field("input"), subject.field("output"), variables)
    return None


def _rows(cases: list[_RebuiltCase], binding: Binding, request: SampleRequest) -> Iterator[Cells]:
    """What a person reads comes first. A variable has its own name, unless another with that name differs."""
    variables: dict[str, list[Value]] = {}
    for of, name in cases[0].variables:
        values = [case.variables[of, name] for case in cases]
        if variables.setdefault(name, values) != values:
            variables[qualified_column(of, name)] = values
    for path in cases[0].score.group or ():
        variables.setdefault(path, [(case.score.group or {}).get(path) for case in cases])
    scores = [case.score for case in cases]
    first: dict[str, list[Value]] = {
        "id": [score.id for score in scores],
        "input": [case.question for case in cases],
        "output": [case.answer for case in cases],
        "human": [None] * len(cases),
    }
    last = {name: [getattr(score, name) for score in scores] for name in ("score", "label", "explanation")}
    last["answered_by"] = [score.metadata.get("answered_by") for score in scores]
    last["selection"] = [request.kind] * len(cases)
    facts = (
        "sample_rate",
        "task",
        "name",
        "evaluator",
        "version",
        "time",
        "trace_id",
        "span_id",
        "session_id",
    )
    last |= {name: [getattr(score, name) for score in scores] for name in facts}
    taken = [name for name, own in (first | last).items() if variables.get(name, own) != own]
    first, last = (
        {OWN_PREFIX * (name in taken) + name: own for name, own in part.items()} for part in (first, last)
    )
    columns = first | variables | last
    return (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True))
