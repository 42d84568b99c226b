"""The stage that runs one provider's jobs: call, record the verdict, deliver, and only then commit."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from aiokafka import ConsumerRecord, TopicPartition
from xxhash import xxh3_128_digest

from spanscore.judges.budget import Limits
from spanscore.judges.evaluator import Judge
from spanscore.judges.limiter import Revoked
from spanscore.judges.records import FORMAT, Job, Verdict
from spanscore.judges.request import JudgeRequest
from spanscore.judges.reservations import TopicLog
from spanscore.judges.verdicts import VerdictLog
from spanscore.kafka.consumer import connect
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.kafka.producer import TooLarge, Writer
from spanscore.kafka.stage import Batch, Checkpoint, Work
from spanscore.runtime.parts import Parts
from spanscore.tasks.evaluator import Arguments, Evaluated
from spanscore.tasks.funnel import HANDED_ON, Skip
from spanscore.tasks.plan import Binding
from spanscore.tasks.scores import Judged
from spanscore.tasks.selection import Calls
from spanscore.util.errors import BadInput
from spanscore_sandbox.results import Outcome, Result, failed

_AT_ONCE = 256
_QUICK_SECONDS = 0.0003


@dataclass
class JobQueue:
    topic_of: Mapping[str, str]
    """By provider."""
    topics: InternalTopics
    writer: Writer

    async def hand_on(self, calls: Calls) -> list[Outcome]:
        judge, origin = calls.binding.evaluator, calls.binding.origin
        assert isinstance(judge, Judge)
        outcomes: list[Outcome] = [HANDED_ON] * len(calls.targets)
        waiting = iter(enumerate(zip(calls.arguments, calls.targets, strict=True)))
        preparing = asyncio.Lock()

        async def work() -> None:
            for index, (arguments, target) in waiting:
                async with preparing:
                    case = await _gently(judge, arguments)
                if isinstance(case, JudgeRequest):
                    job_id = xxh3_128_digest(origin.score_id(target, Result()).encode())
                    outcomes[index] = await self._write(Job(job_id, time.time(), origin, target, case))
                else:
                    outcomes[index] = case

        async with asyncio.TaskGroup() as group:
            for _ in range(min(len(outcomes), _AT_ONCE)):
                group.create_task(work())
        return outcomes

    async def _write(self, job: Job) -> Outcome:
        topic = self.topic_of[job.case.terms.provider]
        partition = int.from_bytes(job.id) % self.topics.partitions[topic]  # A repeat meets its first.
        try:
            await self.writer.write(topic, FORMAT.encode(job), partition=partition)
        except TooLarge:
            return failed("judge", f"the prompt is larger than max.message.bytes of the topic {topic}")
        return HANDED_ON


async def _gently(judge: Judge, arguments: Arguments) -> JudgeRequest | Outcome:
    """Redacting a batch of long texts in one go would hold up the code evaluators."""
    began = time.monotonic()
    case = judge.case(arguments)
    if time.monotonic() - began > _QUICK_SECONDS:
        await asyncio.sleep(0)
    return case


_REMEMBERED_JOBS = 100_000
"""For all of a replica's partitions together."""
_SPARE_JOBS = 500
"""Beyond those in a call: jobs whose turn is next, or whose score is on its way to the sinks."""


