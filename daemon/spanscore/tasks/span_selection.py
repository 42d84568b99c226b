"""Selects among spans that are still encoded, decoding only those that some task wants."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from spanscore.spans.otlp import SpanGroup
from spanscore.spans.span import BadSpan, Span, trace_id_of
from spanscore.spans.subject import Value
from spanscore.tasks.funnel import Funnels, Skip
from spanscore.tasks.plan import Task
from spanscore.tasks.selection import Calls, Observer, Selection, TaskSelection


@dataclass(slots=True)
class _Producer:
    """One resource, so that a filter on it is decided once for all of its spans in the batch."""

    resource: Mapping[str, Value]
    spans: int = 0
    wanted_by: list[TaskSelection] = field(default_factory=list)
    ruled_out_by: list[TaskSelection] = field(default_factory=list)


class SpanSelection(Selection):
    def __init__(self, tasks: Iterable[Task], observer: Observer | None = None) -> None:
        super().__init__(tasks, observer)
        self.own = 0
        """Spans that carry scores, come back to us."""
        self.bad = 0
        self._producers: dict[bytes, _Producer] = {}

    def add(self, groups: Iterable[SpanGroup]) -> int:
        """Returns how many of the spans that a task wanted do not decode."""
        bad = 0
        for group in groups:
            spans = group.spans
            if group.own:
                self.own += len(spans)
                continue
            producer = self._producers.get(group.encoded_resource) or self._meet(group)
            producer.spans += len(spans)
            if producer.wanted_by:
                bad += self._offer_encoded(spans, producer)
        self.bad += bad
        return bad

    def finish(self, funnels: Funnels) -> list[Calls]:
        for producer in self._producers.values():
            self.seen += producer.spans
            for share in producer.ruled_out_by:
                share.filtered += producer.spans
        self._producers.clear()
        return super().finish(funnels)

    def _meet(self, group: SpanGroup) -> _Producer:
        producer = self._producers[group.encoded_resource] = _Producer(group.resource)
        for share in self.shares:
            test = share.task.filter and share.task.filter.on_resource
            (producer.wanted_by if not test or test(producer) else producer.ruled_out_by).append(share)
        return producer

    def _offer_encoded(self, spans: Sequence[bytes], producer: _Producer) -> int:
        bad = 0
        for encoded in spans:
            span, is_bad = None, False
            for share in producer.wanted_by:
                task = share.task
                try:
                    sampled = task.sampler.rate == 1 or task.sampler.keeps(trace_id_of(encoded))
                    if not sampled and not task.always:
                        share.not_sampled += 1
                        continue
                    span = span or Span(encoded, producer.resource)
                except BadSpan:
                    share.skipped[Skip.BAD_SPAN] += 1
                    is_bad = True
                    continue
                share.consider(span, sampled, task.filter.on_rest if task.filter else None)
            bad += is_bad
        return bad
