"""Turns judges' calls into jobs on their provider's topic, so that no source offset waits for a model."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass

from xxhash import xxh3_128_digest

from spanscore.evaluators.judges.case import Case
from spanscore.evaluators.judges.judge import Judge
from spanscore.stream.judges.records import Job, encode
from spanscore.stream.topics import InternalTopics
from spanscore.stream.writer import TooLarge, Writer
from spanscore.subject import Target
from spanscore.tasks.evaluator import Arguments
from spanscore.tasks.funnel import HANDED_ON
from spanscore.tasks.plan import Entry
from spanscore.tasks.selection import Calls
from spanscore_sandbox.results import Outcome, Result, failed

_AT_ONCE = 256


@dataclass
class JobQueue:
    topic_of: Mapping[str, str]
    """By provider."""
    topics: InternalTopics
    writer: Writer

    async def hand_on(self, calls: Calls) -> list[Outcome]:
        pairs = list(zip(calls.arguments, calls.targets, strict=True))
        outcomes: list[Outcome | asyncio.Task[Outcome]] = []
        for start in range(0, len(pairs), _AT_ONCE):
            async with asyncio.TaskGroup() as group:
                outcomes += [
                    self._queue(calls.entry, *pair, group) for pair in pairs[start : start + _AT_ONCE]
                ]
            await asyncio.sleep(0)  # Redacting a whole batch would hold up the code evaluators.
        return [outcome.result() if isinstance(outcome, asyncio.Task) else outcome for outcome in outcomes]

    def _queue(
        self, entry: Entry, arguments: Arguments, target: Target, group: asyncio.TaskGroup
    ) -> Outcome | asyncio.Task[Outcome]:
        assert isinstance(entry.evaluator, Judge)
        case = entry.evaluator.case(arguments)
        if not isinstance(case, Case):
            return case
        job_id = xxh3_128_digest(entry.origin.score_id(target, Result()).encode())
        return group.create_task(self._write(Job(job_id, time.time(), entry.origin, target, case)))

    async def _write(self, job: Job) -> Outcome:
        topic = self.topic_of[job.case.terms.provider]
        partition = int.from_bytes(job.id) % self.topics.partitions[topic]  # A repeat meets its first.
        try:
            await self.writer.write(topic, encode(job), partition=partition)
        except TooLarge:
            return failed("judge", f"the prompt is larger than max.message.bytes of the topic {topic}")
        return HANDED_ON
