"""Sums scores up as they pass, in flat memory."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from heapq import nlargest, nsmallest
from operator import attrgetter

from spanscore.analysis.results import Case, Summary
from spanscore.analysis.statistics import Statistics
from spanscore.commands.pipeline import Results
from spanscore.spans.subject import Scope, Target
from spanscore.tasks.funnel import Funnel, Funnels, Skip
from spanscore.tasks.plan import Binding, Plan
from spanscore.tasks.selection import Calls
from spanscore.util.errors import Failed
from spanscore_sandbox.results import Result

_CASES = 3
_SHOULD_HAVE_SCORED = (
    Skip.MISSING_VARIABLE,
    Skip.BAD_SPAN,
    Skip.INCOMPLETE,
    Skip.TOO_LARGE,
    Skip.BUDGET,
    Skip.MAX_CALLS,
)
_MAX_LABELS = 200
_MAX_NAMES = 1000
_OTHER_LABELS = "(others)"


class Summaries:
    def __init__(self, plan: Plan) -> None:
        self._tallies = {binding: defaultdict[str, _Tally](_Tally) for binding in plan.bindings()}

    def add(self, results: Results) -> None:
        for calls, outcomes in results:
            tallies, origin = self._tallies[calls.binding], calls.binding.origin
            by_name: dict[str | None, list[tuple[int, Result]]] = defaultdict(list)
            for index, outcome in enumerate(outcomes):
                for result in outcome:
                    by_name[result.name].append((index, result))
            for found in by_name.values():
                tallies[origin.score_name(found[0][1])].add(calls, found)
            if len(tallies) > _MAX_NAMES:
                fix = "put what varies in the label or the metadata"
                raise Failed(f"{origin.entry} gave its scores over {_MAX_NAMES} different names; {fix}")

    def summaries(self, funnels: Funnels) -> Iterator[Summary]:
        """A call that failed or was skipped counts against each score that the evaluator gives."""
        for binding, tallies in self._tallies.items():
            own = tallies[binding.origin.entry]
            others = {name: tally for name, tally in tallies.items() if tally is not own}
            shown = tallies if own.count or own.always or not others else others
            for name, tally in shown.items():
                yield tally.summary(binding, name, funnels.of(binding.origin), own)


class _Tally:
    def __init__(self) -> None:
        self.count = 0
        self.always = 0
        self.errors: Counter[str] = Counter()
        self.first_errors: dict[str, Case] = {}
        self._statistics = Statistics()
        self._labels: Counter[str] = Counter()
        self._lowest: list[Case] = []
        self._highest: list[Case] = []

    def add(self, calls: Calls, found: list[tuple[int, Result]]) -> None:
        """Each result comes with the index of its call."""
        scores, scored, labels = [], [], self._labels
        for index, result in found:
            if error := result.error:
                self.errors[error.type] += 1
                if error.type not in self.first_errors:
                    self.first_errors[error.type] = _case(calls, index, result)
            elif calls.targets[index].forced:
                self.always += 1
            else:
                self.count += 1
                if (label := result.label) is not None:
                    labels[label if label in labels or len(labels) < _MAX_LABELS else _OTHER_LABELS] += 1
                if result.score is not None:
                    scores.append(result.score)
                    scored.append((index, result))
        self._statistics.add(scores)
        for kept, choose in ((self._lowest, nsmallest), (self._highest, nlargest)):
            cases = [
                _case(calls, *scored[at]) for at in choose(_CASES, range(len(scores)), scores.__getitem__)
            ]
            kept[:] = choose(_CASES, kept + cases, attrgetter("score"))

    def summary(self, binding: Binding, name: str, funnel: Funnel, whole_calls: "_Tally") -> Summary:
        statistics = self._statistics
        errors = self.errors if whole_calls is self else self.errors + whole_calls.errors
        skipped = +funnel.skipped
        varies = statistics.minimum < statistics.maximum or len(self._labels) > 1
        return Summary(
            task=binding.origin.task,
            name=name,
            count=self.count,
            mean=statistics.mean,
            interval=statistics.interval(),
            histogram=statistics.histogram(),
            labels=dict(self._labels.most_common()),
            all_same=self.count > 1 and not varies,
            always=self.always,
            errors=dict(errors.most_common()),
            first_errors=whole_calls.first_errors | self.first_errors,
            skipped={reason.value: count for reason, count in skipped.items()},
            why_missing=funnel.last_missing,
            unscored=errors.total() + sum(skipped[reason] for reason in _SHOULD_HAVE_SCORED),
            lowest=[case for case in self._lowest if case.score != statistics.maximum],
            highest=[case for case in self._highest if case.score != statistics.minimum],
        )


def where(target: Target, scope: Scope) -> str:
    names = {"span": target.span_id.hex(), "trace": target.trace_id.hex(), "session": target.session_id}
    subject = f"row {target.row}" if target.row else f"{scope} {names[scope]}"
    return subject if target.item is None else f"{subject} item {target.item}"


def _case(calls: Calls, index: int, result: Result) -> Case:
    explanation = result.error.message if result.error else result.explanation
    place = where(calls.targets[index], calls.binding.origin.scope)
    return Case(place, result.score, result.label, explanation, calls.arguments[index])
