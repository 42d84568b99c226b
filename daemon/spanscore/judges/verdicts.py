"""Remembers which jobs of one partition have been paid for, so that a replay pays for none again."""

from collections import OrderedDict

from aiokafka import TopicPartition

from spanscore.judges.records import FORMAT, VerdictRecord, read_all
from spanscore.kafka.consumer import Consumer
from spanscore.kafka.internal_topics import InternalTopic
from spanscore.kafka.ranges import bounds
from spanscore.kafka.stage import Checkpoint
from spanscore.tasks.records import StoredResult
from spanscore.tasks.scores import Judged

_PREFIX = f"{FORMAT.version}:"


class VerdictLog:
    """Its checkpoints' metadata is the offset in the verdicts' topic before which all are delivered."""

    def __init__(self, topic: InternalTopic, partition: int, remembered: int) -> None:
        self._topic = topic
        self._verdicts = TopicPartition(topic.name, partition)
        self._remembered = remembered
        self._taken: OrderedDict[bytes, None] = OrderedDict()
        self._undelivered: dict[bytes, VerdictRecord] = {}
        self._restored_from = self._replay_ends = self._end = 0

    async def restore(self, consumer: Consumer, checkpoint: Checkpoint) -> None:
        first, self._end = await bounds(consumer, self._verdicts)
        saved = checkpoint.metadata.removeprefix(_PREFIX)
        self._restored_from = min(int(saved), self._end) if saved.isdecimal() else first
        start = max(first, self._restored_from - self._remembered)
        async for _, verdict in read_all(consumer, self._verdicts, start, self._end, VerdictRecord):
            if verdict.job_offset < checkpoint.offset:
                self.take(verdict.job_id)
            else:
                self._undelivered[verdict.job_id] = verdict
                self._replay_ends = max(self._replay_ends, verdict.job_offset + 1)

    def take(self, job_id: bytes) -> bool:
        """Marks a job as begun. Returns False if it is a repeat of one that is delivered or under way."""
        if job_id in self._taken:
            return False
        self._taken[job_id] = None
        if len(self._taken) > self._remembered:
            self._taken.popitem(last=False)
        return True

    def forget(self, job_id: bytes) -> None:
        """Unmarks a job that failed without a verdict, so that a repeat is tried again."""
        self._taken.pop(job_id, None)

    def undelivered(self, job_id: bytes) -> VerdictRecord | None:
        return self._undelivered.pop(job_id, None)

    async def record(self, job_id: bytes, job_offset: int, result: Judged, kept_share: float) -> None:
        verdict = VerdictRecord(job_id, job_offset, StoredResult.of(result), kept_share)
        offset = await self._topic.write_small(self._verdicts.partition, FORMAT.encode(verdict))
        self._end = max(self._end, offset + 1)

    def checkpoint(self, position: int) -> Checkpoint:
        delivered = self._end if position >= self._replay_ends else self._restored_from
        return Checkpoint(position, f"{_PREFIX}{delivered}")
