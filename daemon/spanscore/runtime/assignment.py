"""One set of partitions, for as long as it is ours: its batches in flight, and its commits."""

import asyncio
import time
from functools import partial

import structlog
from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError

from spanscore.kafka.consumer import Consumer
from spanscore.kafka.reader import MOST_BATCH_BYTES
from spanscore.kafka.stage import Abandoned, Batch, Checkpoint, Stage, Work
from spanscore.runtime.offsets import LagClock, OffsetTracker, PendingBatch
from spanscore.runtime.status import StreamStatus

_SHARE_FOR_COMMIT = 0.2
_LEAST_BATCH_BYTES = 128 * 2**10
_QUICK_BATCH_SECONDS = 1

log = structlog.get_logger()


class Assignment:
    def __init__(
        self,
        consumer: Consumer,
        stage: Stage,
        status: StreamStatus,
        owner: asyncio.TaskGroup,
        committed: dict[TopicPartition, Checkpoint],
    ) -> None:
        self.offsets = OffsetTracker(committed)
        self._batch_bytes = _LEAST_BATCH_BYTES
        """Large batches are cheaper, but where work is slow, small ones are committed sooner."""
        self.lag = LagClock(status.behind_since)
        self.has_lost_work = False
        """A batch ended unfinished, so nothing after it can be committed."""
        self._consumer = consumer
        self._stage = stage
        self._status = status
        self._owner = owner
        self._work: set[asyncio.Task[bool]] = set()
        self._progress = asyncio.Event()
        self._committing = asyncio.Lock()

    @property
    def next_batch_bytes(self) -> int:
        return max(1, int(self._batch_bytes / max(1, _expansion_of(self._stage))))

    def process(self, batch: Batch) -> None:
        work = self._stage.process(batch)
        checkpoints = {p: self._stage.checkpoint(p, position) for p, position in batch.positions.items()}
        pending = self.offsets.begin(checkpoints, int(batch.size * _expansion_of(self._stage)))
        self.lag.read(batch.records)
        if work is None:
            self.offsets.finish(pending)
            self._resize(batch.size, 0)
            return
        task = self._owner.create_task(_finishes(work))
        task.add_done_callback(partial(self._ended, pending, max(batch.size, pending.size), time.monotonic()))
        self._work.add(task)
        self._status.buffered_bytes = self.offsets.held_bytes

    async def room_below(self, limit: int) -> None:
        while self._work and self.offsets.held_bytes >= limit:
            self._progress.clear()
            await self._progress.wait()

    async def commit(self) -> None:
        async with self._committing:
            if not (checkpoints := self.offsets.uncommitted()):
                return
            try:
                await self._consumer.commit_for_group(checkpoints)
            except CommitFailedError:
                self._status.failed_commits += 1  # The next owner repeats the work, with the same ids.
            else:
                self.offsets.committed |= checkpoints

    async def end(self, seconds: float) -> None:
        """Finishes what it can in the time given, and leaves the rest to the partitions' next owner."""
        try:
            if self._work:
                await asyncio.wait(self._work, timeout=seconds * (1 - _SHARE_FOR_COMMIT))
            if self._work:
                log.warning("unacknowledged records will be read again", bytes=self.offsets.held_bytes)
            async with asyncio.timeout(seconds * _SHARE_FOR_COMMIT):
                await self.commit()
        except (TimeoutError, KafkaError):
            self._status.failed_commits += 1
        finally:
            for task in self._work:
                task.cancel()

    def _ended(self, pending: PendingBatch, size: int, began: float, task: asyncio.Task[bool]) -> None:
        self._work.discard(task)
        self._resize(size, time.monotonic() - began)
        if task.cancelled() or task.exception() or not task.result():
            self.has_lost_work = True
        else:
            self.offsets.finish(pending)
        self._status.buffered_bytes = self.offsets.held_bytes if self._work else 0
        self._progress.set()

    def _resize(self, size: int, seconds: float) -> None:
        if seconds > _QUICK_BATCH_SECONDS:
            self._batch_bytes = max(_LEAST_BATCH_BYTES, self._batch_bytes // 2)
        else:
            self._batch_bytes = min(MOST_BATCH_BYTES, max(self._batch_bytes, size * 2))


def _expansion_of(stage: Stage) -> float:
    """A stage may say how many times the weight of its records the work of its latest batch has."""
    return getattr(stage, "expansion", 1.0)


async def _finishes(work: Work) -> bool:
    try:
        await work
    except* Abandoned:
        is_finished = False
    else:
        is_finished = True
    return is_finished
