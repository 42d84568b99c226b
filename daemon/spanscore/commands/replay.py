"""Turns stored spans and rows into work: the one way in for `preview`, `eval` and `backfill`."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace

from spanscore.config.windows import Windows
from spanscore.spans.otlp import BadPayload, SpanGroup, shallow_decode
from spanscore.spans.subject import Subject
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import Plan
from spanscore.tasks.sampling import Sampler
from spanscore.tasks.selection import Calls, Observer, Selection
from spanscore.tasks.span_selection import SpanSelection
from spanscore.windows.files import FileWindows, WindowObserver


def unsampled(plan: Plan) -> Plan:
    return replace(plan, tasks=tuple(replace(task, sampler=Sampler(1.0)) for task in plan.tasks))


def shallow_decode_records(
    payloads: Iterable[bytes], passed_over: Counter[str], max_size: float = math.inf
) -> list[SpanGroup]:
    """The spans of Kafka records. As in the daemon, a bad record is counted and stops nothing."""
    groups = []
    for payload in payloads:
        try:
            groups += shallow_decode(payload, max_size)
        except BadPayload as error:
            passed_over[f"bad records ({error.reason})"] += 1
    return groups


@dataclass
class Replay:
    plan: Plan
    observer: Observer | None = None
    files: FileWindows | None = field(default=None, init=False)
    """Gathers the spans for trace and session tasks."""
    funnels: Funnels = field(default_factory=Funnels)
    spans: int = 0
    rows: int = 0
    passed_over: Counter[str] = field(default_factory=Counter)
    """What no task was offered, by its description."""

    def select_spans(self, groups: Sequence[SpanGroup]) -> list[Calls]:
        if self.files:
            self.files.add(groups)
        selection = SpanSelection(self.plan.in_scope("span"), self.observer)
        selection.add(groups)
        work = selection.finish(self.funnels)
        self.spans += selection.seen
        if selection.own:
            self.passed_over["spans that carry scores"] += selection.own
        return work

    def gather_windows(
        self, settings: Windows, window_observer: WindowObserver | None = None, *, keeps_spans: bool = False
    ) -> None:
        """From now on, keeps the spans until `select_windows`."""
        self.files = FileWindows(
            self.plan, settings.rules, self.observer, window_observer, keeps_spans=keeps_spans
        )

    def select_windows(self) -> Iterator[list[Calls]]:
        """At the end of the input, a few traces or sessions at a time."""
        if self.files:
            with closing(self.files):
                for selection in self.files.finish():
                    yield selection.finish(self.funnels)
            if (bad := self.files.routing.bad) and not self.plan.in_scope("span"):  # Or a funnel has them.
                self.passed_over["unreadable spans"] += bad

    def select_rows(self, rows: Iterable[Subject]) -> list[Calls]:
        selection = Selection(self.plan.tasks, self.observer)
        for row in rows:
            selection.offer(row)
        self.rows += selection.seen
        return selection.finish(self.funnels)
