"""Runs the daemon's own selection over stored data, and keeps what it sees instead of evaluating it."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from spanscore.commands.preview.bindings import BindingProbe, SpendProbe
from spanscore.commands.preview.conditions import FilterProbe
from spanscore.commands.preview.fields import spans_in
from spanscore.commands.preview.report import BindingReport, Hint, Match, Report, TaskReport
from spanscore.commands.replay import Replay, shallow_decode_records, unsampled
from spanscore.config.windows import Windows
from spanscore.judges.evaluator import Judge
from spanscore.spans.otlp import SpanGroup
from spanscore.spans.subject import Scope, Subject
from spanscore.tasks.evaluator import Arguments
from spanscore.tasks.funnel import Skip
from spanscore.tasks.plan import Binding, Plan, Task
from spanscore.tasks.selection import Calls
from spanscore.tasks.variables import Variable

KEEP = 3

_BEFORE_MATCHING = (Skip.NOT_SAMPLED, Skip.FILTERED, Skip.BAD_SPAN, Skip.INCOMPLETE, Skip.OWN_CALL)
_INCOMPLETE = {
    "trace": "an incomplete trace lacks its root or a parent, which may lie outside what was read",
    "session": "an incomplete session has a trace that was too large, or that lacks its root or a parent",
}
_SCORE_ANYWAY = "; `incomplete: score` on the task scores it as it is"
_TOO_LARGE = "a {} is too large once it passes windows.max_spans or windows.max_size"


def preview_payloads(
    plan: Plan,
    payloads: Iterable[bytes],
    *,
    sampled: bool = False,
    keep: int = KEEP,
    windows: Windows | None = None,
) -> Report:
    """Each binding keeps `keep` matches that are ready, and as many that are skipped."""
    previewer = Previewer(plan, windows or Windows(), keep, sampled=sampled)
    for payload in payloads:
        previewer.add_spans(shallow_decode_records([payload], previewer.replay.passed_over))
    return previewer.report()


class Previewer:
    def __init__(
        self,
        plan: Plan,
        windows: Windows,
        keep: int = KEEP,
        on_match: Callable[[Match], None] | None = None,
        *,
        sampled: bool,
    ) -> None:
        self._spending = {
            binding: SpendProbe(binding.evaluator, 1 if sampled else task.sampler.rate)
            for task in plan.tasks
            for binding in task.bindings
            if isinstance(binding.evaluator, Judge)
        }
        plan = plan if sampled else unsampled(plan)
        self.replay = Replay(plan, self._observer)
        self.replay.gather_windows(windows, self._probe)
        self._on_match = on_match
        self._entries = {binding: BindingProbe(binding, keep) for binding in plan.bindings()}
        self._filters = {task: FilterProbe(task.filter) for task in plan.tasks if task.filter}

    def add_spans(self, groups: Sequence[SpanGroup]) -> None:
        self._weigh(self.replay.select_spans(groups))
        for span in spans_in(groups) if any(task.scope == "span" for task in self._filters) else ():
            self._probe("span", span)

    def add_rows(self, rows: Iterable[Subject]) -> None:
        self._weigh(self.replay.select_rows(rows))

    def report(self) -> Report:
        """Ends the preview, since only now are its traces and sessions whole."""
        replay = self.replay
        for work in replay.select_windows():
            self._weigh(work)
        tasks = [self._report_on(task) for task in replay.plan.tasks]
        return Report(replay.spans, replay.rows, dict(replay.passed_over), tasks)

    def _probe(self, scope: Scope, subject: Subject) -> None:
        for task, probe in self._filters.items():
            if task.scope == scope:
                probe.observe(subject)

    def _weigh(self, work: Iterable[Calls]) -> None:
        for calls in work:
            if probe := self._spending.get(calls.binding):
                probe.observe(calls)

    def _entry_report(self, binding: Binding) -> BindingReport:
        spend = self._spending[binding].report() if binding in self._spending else None
        return replace(self._entries[binding].report(), spend=spend)

    def _observer(self, binding: Binding, subject: Subject, filled: Arguments | Variable) -> None:
        match = self._entries[binding].observe(subject, filled)
        if self._on_match:
            self._on_match(match)

    def _report_on(self, task: Task) -> TaskReport:
        first = self._entries[task.bindings[0]]  # Entries differ only after the filter.
        skipped = self.replay.funnels.of(task.bindings[0].origin).skipped
        too_large = skipped[Skip.TOO_LARGE] - first.overlong_lists
        seen = first.matched + too_large + sum(skipped[reason] for reason in _BEFORE_MATCHING)
        hints = list(self._filters[task].hints()) if task in self._filters and seen else []
        if skipped[Skip.INCOMPLETE]:
            hints.append(Hint("incomplete", _INCOMPLETE[task.scope] + _SCORE_ANYWAY))
        if too_large:
            hints.append(Hint("too_large", _TOO_LARGE.format(task.scope)))
        return TaskReport(
            task.name,
            task.scope,
            task.filter.text if task.filter else None,
            task.sampler.rate,
            seen=seen,
            not_sampled=skipped[Skip.NOT_SAMPLED],
            filtered=skipped[Skip.FILTERED],
            bad=skipped[Skip.BAD_SPAN],
            incomplete=skipped[Skip.INCOMPLETE],
            too_large=too_large,
            matched=first.matched,
            bindings=[self._entry_report(binding) for binding in task.bindings],
            hints=hints,
        )
