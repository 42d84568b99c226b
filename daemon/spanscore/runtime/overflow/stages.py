"""The stages that work off an evaluator's queue and a sink's."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import filterfalse

from aiokafka import TopicPartition

from spanscore.kafka.stage import Batch, Checkpoint, Work
from spanscore.runtime.execution import BatchExecution
from spanscore.runtime.overflow.records import FORMAT, CallsRecord, ScoresRecord, StoredCalls
from spanscore.runtime.scorer import Scorer
from spanscore.sinks.chunks import Receipt, Wait
from spanscore.sinks.delivery import Delivery, SinkQueues
from spanscore.tasks.conditions import parse_condition
from spanscore.tasks.funnel import Funnels, Skip
from spanscore.tasks.plan import LivePlan, Plan, version_of
from spanscore.tasks.scores import Origin, Scores, Shortfall, has_failed
from spanscore.tasks.selection import Calls
from spanscore.util.waiting import all_of

BUFFER_BYTES = 2 * 2**20
_BUFFER_SECONDS = 4
_RECORDS_AT_LEAST = 16
"""In flight, so that long calls still keep every worker busy."""
_REQUEUE_SECONDS = 10
"""How long a score that is set aside holds its queue's offsets, before it goes to the queue's end."""
_LAST_ANSWER_SECONDS = 6
"""Of the 8 s that a rebalance gives."""


class QueueStage:
    """Keeps nothing between batches."""

    expansion = 1.0

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        pass

    def revoked(self) -> None:
        pass

    def checkpoint(self, partition: TopicPartition, position: int) -> Checkpoint:
        return Checkpoint(position, "")


class CallStage(QueueStage):
    """Its batches are weighed by the time that they take, so that a crash repeats little."""

    expansion = float(BUFFER_BYTES)

    def __init__(self, evaluator: str, plans: LivePlan, scorer: Scorer) -> None:
        self._evaluator = evaluator
        self._plans = plans
        self._scorer = scorer

    def process(self, batch: Batch) -> Work | None:
        records = [
            FORMAT.decode(record, CallsRecord) for records in batch.records.values() for record in records
        ]
        if not records:
            return None
        plan = self._plans.current
        seconds = evaluator.seconds_per_call if (evaluator := plan.evaluators.get(self._evaluator)) else 1e-9
        calls = sum(len(record.calls[0].targets) for record in records)
        share = min(calls * (seconds or _BUFFER_SECONDS) / _BUFFER_SECONDS, len(records) / _RECORDS_AT_LEAST)
        self.expansion = max(1, share * BUFFER_BYTES / batch.size)
        return self._plans.under_current(
            all_of(self._run(each, plan) for each in CallsRecord.joined(records))
        )

    async def _run(self, record: CallsRecord, plan: Plan) -> None:
        work = []
        for stored in record.calls:
            funnel, calls = self._scorer.funnels.of(stored.origin.load()), _under(plan, stored)
            funnel.seen += len(stored.targets)
            if isinstance(calls, Skip):
                funnel.skipped[calls] += len(stored.targets)
            else:
                funnel.pending += len(stored.targets)
                work.append(calls)
        await BatchExecution(self._scorer, self._evaluator).run(work, record.load_known())


def _under(plan: Plan, stored: StoredCalls) -> Calls | Skip:
    """An evaluator that was mended meanwhile scores its backlog, under its new version."""
    origin = stored.origin.load()
    candidates = (plan.by_name.get(origin.key), *plan.by_name.values())
    if not (like := next((b for b in candidates if b and b.origin.evaluator == origin.evaluator), None)):
        return Skip.REMOVED
    signature, arguments = like.evaluator.signature, stored.arguments
    if (version := version_of(signature, stored.mapping)) != origin.version:
        if not (names := {parameter.name for parameter in signature.parameters}) <= set(stored.variables):
            return Skip.MISSING_VARIABLE  # It was never read from the span.
        if not signature.takes_any:
            arguments = [{name: call[name] for name in names if name in call} for call in arguments]
    when = like.when
    if stored.when != (when and (when.filter.text, when.earlier)):
        when = parse_condition(*stored.when) if stored.when else None
    origin = replace(origin, version=version, judged=like.origin.judged)
    binding = replace(like, origin=origin, mapping=stored.mapping, when=when)
    return Calls(binding, arguments, [target.load() for target in stored.targets])


class ScoreStage(QueueStage):
    def __init__(self, sink: str, delivery: Delivery, queues: SinkQueues, funnels: Funnels) -> None:
        self._sink = sink
        self._delivery = delivery
        self._queues = queues
        self._funnels = funnels
        self._revoked_at = math.inf

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        self._revoked_at = math.inf

    def revoked(self) -> None:
        """What waits goes to the queue's end, so that what was delivered beside it can be committed."""
        self._revoked_at = min(self._revoked_at, time.monotonic())

    def process(self, batch: Batch) -> Work | None:
        alike: dict[tuple[Origin, bool], list[ScoresRecord]] = defaultdict(list)
        for record in (FORMAT.decode(r, ScoresRecord) for records in batch.records.values() for r in records):
            alike[record.origin.load(), record.is_counted].append(record)
        return all_of([self._deliver(*key, records) for key, records in alike.items()]) if alike else None

    async def _deliver(self, origin: Origin, is_counted: bool, records: list[ScoresRecord]) -> None:
        scores = Scores(
            origin,
            [target.load() for record in records for target in record.targets],
            [tuple(result.load() for result in outcome) for record in records for outcome in record.outcomes],
            known_words=frozenset(word for record in records for word in record.known_words),
        )
        receipt = Receipt(max(record.issued_at for record in records), self._takes_back)
        shortfall = await self._delivery.redeliver(self._sink, scores, receipt, is_counted, self._queues)
        if is_counted:
            funnel, outcomes = self._funnels.of(origin), list(filterfalse(has_failed, scores.outcomes))
            funnel.seen += len(outcomes)  # The errors were counted as they were queued.
            funnel.pending += len(outcomes)
            rejected = min(shortfall.rejected, len(outcomes) - shortfall.queued)
            funnel.settle(outcomes, Shortfall(rejected, shortfall.queued))

    def _takes_back(self, wait: Wait, seconds: float) -> bool:
        if wait is Wait.RETRY and seconds > _REQUEUE_SECONDS:
            return True
        return time.monotonic() - self._revoked_at >= (_LAST_ANSWER_SECONDS if wait is Wait.ANSWER else 0)
