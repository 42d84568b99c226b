"""Turns stored spans and rows into work: the one way in for `eval`, `preview`, `backfill` and `export`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from spanscore.config.windows import Windows
from spanscore.sources.inputs import InputBatch
from spanscore.sources.payloads import RepeatFilter
from spanscore.spans.otlp import SpanGroup
from spanscore.spans.subject import Subject
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import Plan
from spanscore.tasks.sampling import Sampler
from spanscore.tasks.selection import Calls, Selection
from spanscore.tasks.span_selection import SpanSelection
from spanscore.windows.gaps import keeper, wanted_traces
from spanscore.windows.routing import Decoded
from spanscore.windows.stored import StoredWindows

if TYPE_CHECKING:
    from spanscore.kafka.stage import ConsumerRecord


def unsampled(plan: Plan) -> Plan:
    return replace(plan, tasks=tuple(replace(task, sampler=Sampler(1.0)) for task in plan.tasks))


def for_logs(plan: Plan, has_logs: bool) -> Plan:
    """Model calls wait for their log records if, and only if, the input has any."""
    if has_logs:
        return plan.joining_logs()
    return replace(plan, tasks=tuple(replace(task, awaits_logs=False) for task in plan.tasks))


class Replay:
    """Applies a plan to stored data as the daemon would. Close it to free its temporary files."""

    def __init__(self, plan: Plan, windows: StoredWindows | None = None) -> None:
        self.plan = plan
        self.windows = windows or StoredWindows(plan, Windows().rules)
        self.funnels = Funnels()
        self.spans = 0
        self.rows = 0
        self.passed_over: Counter[str] = Counter()
        """What no task was offered, by its description."""
        self._repeats = RepeatFilter(keeper(wanted_traces(plan.tasks)))

    def add(self, batch: InputBatch) -> list[Calls]:
        """The work for span tasks and rows. What needs other spans or logs waits for `finish`."""
        if batch.rows:
            return self._select_rows(batch.rows)
        self.windows.add_untimed(batch.groups, batch.logs)
        return self._select_spans(batch.groups)

    def add_records(
        self,
        records: Sequence["ConsumerRecord"],
        decoded: Sequence[Decoded],
        is_scored: Callable[["ConsumerRecord"], bool],
    ) -> Iterator[list[Calls]]:
        """The work for span tasks, and then for the traces and sessions that the records' times close."""
        pairs = zip(records, decoded, strict=True)
        scored = InputBatch.of([part for record, parts in pairs if is_scored(record) for part in parts])
        yield self._select_spans(scored.groups)
        for closing in self.windows.add_records(records, decoded):
            yield closing.finish(self.funnels)

    def finish(self) -> Iterator[list[Calls]]:
        """The work for all traces and sessions that are still open, a few at a time."""
        for closing in self.windows.finish():
            yield closing.finish(self.funnels)
        if (bad := self.windows.routing.bad) and not self.plan.in_scope("span"):  # Else a funnel has them.
            self.passed_over["unreadable spans"] += bad

    def close(self) -> None:
        self.windows.close()
        self._repeats.close()

    def _select_spans(self, groups: Sequence[SpanGroup]) -> list[Calls]:
        """Drops repeats only for span tasks. The assembler drops its own, to keep the earliest copy."""
        selection = SpanSelection(self.plan.in_scope("span"), self.windows.observer, self.plan.fields)
        dropped = self._repeats.dropped
        selection.add(self._repeats.without_repeats(groups))
        work = selection.finish(self.funnels)
        self.spans += selection.seen
        self.passed_over += Counter(
            {"repeated spans": self._repeats.dropped - dropped, "spans that carry scores": selection.own}
        )
        return work

    def _select_rows(self, rows: Iterable[Subject]) -> list[Calls]:
        selection = Selection(self.plan.tasks, self.windows.observer)
        for row in rows:
            selection.offer(row)
        self.rows += selection.seen
        return selection.finish(self.funnels)
