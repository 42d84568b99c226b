"""Says what may be committed: nothing past a batch whose work is unfinished."""

from collections import deque
from dataclasses import dataclass

from aiokafka import TopicPartition

from spanscore.kafka.stage import Checkpoint


@dataclass(slots=True)
class PendingBatch:
    checkpoints: dict[TopicPartition, Checkpoint]
    size: int
    done: bool = False


class OffsetTracker:
    def __init__(self, committed: dict[TopicPartition, Checkpoint]) -> None:
        self.committed = dict(committed)
        self.acknowledged = dict(committed)
        self.held_bytes = 0
        self._latest = dict(committed)
        self._pending: deque[PendingBatch] = deque()

    def begin(self, checkpoints: dict[TopicPartition, Checkpoint], size: int) -> PendingBatch:
        pending = PendingBatch(_changed(checkpoints, self._latest), size)
        self._latest |= pending.checkpoints
        self.held_bytes += size
        # Finished batches behind an unfinished one fold together, so that a long wait costs no memory.
        while len(self._pending) > 1 and self._pending[-1].done and self._pending[-2].done:
            later = self._pending.pop()
            self._pending[-1].checkpoints |= later.checkpoints
        self._pending.append(pending)
        return pending

    def finish(self, pending: PendingBatch) -> None:
        pending.done = True
        self.held_bytes -= pending.size
        while self._pending and self._pending[0].done:
            self.acknowledged |= self._pending.popleft().checkpoints

    def uncommitted(self) -> dict[TopicPartition, Checkpoint]:
        return _changed(self.acknowledged, self.committed)


def _changed(
    new: dict[TopicPartition, Checkpoint], old: dict[TopicPartition, Checkpoint]
) -> dict[TopicPartition, Checkpoint]:
    return {partition: point for partition, point in new.items() if old.get(partition) != point}
