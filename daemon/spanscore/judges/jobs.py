"""Judges' calls as jobs on their provider's topic, so that no source offset waits for a model."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from aiokafka import TopicPartition
from xxhash import xxh3_128_digest

from spanscore.config.judges import Provider
from spanscore.config.kafka import Kafka
from spanscore.judges.budget import Limits
from spanscore.judges.evaluator import Judge
from spanscore.judges.executor import JudgeExecutor, JudgeJob
from spanscore.judges.limiter import Revoked
from spanscore.judges.records import FORMAT, JobRecord, StoredRequest
from spanscore.judges.request import JudgeRequest
from spanscore.judges.thinning import thinned
from spanscore.judges.verdicts import VerdictLog
from spanscore.kafka.consumer import connect
from spanscore.kafka.internal_topics import InternalTopic, InternalTopics
from spanscore.kafka.producer import TooLarge
from spanscore.kafka.stage import Abandoned, Batch, Checkpoint, ConsumerRecord, Work
from spanscore.spans.subject import Target
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.funnel import HANDED_ON, Skip, Skipped
from spanscore.tasks.plan import Binding, LivePlan
from spanscore.tasks.records import StoredOrigin, StoredTarget
from spanscore.tasks.scores import Judged, Origin
from spanscore.tasks.selection import Calls, Scoring
from spanscore.util.errors import BadInput
from spanscore_sandbox.results import Outcome, Result, failed

_WRITES_AT_ONCE = 256
_LONGEST_WITHOUT_YIELDING = 0.002
_REMEMBERED_JOBS = 100_000
"""For all of a replica's partitions together."""
_SPARE_JOBS = 500
"""Jobs held beside those in a call: the next in line, and those whose score is being delivered."""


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
        room = asyncio.Semaphore(_WRITES_AT_ONCE)

        async def write(index: int, target: Target, request: JudgeRequest) -> None:
            outcomes[index] = await self._write(origin, target, request)
            room.release()

        await judge.check_student()
        async with asyncio.TaskGroup() as group:
            paused_at = time.monotonic()
            for index, (arguments, target) in enumerate(zip(calls.arguments, calls.targets, strict=True)):
                request = judge.request(arguments, target.identity)
                if not isinstance(request, JudgeRequest):
                    outcomes[index] = request
                elif kept := judge.worth_queueing(request, target):
                    await room.acquire()
                    group.create_task(write(index, kept, judge.redact(request, arguments)))
                else:
                    outcomes[index] = Skipped(Skip.BUDGET)
                if time.monotonic() - paused_at > _LONGEST_WITHOUT_YIELDING:  # Redaction can be slow.
                    await asyncio.sleep(0)
                    paused_at = time.monotonic()
        return outcomes

    async def _write(self, origin: Origin, target: Target, request: JudgeRequest) -> Outcome:
        topic = self.topics[request.config.provider].jobs
        job_id = xxh3_128_digest(origin.score_id(target, Result()).encode())
        job = JobRecord(
            job_id, time.time(), StoredOrigin.of(origin), StoredTarget.of(target), StoredRequest.of(request)
        )
        try:  # A repeat of the job lands in the same partition, where it is recognised.
            await topic.write(int.from_bytes(job_id) % topic.partitions, FORMAT.encode(job))
        except TooLarge:
            return failed("judge", f"the prompt is larger than max.message.bytes of the topic {topic.name}")
        return HANDED_ON


class _QueuedJob(JudgeJob):
    def __init__(self, stored: JobRecord, offset: int, verdicts: VerdictLog, stage: "JobStage") -> None:
        super().__init__(stored.case.load())
        self._stored, self._offset, self._verdicts, self._stage = stored, offset, verdicts, stage
        self._deadline = stage.deadline_of(stored.queued_at)

    def request(self) -> JudgeRequest:
        self._request = self._stage.under_current_budget(self._request, self._stored.queued_at)
        return self._request

    def deadline(self, failing_since: float) -> float:
        return self._deadline

    def survives(self, share: float) -> bool:
        return thinned(self._stored.target.load(), share) is not None

    async def record(self, result: Judged) -> None:
        await self._verdicts.record(self._stored.id, self._offset, result, self.kept_share)

    def target(self) -> Target:
        """The target with its rate after thinning. An audit keeps its rate, as it is scored either way."""
        target = self._stored.target.load()
        return target if self._request.fallback() else thinned(target, self.kept_share) or target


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
        async with connect(self._kafka) as consumer:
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
        stored = FORMAT.decode(record, JobRecord)
        origin = stored.origin.load()
        funnel = self._scorer.funnels.of(origin)
        funnel.seen += 1
        if not verdicts.take(stored.id):
            funnel.skipped[Skip.DUPLICATE] += 1
            return
        funnel.pending += 1
        try:
            job = _QueuedJob(stored, record.offset, verdicts, self)
            if paid := verdicts.undelivered(stored.id):
                outcome: Outcome = (paid.result.load(),)
                # Jobs that were thinned out the first time get another draw now, so the higher share holds.
                job.kept_share = max(paid.kept_share, await self._executor.kept_share(job.request()))
            elif outcome := await self._executor.execute(job):
                self._report(stored, outcome, verdicts)
            request = job.request()
            calls = Calls(self._binding(origin, request), [request.texts], [job.target()])
            await self._scorer.settle(calls, [outcome])
        except BaseException:
            funnel.abandon(1)
            raise

    def _report(self, stored: JobRecord, outcome: Outcome, verdicts: VerdictLog) -> None:
        if isinstance(result := outcome[0], Judged):
            self._scorer.evaluated(stored.origin.evaluator, Evaluated([outcome], [result.seconds]))
        else:
            verdicts.forget(stored.id)

    def deadline_of(self, queued_at: float) -> float:
        """On the monotonic clock. Time for which no replica ran is not the provider's fault."""
        return time.monotonic() + max(queued_at, self._started) + self._max_wait - time.time()

    def under_current_budget(self, request: JudgeRequest, queued_at: float) -> JudgeRequest:
        """A budget that has changed holds for queued jobs too, and a judge that was removed has none."""
        if (plan := self._plans.current) is not self._plan:
            self._plan, self._plan_since = plan, time.time()
        if isinstance(judge := plan.evaluators.get(request.config.judge), Judge):
            return request.with_limits(judge.config.limits)
        # A later job is from a replica that has a newer config than ours.
        return request.with_limits(Limits(calls=0)) if queued_at < self._plan_since else request

    def _binding(self, origin: Origin, request: JudgeRequest) -> Binding:
        """The current plan's binding for the job, or a bare one if a reload has removed it."""
        known = self._plans.current.by_name.get(origin.key)
        return (
            replace(known, origin=origin) if known else Binding(origin, Judge(request.config, self._executor))
        )
