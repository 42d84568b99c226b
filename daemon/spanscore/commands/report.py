"""`spanscore report`: means, intervals and verdicts from stored scores."""

from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import closing
from pathlib import Path

from spanscore.analysis.correction import AuditCorrection
from spanscore.analysis.gates import ReleaseGate
from spanscore.analysis.results import ScoreReport, ScoreStatistics
from spanscore.analysis.statistics import Baseline, ScoreMeaning, describe_all
from spanscore.analysis.table import ScoreTable
from spanscore.analysis.totals import SeriesKey
from spanscore.commands.human_mean import LabelledExport
from spanscore.commands.score_source import ScoreSource
from spanscore.sources.period import in_words
from spanscore.util.errors import BadInput
from spanscore.util.wording import choose_from

_GROUPS_SUGGESTED = 20


async def make_report(
    source: ScoreSource,
    baseline: Baseline | None = None,
    gate: ReleaseGate | None = None,
    *,
    trends: bool = False,
    labels: Path | None = None,
) -> ScoreReport:
    meanings, assumed = source.meanings(), ScoreMeaning(is_assumed=True)
    audits, labelled = AuditCorrection(), LabelledExport(labels) if labels else None
    with closing(ScoreTable([baseline.group, *baseline.candidates] if baseline else ())) as table:
        async for lines in source.batches():
            table.add_lines(lines, lambda evaluator: meanings.get(evaluator, assumed).quality)
            audits.add_lines(lines)
        everything = table.totals(with_trends=trends)
    _check_names(source.names, everything)
    totals = {key: series for key, series in everything.items() if source.asks_for(key.task, key.name)}
    corrected = audits.correct(totals)
    scores = describe_all(totals, meanings, baseline)
    for score in scores:
        if note := corrected.get(SeriesKey(score.task, score.name, score.evaluator, score.version)):
            score.notes.append(note)
    if labelled:
        labelled.add_to(scores, totals, meanings)
    if baseline:
        _check_baseline(baseline.group, scores)
    _note_versions(scores)
    has_times = table.first <= table.last
    return ScoreReport(
        scores=scores,
        source=source.description,
        first=in_words(int(table.first * 1000)) if has_times else None,
        last=in_words(int(table.last * 1000)) if has_times else None,
        baseline=baseline.group if baseline else None,
        passed_over=dict(source.passed_over + Counter({"repeats": table.repeats})),
        failures=list(gate.failures(scores)) if gate else [],
    )


def _check_names(names: Iterable[str], found: Collection[SeriesKey]) -> None:
    """The source has seen each name, but a failed call's may be that of no score."""
    for name in names:
        if not any(name in (key.name, f"{key.task}/{key.name}") for key in found):
            raise BadInput(f"{name} gives named scores; {choose_from(name, {key.name for key in found})}")


def _check_baseline(name: str, scores: list[ScoreStatistics]) -> None:
    groups = list(dict.fromkeys(group.group for score in scores for group in score.groups))
    if not groups:
        raise BadInput("--baseline needs groups, and these scores have none; give the task a `group_by`")
    if name not in groups:
        fix = choose_from(name, groups[:_GROUPS_SUGGESTED])
        raise BadInput(f"--baseline is {name}, and no score is of that group; {fix}")


def _note_versions(scores: list[ScoreStatistics]) -> None:
    versions = Counter(score.full_name for score in scores)
    for score in scores:
        if (count := versions[score.full_name]) > 1:
            score.notes.append(f"{count} versions of its evaluator gave scores, and each is reported apart")
