"""Turns judges' calls into jobs on their provider's topic, so that no source offset waits for a model."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass

from xxhash import xxh3_128_digest

from spanscore.evaluators.judges.case import Case
from spanscore.evaluators.judges.judge import Judge
from spanscore.kafka.publisher import TooLarge
from spanscore.kafka.writer import Writer
from spanscore.stream.judges.records import FORMAT, Job
from spanscore.stream.topics import InternalTopics
from spanscore.tasks.evaluator import Arguments
from spanscore.tasks.funnel import HANDED_ON
from spanscore.tasks.selection import Calls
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
        judge, origin = calls.entry.evaluator, calls.entry.origin
        assert isinstance(judge, Judge)
        outcomes: list[Outcome] = [HANDED_ON] * len(calls.targets)
        waiting = iter(enumerate(zip(calls.arguments, calls.targets, strict=True)))
        preparing = asyncio.Lock()

        async def work() -> None:
            for index, (arguments, target) in waiting:
                async with preparing:
                    case = await _gently(judge, arguments)
                if isinstance(case, Case):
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


async def _gently(judge: Judge, arguments: Arguments) -> Case | Outcome:
    """Redacting a batch of long texts in one go would hold up the code evaluators."""
    began = time.monotonic()
    case = judge.case(arguments)
    if time.monotonic() - began > _QUICK_SECONDS:
        await asyncio.sleep(0)
    return case
