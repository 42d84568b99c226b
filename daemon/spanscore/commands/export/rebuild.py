"""Rebuilds what each score was about, by replaying its spans."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from spanscore.analysis.score_lines import Score
from spanscore.commands.export.search import SpanSearch, time_of
from spanscore.commands.replay import Replay
from spanscore.config.load import Config
from spanscore.config.windows import Windows
from spanscore.sources.inputs import InputBatch, Inputs
from spanscore.sources.topics import open_topics, topics_for
from spanscore.spans.subject import Subject, Value
from spanscore.spans.values import parse_if_json
from spanscore.tasks.plan import Binding, Plan
from spanscore.util.errors import Failed
from spanscore.util.wording import plural
from spanscore.windows.stored import StoredWindows

_ENDLESS_SECONDS = 1e10
_LATEST_RECORD_MS = 120_000
"""How long after its end a span usually reaches the topic, at most."""


@dataclass(frozen=True)
class RebuiltCase:
    score: Score
    question: Value
    answer: Value
    variables: dict[tuple[Binding, str], Value]


async def rebuild_cases(
    scores: list[Score],
    binding: Binding,
    plan: Plan,
    config: Config,
    inputs: Inputs | None,
    noted: Callable[[str], None],
) -> list[RebuiltCase]:
    """Reads `inputs`, or else the topics. Cases that cannot be rebuilt are left out, with a note."""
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
        cases, missing = [], []
        for score in scores:
            if subject := _subject_of(score, search.spans_of(score), plan, windows):
                cases.append(_case_of(score, subject, binding, plan))
            else:
                missing.append(score)
        early = [
            case
            for case in cases
            if cut_at and case.score.scope != "span" and search.began_at(case.score) < cut_at
        ]
    deleted = [
        s for s in missing if cut_at and (search.read_all or time_of(s) // 1000 < cut_at + _LATEST_RECORD_MS)
    ]
    chosen = f"the {plural(len(scores), 'case')}"
    where = "--spans" if inputs else "the topics within two hours of their ends; --spans reads files instead"
    if early:
        noted(f"{plural(len(early), 'case')} began before the oldest retained record, and may lack spans")
    if deleted:
        noted(f"retention has deleted the spans of {len(deleted):,} of {chosen}; a later --since avoids that")
    if absent := len(missing) - len(deleted):
        noted(f"the spans of {absent:,} of {chosen} are not, or not all, in {where}")
    if not cases:
        raise Failed("no case could be rebuilt, so nothing was written")
    return cases


def _subject_of(score: Score, spans: InputBatch, plan: Plan, windows: Windows) -> Subject | None:
    subjects: list[Subject] = []
    # The spans are exactly those of one window, so no pause may divide them.
    endless = windows.model_copy(update=dict.fromkeys(("session_idle", "session_max_age"), _ENDLESS_SECONDS))
    stored = StoredWindows(
        plan, endless.rules, lambda _, subject, __: subjects.append(subject), keeps_spans=True
    )
    with closing(Replay(plan, stored)) as replay:
        replay.add(spans)
        list(replay.finish())
    for subject in subjects:
        target = subject.target()
        is_same = (target.trace_id.hex(), target.span_id.hex()) == (score.trace_id, score.span_id)
        if is_same and (score.incomplete or not target.incomplete):
            return subject
    return None


def _case_of(score: Score, subject: Subject, binding: Binding, plan: Plan) -> RebuiltCase:
    variables = {
        (of, variable.name): variable.read(subject) if variable.paths else variable.default
        for of in dict.fromkeys([binding, *plan.bindings()])
        for variable in of.variables
    }
    if binding.each and score.item is not None:
        variables[binding, binding.each] = _item_of(variables[binding, binding.each], score.item)
    return RebuiltCase(score, subject.field("input"), subject.field("output"), variables)


def _item_of(whole: Value, index: int) -> Value:
    """One item of an `each` variable. One that is itself a list is wrapped, or `eval` would split it."""
    items = parsed if type(parsed := parse_if_json(whole)) is list else [whole]
    item = items[index] if index < len(items) else None
    return [item] if type(parse_if_json(item)) is list else item
