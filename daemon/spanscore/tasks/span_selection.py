"""Selects among spans that are still encoded, decoding only those that some task wants."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from xxhash import xxh3_64_intdigest

from spanscore.spans.logs import has_all_content, is_model_call
from spanscore.spans.otlp import SpanGroup
from spanscore.spans.span import BadSpan, FieldRules, Span, UnfinishedSpan, trace_id_of
from spanscore.spans.subject import Value
from spanscore.tasks.funnel import Funnels, Skip
from spanscore.tasks.plan import Task, awaits_prompts, widest_sampler
from spanscore.tasks.sampling import Sampler
from spanscore.tasks.selection import Calls, Observer, Selection, TaskSelection

_RECENT_SPANS = 75_000


@dataclass(slots=True)
class _Producer:
    """One resource, so that a filter on it is decided once for all of its spans in the batch."""

    resource: Mapping[str, Value]
    spans: int = 0
    sampler: Sampler | None = None
    sifted_out: int = 0
    wanted_by: list[TaskSelection] = field(default_factory=list)
    ruled_out_by: list[TaskSelection] = field(default_factory=list)


def awaits_logs(span: Span, needs_prompt: bool) -> bool:
    return is_model_call(span) and not has_all_content(span, needs_prompt)


class RecentSpans:
    """Remembers the latest spans by their hash, so that one which an exporter sends again counts once."""

    def __init__(self, tasks: str = "") -> None:
        self.tasks = tasks
        """The digest of the plan that scored them."""
        self._newer: set[int] = set()
        self._older: set[int] = set()

    def is_repeat(self, encoded: bytes) -> bool:
        if (digest := xxh3_64_intdigest(encoded)) in self._newer or digest in self._older:
            return True
        if len(self._newer) >= _RECENT_SPANS:
            self._newer, self._older = set(), self._newer
        self._newer.add(digest)
        return False


class SpanSelection(Selection):
    def __init__(
        self,
        tasks: Iterable[Task],
        observer: Observer | None = None,
        rules: FieldRules = (),
        recent: RecentSpans | None = None,
    ) -> None:
        super().__init__(tasks, observer)
        self._rules = rules
        self._recent = recent
        self._needs_prompt = awaits_prompts(share.task for share in self.shares)
        self.own = 0
        """Our own evaluation spans, which a Collector has sent back."""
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
            if producer.sampler:
                kept = producer.sampler.sift(spans)
                producer.sifted_out += len(spans) - len(kept)
                spans = kept
            if spans and producer.wanted_by:
                bad += self._offer_encoded(spans, producer)
        self.bad += bad
        return bad

    def finish(self, funnels: Funnels) -> list[Calls]:
        for producer in self._producers.values():
            self.seen += producer.spans
            for share in producer.ruled_out_by:
                share.filtered += producer.spans
            for share in producer.wanted_by:
                share.not_sampled += producer.sifted_out
        self._producers.clear()
        return super().finish(funnels)

    def _meet(self, group: SpanGroup) -> _Producer:
        producer = self._producers[group.encoded_resource] = _Producer(group.resource)
        for share in self.shares:
            test = share.task.filter and share.task.filter.on_resource
            (producer.wanted_by if not test or test(producer) else producer.ruled_out_by).append(share)
        producer.sampler = widest_sampler([share.task for share in producer.wanted_by])
        return producer

    def _offer_encoded(self, spans: Sequence[bytes], producer: _Producer) -> int:
        bad, recent, needs_prompt = 0, self._recent, self._needs_prompt
        for encoded in spans:
            span, waits, is_bad, is_repeat = None, None, False, False
            for share in producer.wanted_by:
                task = share.task
                try:
                    sampled = task.sampler.rate == 1 or task.sampler.keeps(trace_id_of(encoded))
                    if not sampled and not task.reads_unsampled:
                        share.not_sampled += 1
                        continue
                    if span is None:
                        span = Span(encoded, producer.resource, self._rules)
                        is_repeat = recent is not None and recent.is_repeat(encoded)
                except UnfinishedSpan:
                    share.skipped[Skip.UNFINISHED] += 1
                    continue
                except BadSpan:
                    share.skipped[Skip.BAD_SPAN] += 1
                    is_bad = True
                    continue
                if is_repeat:
                    share.skipped[Skip.DUPLICATE] += 1
                elif task.awaits_logs and (
                    waits := awaits_logs(span, needs_prompt) if waits is None else waits
                ):
                    share.awaiting_logs += 1  # The trace stage joins it to them.
                else:
                    share.consider(span, sampled, task.filter.on_rest if task.filter else None)
            bad += is_bad
        return bad
