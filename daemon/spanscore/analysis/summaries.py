"""Sums up the scores of a run as they pass, with the cases and the skips that only a run knows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest, nsmallest
from operator import attrgetter

from msgspec.structs import asdict

from spanscore.analysis.causes import why_no_score
from spanscore.analysis.histogram import ScoreHistogram
from spanscore.analysis.results import Case, Summary
from spanscore.analysis.statistics import ScoreMeaning, describe
from spanscore.analysis.table import ScoreTable
from spanscore.analysis.totals import SeriesKey, SeriesTotals
from spanscore.spans.subject import Scope, Target
from spanscore.tasks.funnel import Funnel, Funnels, Skip
from spanscore.tasks.plan import Binding, Plan
from spanscore.tasks.scores import is_by_student
from spanscore.tasks.selection import Calls, subject_identity
from spanscore.util.errors import Failed
from spanscore_sandbox.results import Outcome, Result

_CASES = 3
_MAX_NAMES = 1000
_SHOULD_HAVE_SCORED = (
    Skip.MISSING_VARIABLE,
    Skip.BAD_SPAN,
    Skip.INCOMPLETE,
    Skip.TOO_LARGE,
    Skip.BUDGET,
    Skip.MAX_CALLS,
)


class Summaries:
    """Collects a run's results for each binding. Close it to free its temporary file."""

    def __init__(self, plan: Plan) -> None:
        self._table = ScoreTable()
        self._cases = {binding: defaultdict[str, _Cases](_Cases) for binding in plan.bindings()}

    def add(self, results: Iterable[tuple[Calls, Sequence[Outcome]]]) -> None:
        for calls, outcomes in results:
            cases, origin = self._cases[calls.binding], calls.binding.origin
            by_name: dict[str | None, list[tuple[int, Result]]] = defaultdict(list)
            for index, outcome in enumerate(outcomes):
                for result in outcome:
                    by_name[result.name].append((index, result))
            for found in by_name.values():
                name = origin.score_name(found[0][1])
                cases[name].add(calls, found)
                self._tabulate(calls, name, found)
            if len(cases) > _MAX_NAMES:
                fix = "put what varies in the label or the metadata"
                raise Failed(f"{origin.name} gave its scores over {_MAX_NAMES} different names; {fix}")

    def summaries(self, funnels: Funnels) -> Iterator[Summary]:
        """A call that failed or was skipped counts against each score that the evaluator gives."""
        totals = self._table.totals()
        for binding, cases in self._cases.items():
            own_name = binding.origin.name
            for name in [name for name in cases if _key(binding, name) in totals] or [own_name]:
                series = totals.get(_key(binding, name)) or SeriesTotals()
                first_errors = cases.get(own_name, _Cases()).first_errors | cases[name].first_errors
                yield _summary(binding, name, series, cases[name], first_errors, funnels.of(binding.origin))

    def close(self) -> None:
        self._table.close()

    def _tabulate(self, calls: Calls, name: str, found: list[tuple[int, Result]]) -> None:
        key, is_bad = _key(calls.binding, name), calls.binding.quality.is_bad
        targets, results = [calls.targets[index] for index, _ in found], [result for _, result in found]
        kinds = [
            (
                key,
                t.group and tuple(t.group.items()),
                r.label,
                r.error and r.error.type,
                t.forced,
                "session" if t.session_id else "trace" if t.trace_id else "row",
                r.score is not None,
                is_bad(r.score, r.label),
                is_by_student(r.metadata),
            )
            for t, r in zip(targets, results, strict=True)
        ]
        units = [
            t.session_id.encode() if t.session_id else t.trace_id or subject_identity(t) for t in targets
        ]
        self._table.add(kinds, units, [r.score for r in results], [t.sample_rate for t in targets])


class _Cases:
    """The most extreme scores of one name, and its first error of each type."""

    def __init__(self) -> None:
        self.histogram = ScoreHistogram()
        self.first_errors: dict[str, Case] = {}
        self.lowest: list[Case] = []
        self.highest: list[Case] = []

    def add(self, calls: Calls, found: list[tuple[int, Result]]) -> None:
        """Each result comes with the index of its call."""
        scores, scored = [], []
        for index, result in found:
            if result.error:
                if result.error.type not in self.first_errors:
                    self.first_errors[result.error.type] = _case(calls, index, result)
            elif result.score is not None and not calls.targets[index].forced:
                scores.append(result.score)
                scored.append((index, result))
        self.histogram.add(scores)
        for kept, choose in ((self.lowest, nsmallest), (self.highest, nlargest)):
            cases = [
                _case(calls, *scored[at]) for at in choose(_CASES, range(len(scores)), scores.__getitem__)
            ]
            kept[:] = choose(_CASES, kept + cases, attrgetter("score"))


def meaning_of(binding: Binding) -> ScoreMeaning:
    return ScoreMeaning(binding.quality, (binding.buckets[0], binding.buckets[-1]))


def where(target: Target, scope: Scope) -> str:
    """Names a subject for people, as in `row 7` or `span 4de378c836928b68`."""
    names = {"span": target.span_id.hex(), "trace": target.trace_id.hex(), "session": target.session_id}
    subject = f"row {target.row}" if target.row else f"{scope} {names[scope]}"
    return subject if target.item is None else f"{subject} item {target.item}"


def _key(binding: Binding, name: str) -> SeriesKey:
    """With the binding's name in place of the evaluator's, so that each error finds its own scores."""
    return SeriesKey(binding.origin.task, name, binding.origin.name, binding.origin.version)


def _summary(
    binding: Binding,
    name: str,
    series: SeriesTotals,
    cases: _Cases,
    first_errors: dict[str, Case],
    funnel: Funnel,
) -> Summary:
    origin, skipped, histogram = binding.origin, +funnel.skipped, cases.histogram
    statistics = describe(
        _key(binding, name)._replace(evaluator=origin.evaluator), series, meaning_of(binding)
    )
    statistics.unscored += sum(skipped[reason] for reason in _SHOULD_HAVE_SCORED)
    scored = statistics.count + statistics.always
    statistics.unscored_share = statistics.unscored / (scored + statistics.unscored or 1)
    first = next(iter(first_errors.values()), None)
    error = f"the first at {first.where}: " + (first.explanation or "").partition("\n")[0] if first else None
    return Summary(
        **asdict(statistics),
        histogram=histogram.bins(),
        all_same=statistics.count > 1
        and histogram.minimum >= histogram.maximum
        and len(statistics.labels) < 2,
        first_errors=first_errors,
        skipped={reason.value: count for reason, count in skipped.items()},
        why_missing=funnel.last_missing,
        why_no_score=None if scored else why_no_score(funnel, origin.scope, error),
        lowest=[case for case in cases.lowest if case.score != histogram.maximum],
        highest=[case for case in cases.highest if case.score != histogram.minimum],
    )


def _case(calls: Calls, index: int, result: Result) -> Case:
    explanation = result.error.message if result.error else result.explanation
    subject = where(calls.targets[index], calls.binding.origin.scope)
    return Case(subject, result.score, result.label, explanation, calls.arguments[index])
