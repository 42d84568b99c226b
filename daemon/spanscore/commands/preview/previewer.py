"""Runs the daemon's own selection over stored data, and keeps what it sees instead of evaluating it."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing

from msgspec.structs import replace

from spanscore.commands.preview.bindings import BindingProbe, SpendProbe
from spanscore.commands.preview.conditions import FilterProbe, with_filter
from spanscore.commands.preview.report import BindingReport, Hint, Match, PreviewReport, TaskReport
from spanscore.commands.preview.suggestions import FieldFinder
from spanscore.commands.replay import Replay, for_logs, unsampled
from spanscore.config.windows import Windows
from spanscore.judges.evaluator import Judge
from spanscore.sources.inputs import InputBatch
from spanscore.sources.payloads import decode_log_payloads, decode_payloads
from spanscore.spans.kinds import KINDS
from spanscore.spans.subject import Scope, Subject
from spanscore.tasks.evaluator import Arguments
from spanscore.tasks.funnel import Skip
from spanscore.tasks.paths import parse_path
from spanscore.tasks.plan import Binding, Plan, Task
from spanscore.tasks.selection import Calls
from spanscore.tasks.variables import Variable
from spanscore.windows.stored import StoredWindows
from spanscore.windows.trace import Trace

_BEFORE_MATCHING = (Skip.NOT_SAMPLED, Skip.FILTERED, Skip.BAD_SPAN, Skip.INCOMPLETE)
_NOT_OTHER = (*_BEFORE_MATCHING, Skip.TOO_LARGE, Skip.MISSING_VARIABLE, Skip.NOT_APPLICABLE)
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
    keep: int = 3,
    windows: Windows | None = None,
    logs: Sequence[bytes] = (),
) -> PreviewReport:
    """Each binding keeps `keep` matches that are ready, and as many that are skipped."""
    previewer = Previewer(for_logs(plan, bool(logs)), windows or Windows(), keep, sampled=sampled)
    with closing(previewer):
        for batch in batches_of(payloads, logs, previewer.replay.passed_over):
            previewer.add(batch)
        return previewer.report()


def batches_of(
    spans: Iterable[bytes], logs: Iterable[bytes], passed_over: Counter[str]
) -> Iterator[InputBatch]:
    yield from (InputBatch(decode_payloads([payload], passed_over)) for payload in spans)
    yield InputBatch(logs=decode_log_payloads(logs, passed_over))


class Previewer:
    def __init__(
        self,
        plan: Plan,
        windows: Windows,
        keep: int,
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
        self._plan = plan = plan if sampled else unsampled(plan)
        self._on_match = on_match
        self._bindings = {binding: BindingProbe(binding, keep) for binding in plan.bindings()}
        self._filters = {task: FilterProbe(task.filter) for task in plan.tasks if task.filter}
        self._traces = TraceProbe()
        tasks = (
            with_filter(task, self._filters[task].observe) if task.filter and task.scope == "span" else task
            for task in plan.tasks
        )
        plan = dataclasses.replace(plan, tasks=tuple(tasks))
        self.replay = Replay(plan, StoredWindows(plan, windows.rules, self._see_match, self._see_window))
        self.close = self.replay.close

    def add(self, batch: InputBatch) -> None:
        self._count_spend(self.replay.add(batch))

    def report(self) -> PreviewReport:
        """Ends the preview, since only now are its traces and sessions whole."""
        replay = self.replay
        for work in replay.finish():
            self._count_spend(work)
        return PreviewReport(
            replay.spans, replay.rows, dict(replay.passed_over), list(map(self._report_on, self._plan.tasks))
        )

    def _see_window(self, scope: Scope, subject: Subject) -> None:
        if isinstance(subject, Trace):
            self._traces.observe(subject, wants_sessions=bool(self._plan.in_scope("session")))
        for task, probe in self._filters.items():
            if task.scope == scope:
                probe.observe(subject)

    def _count_spend(self, work: Iterable[Calls]) -> None:
        for calls in work:
            if probe := self._spending.get(calls.binding):
                probe.observe(calls)

    def _binding_report(self, binding: Binding) -> BindingReport:
        spend = self._spending[binding].report() if binding in self._spending else None
        return replace(self._bindings[binding].report(), spend=spend)

    def _see_match(self, binding: Binding, subject: Subject, filled: Arguments | Variable) -> None:
        match = self._bindings[binding].observe(subject, filled)
        if self._on_match:
            self._on_match(match)

    def _report_on(self, task: Task) -> TaskReport:
        first = self._bindings[task.bindings[0]]  # A task's evaluators differ only after the filter.
        skipped = self.replay.funnels.of(task.bindings[0].origin).skipped
        too_large = skipped[Skip.TOO_LARGE] - first.overlong_lists
        others = {
            why.replace("_", " "): count for why, count in skipped.items() if count and why not in _NOT_OTHER
        }
        seen = (
            first.matched
            + too_large
            + sum(others.values())
            + sum(skipped[reason] for reason in _BEFORE_MATCHING)
        )
        hints = list(self._filters[task].hints()) if task in self._filters and seen else []
        if skipped[Skip.INCOMPLETE]:
            hints.append(Hint("incomplete", _INCOMPLETE[task.scope] + _SCORE_ANYWAY))
            hints += self._traces.root_hints()
        if task.scope == "session":
            hints += self._traces.session_hints()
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
            other_skips=others,
            matched=first.matched,
            bindings=[self._binding_report(binding) for binding in task.bindings],
            hints=hints,
        )


class TraceProbe:
    """Notices traces that are in no session, and traces that never get their root."""

    def __init__(self) -> None:
        self._count = self._sessionless = 0
        self._why_sessionless: str | None = None
        self._fields = FieldFinder()
        self._tops: Counter[str] = Counter()
        """For each trace without a root, a condition that its top span meets."""

    def observe(self, trace: Trace, *, wants_sessions: bool) -> None:
        self._count += 1
        if wants_sessions and trace.field("session_id") is None:
            self._sessionless += 1
            self._why_sessionless = self._why_sessionless or trace.why_missing("session_id")
            self._fields.look(trace, parse_path("session_id"))
        if trace.incomplete and trace.root.parent_id and (kind := trace.root.field("span_kind")) in KINDS:
            self._tops[f"span_kind = '{kind}'"] += 1

    def session_hints(self) -> Iterator[Hint]:
        if self._sessionless and self._sessionless == self._count:
            fix = "set session.id in the application, or map session_id under `fields`"
            yield Hint("no_sessions", f"no trace has a session id ({self._why_sessionless}); {fix}")
            yield from self._fields.hints({"session_id"})

    def root_hints(self) -> Iterator[Hint]:
        """A few traces lack their root wherever a recording ends. If most do, it is never exported."""
        if self._tops.total() * 2 > self._count:
            message = (
                f"{self._tops.total():,} of {self._count:,} traces lack their root; if the application never "
                "exports it, the lines below name the span that stands in for it"
            )
            yield Hint("incomplete", message, f"windows:\n  root: {' OR '.join(sorted(self._tops))}")
