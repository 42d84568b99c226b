"""Judges' calls as jobs on their provider's topic, so that no source offset waits for a model."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from aiokafka import ConsumerRecord, TopicPartition
from xxhash import xxh3_128_digest

from spanscore.config.judges import Provider
from spanscore.config.kafka import Kafka
from spanscore.judges.budget import Limits
from spanscore.judges.evaluator import Judge
from spanscore.judges.executor import JudgeExecutor
from spanscore.judges.limiter import Revoked
from spanscore.judges.records import FORMAT, JobRecord, StoredRequest
from spanscore.judges.request import JudgeRequest
from spanscore.judges.verdicts import VerdictLog
from spanscore.kafka.consumer import connect
from spanscore.kafka.internal_topics import InternalTopic, InternalTopics
from spanscore.kafka.producer import TooLarge
from spanscore.kafka.stage import Abandoned, Batch, Checkpoint, Work
from spanscore.spans.subject import Target
from spanscore.tasks.evaluator import Arguments, Evaluated
from spanscore.tasks.funnel import HANDED_ON, Skip
from spanscore.tasks.plan import Binding, LivePlan
from spanscore.tasks.records import StoredOrigin, StoredTarget
from spanscore.tasks.scores import Judged, Origin
from spanscore.tasks.selection import Calls, Scoring
from spanscore.util.errors import BadInput
from spanscore_sandbox.results import Outcome, Result, failed

_WRITES_AT_ONCE = 256
_QUICK_SECONDS = 0.0003
_REMEMBERED_JOBS = 100_000
"""For all of a replica's partitions together."""
_SPARE_JOBS = 500
"""Beyond those in a call: jobs whose turn is next, or whose score is on its way to the sinks."""


@dataclass(frozen=True)
class JudgeTopics:
    jobs: InternalTopic
    verdicts: InternalTopic

    @classmethod
    def of(cls, name: str, provider: Provider, topics: InternalTopics) -> Self:
        need = partial(topics.need, least_retention=provider.max_wait)
        return cls(need(f"jobs.{name}"), need(f"verdicts.{name}"))


@dataclass
class JobQueue:
    topics: Mapping[str, JudgeTopics]
    """By provider."""

    async def enqueue(self, calls: Calls) -> list[Outcome]:
        """The calls that were queued have the outcome HANDED_ON."""
        judge, origin = calls.binding.evaluator, calls.binding.origin
        assert isinstance(judge, Judge)
        outcomes: list[Outcome] = [HANDED_ON] * len(calls.targets)
        waiting = iter(enumerate(zip(calls.arguments, calls.targets, strict=True)))
        preparing = asyncio.Lock()

        async def work() -> None:
            for index, (arguments, target) in waiting:
                async with preparing:
                    request = await _prepare(judge, arguments)
                outcomes[index] = (
                    await self._write(origin, target, request)
                    if isinstance(request, JudgeRequest)
                    else request
                )

        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(outcomes), _WRITES_AT_ONCE)):
                group.create_task(work())
        return outcomes

    async def _write(self, origin: Origin, target: Target, request: JudgeRequest) -> Outcome:
        topic = self.topics[request.config.provider].jobs
        job_id = xxh3_128_digest(origin.score_id(target, Result()).encode())
        job = JobRecord(
            job_id, time.time(), StoredOrigin.of(origin), StoredTarget.of(target), StoredRequest.of(request)
        )
        try:
            await topic.write(
                int.from_bytes(job_id) % topic.partitions, FORMAT.encode(job)
            )  # Beside any repeat.
        except TooLarge:
            return failed("judge", f"the prompt is larger than max.message.bytes of the topic {topic.name}")
        return HANDED_ON


async def _prepare(judge: Judge, arguments: Arguments) -> JudgeRequest | Outcome:
    """Yields after a slow one: redacting many long texts in one go would hold up the code evaluators."""
    began = time.monotonic()
    request = judge.request(arguments)
    if time.monotonic() - began > _QUICK_SECONDS:
        await asyncio.sleep(0)
    return request