class JobStage:
    def __init__(self, parts: Parts, claims: TopicLog, provider: str) -> None:
        judging = parts.vitals.judging
        judging.connect(provider)
        settings = judging.providers[provider]
        self.topic = parts.topics.need(f"jobs.{provider}", least_retention=settings.max_wait)
        self._verdicts = parts.topics.need(f"verdicts.{provider}", least_retention=settings.max_wait)
        self._parts, self._judging, self._claims = parts, judging, claims
        self._gate = judging.gates[provider]
        self._max_wait = settings.max_wait
        self._room = asyncio.Semaphore(settings.concurrency + _SPARE_JOBS)
        self._histories: dict[int, VerdictLog] = {}
        self._started = self._plan_since = time.time()
        self._plan = parts.vitals.plans.current

    async def assigned(self, checkpoints: Mapping[TopicPartition, Checkpoint]) -> None:
        counts, histories = self._parts.topics.partitions, {}
        if counts[self._verdicts] < counts[self.topic]:
            raise BadInput(f"{self._verdicts} needs as many partitions as {self.topic}: {counts[self.topic]}")
        async with connect(self._parts.config.kafka(), poll_ms=5) as consumer:
            for (_, number), checkpoint in checkpoints.items():
                verdicts = TopicPartition(self._verdicts, number)
                histories[number] = VerdictLog(
                    verdicts, self._parts.writer, _REMEMBERED_JOBS // len(checkpoints)
                )
                await histories[number].restore(consumer, checkpoint)
        await self._claims.catch_up()
        self._histories = histories
        self._gate.take_share(len(checkpoints) / counts[self.topic])

    def revoked(self) -> None:
        """Calls under way may finish, and no other begins."""
        self._gate.take_share(0)

    def process(self, batch: Batch) -> Work | None:
        records = [record for records in batch.records.values() for record in records]
        return self._run_all(sorted(records, key=lambda record: record.timestamp)) if records else None

    def checkpoint(self, partition: TopicPartition, position: int) -> Checkpoint:
        return self._histories[partition.partition].checkpoint(position)

    async def _run_all(self, records: list[ConsumerRecord]) -> None:
        histories, left_undone = self._histories, []

        def ended(task: asyncio.Task[bool]) -> None:
            self._room.release()
            if task.cancelled() or task.exception() or not task.result():
                left_undone.append(task)

        async with asyncio.TaskGroup() as group:
            for record in records:
                await self._room.acquire()
                group.create_task(self._run(record, histories[record.partition])).add_done_callback(ended)
                if left_undone:
                    break
        await asyncio.sleep(0)  # The last callbacks.
        if left_undone:
            raise asyncio.CancelledError  # The batch is not committed, and falls to the next owner.

    async def _run(self, record: ConsumerRecord, history: VerdictLog) -> bool:
        """Whether the job is over."""
        job = FORMAT.decode(record, Job)
        funnel = self._parts.scorer.funnels.of(job.origin)
        funnel.seen += 1
        if not history.take(job.id):
            funnel.skipped[Skip.DUPLICATE] += 1
            return True
        funnel.pending += 1
        try:
            paid = history.earlier_result(job.id)
            outcome = (paid,) if paid else await self._execute(job, record.offset, history)
            await self._parts.scorer.settle(
                Calls(self._binding(job), [job.case.texts], [job.target]), [outcome]
            )
        except BaseException as error:
            funnel.abandon(1)
            if not isinstance(error, Revoked):
                raise
            return False
        return True

    async def _execute(self, job: Job, offset: int, history: VerdictLog) -> Outcome:
        # Time for which no replica ran is not the provider's fault.
        deadline = time.monotonic() + max(job.queued_at, self._started) + self._max_wait - time.time()
        outcome = await self._judging.execute(
            partial(self._case_now, job),
            lambda: deadline,
            lambda paid: history.record(Verdict(job.id, offset, paid)),
        )
        if outcome and isinstance(result := outcome[0], Judged):
            for watcher in self._parts.scorer.watchers:
                watcher.evaluated(job.case.terms.judge, Evaluated([outcome], [result.seconds]))
        else:
            history.forget(job.id)
        return outcome

    def _case_now(self, job: Job) -> JudgeRequest:
        """A budget that has changed holds for queued jobs too, and a judge that was removed has none."""
        if (plan := self._parts.vitals.plans.current) is not self._plan:
            self._plan, self._plan_since = plan, time.time()
        if isinstance(judge := plan.evaluators.get(job.case.terms.judge), Judge):
            return job.case.under(judge.terms.limits)
        # A later job is from a replica that has a newer config than ours.
        return job.case.under(Limits(calls=0)) if job.queued_at < self._plan_since else job.case

    def _binding(self, job: Job) -> Binding:
        """The plan says how to count a score, where it still has the job's binding."""
        known = self._parts.vitals.plans.current.by_name.get((job.origin.task, job.origin.entry))
        return (
            replace(known, origin=job.origin)
            if known
            else Binding(job.origin, Judge(job.case.terms, self._judging))
        )
