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
        self._steps: deque[PendingBatch] = deque()

    def begin(self, checkpoints: dict[TopicPartition, Checkpoint], size: int) -> PendingBatch:
        step = PendingBatch(_changed(checkpoints, self._latest), size)
        self._latest |= step.checkpoints
        self.held_bytes += size
        # Finished steps behind an unfinished one fold together, so that a long wait costs no memory.
        while len(self._steps) > 1 and self._steps[-1].done and self._steps[-2].done:
            later = self._steps.pop()
            self._steps[-1].checkpoints |= later.checkpoints
        self._steps.append(step)
        return step

    def finish(self, step: PendingBatch) -> None:
        step.done = True
        self.held_bytes -= step.size
        while self._steps and self._steps[0].done:
            self.acknowledged |= self._steps.popleft().checkpoints

    def uncommitted(self) -> dict[TopicPartition, Checkpoint]:
        return _changed(self.acknowledged, self.committed)


def _changed(
    new: dict[TopicPartition, Checkpoint], old: dict[TopicPartition, Checkpoint]
) -> dict[TopicPartition, Checkpoint]:
    return {partition: point for partition, point in new.items() if old.get(partition) != point}