class JobStage:
    """Runs one provider's jobs: call, record the verdict, deliver, and only then commit."""

    def __init__(
        self,
        kafka: Kafka,
        provider: str,
        topics: JudgeTopics,
        executor: JudgeExecutor,
        plans: LivePlan,
        scorer: Scoring,
    ) -> None:
        executor.connect(provider)
        settings = executor.providers[provider]
        self._kafka, self._topics = kafka, topics
        self._executor, self._plans, self._scorer = executor, plans, scorer
        self._limiter = executor.limiters[provider]
        self._max_wait = settings.max_wait
        self._room = asyncio.Semaphore(settings.concurrency + _SPARE_JOBS)
        self._verdicts: dict[int, VerdictLog] = {}
        self._started = self._plan_since = time.time()
        self._plan = plans.current

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        jobs, verdicts, logs = self._topics.jobs, self._topics.verdicts, {}
        if verdicts.partitions < jobs.partitions:
            raise BadInput(f"{verdicts.name} needs as many partitions as {jobs.name}: {jobs.partitions}")
        async with connect(self._kafka, poll_ms=5) as consumer:
            for (_, number), checkpoint in checkpoints.items():
                logs[number] = VerdictLog(verdicts, number, _REMEMBERED_JOBS // len(checkpoints))
                await logs[number].restore(consumer, checkpoint)
        await self._executor.reservations.catch_up()  # So that the metrics are right before the first call.
        self._verdicts = logs
        self._limiter.take_share(len(checkpoints) / jobs.partitions)

    def revoked(self) -> None:
        """Calls under way may finish, and no other begins."""
        self._limiter.take_share(0)

    def process(self, batch: Batch) -> Work | None:
        records = [record for records in batch.records.values() for record in records]
        return self._run_all(sorted(records, key=lambda record: record.timestamp)) if records else None

    def checkpoint(self, partition: TopicPartition, position: int) -> Checkpoint:
        return self._verdicts[partition.partition].checkpoint(position)

    async def _run_all(self, records: list[ConsumerRecord]) -> None:
        verdicts, revoked = self._verdicts, False

        async def run(record: ConsumerRecord) -> None:
            nonlocal revoked
            try:
                await self._run(record, verdicts[record.partition])
            except Revoked:  # Left to propagate, it would cancel the calls that are being paid for.
                revoked = True

        async with asyncio.TaskGroup() as group:
            for record in records:
                await self._room.acquire()
                group.create_task(run(record)).add_done_callback(lambda _: self._room.release())
                if revoked:
                    break
        if revoked:
            raise Abandoned

    async def _run(self, record: ConsumerRecord, verdicts: VerdictLog) -> None:
        job = FORMAT.decode(record, JobRecord)
        origin, request = job.origin.load(), job.case.load()
        funnel = self._scorer.funnels.of(origin)
        funnel.seen += 1
        if not verdicts.take(job.id):
            funnel.skipped[Skip.DUPLICATE] += 1
            return
        funnel.pending += 1
        try:
            paid = verdicts.earlier_result(job.id)
            outcome = (paid,) if paid else await self._execute(job, request, record.offset, verdicts)
            calls = Calls(self._binding(origin, request), [request.texts], [job.target.load()])
            await self._scorer.settle(calls, [outcome])
        except BaseException:
            funnel.abandon(1)
            raise

    async def _execute(
        self, job: JobRecord, request: JudgeRequest, offset: int, verdicts: VerdictLog
    ) -> Outcome:
        # Time for which no replica ran is not the provider's fault.
        deadline = time.monotonic() + max(job.queued_at, self._started) + self._max_wait - time.time()
        outcome = await self._executor.execute(
            partial(self._under_current_budget, request, job.queued_at),
            lambda: deadline,
            partial(verdicts.record, job.id, offset),
        )
        if outcome and isinstance(result := outcome[0], Judged):
            self._scorer.evaluated(request.config.judge, Evaluated([outcome], [result.seconds]))
        else:
            verdicts.forget(job.id)
        return outcome

    def _under_current_budget(self, request: JudgeRequest, queued_at: float) -> JudgeRequest:
        """A budget that has changed holds for queued jobs too, and a judge that was removed has none."""
        if (plan := self._plans.current) is not self._plan:
            self._plan, self._plan_since = plan, time.time()
        if isinstance(judge := plan.evaluators.get(request.config.judge), Judge):
            return request.under(judge.config.limits)
        # A later job is from a replica that has a newer config than ours.
        return request.under(Limits(calls=0)) if queued_at < self._plan_since else request

    def _binding(self, origin: Origin, request: JudgeRequest) -> Binding:
        """The plan says how to count a score, where it still has the job's binding."""
        known = self._plans.current.by_name.get((origin.task, origin.entry))
        return (
            replace(known, origin=origin) if known else Binding(origin, Judge(request.config, self._executor))
        )
