"""Says what may be committed, which is nothing past an unfinished batch, and how far behind that is."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aiokafka import TopicPartition

from spanscore.kafka.stage import Checkpoint, ConsumerRecord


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


class LagClock:
    """Tells since when the oldest record that is not yet acknowledged has waited. Times are epoch ms."""

    def __init__(self, earlier: int | None = None) -> None:
        """The `earlier` answer stands until a record is read, or a reconnection would hide the lag."""
        self._earlier = earlier
        self._read: dict[TopicPartition, deque[tuple[int, int]]] = defaultdict(deque)
        """The offset and timestamp of about one record a second."""
        self._targets: dict[TopicPartition, tuple[int, int]] = {}
        """An end offset that is not yet reached, and when it was the end."""
        self._reached: dict[TopicPartition, int] = {}
        """What came before this time is acknowledged, whatever the producers' clocks say."""

    def read(self, records: Mapping[TopicPartition, Sequence[ConsumerRecord]]) -> None:
        for partition, taken in records.items():
            read = self._read[partition]
            self._earlier = None
            if taken and (not read or taken[0].timestamp >= read[-1][1] + 1000):
                read.append((taken[0].offset, taken[0].timestamp))

    def behind_since(
        self, done: Mapping[TopicPartition, Checkpoint], ends: Mapping[TopicPartition, int], now: int
    ) -> int | None:
        times = []
        for partition, end in ends.items():
            offset, read = done[partition].offset, self._read[partition]
            if offset >= (target := self._targets.setdefault(partition, (end, now)))[0]:
                self._reached[partition] = now if offset >= end else target[1]
                self._targets[partition] = end, now
            while read and (offset >= end or (len(read) > 1 and read[1][0] <= offset)):
                read.popleft()
            if offset < end:
                latest = self._targets[partition][1]
                oldest = read[0][1] if read and read[0][1] > 0 else self._earlier or latest
                times.append(min(max(oldest, self._reached.get(partition, 0)), latest))
        return min(times, default=None)


def _changed(
    new: dict[TopicPartition, Checkpoint], old: dict[TopicPartition, Checkpoint]
) -> dict[TopicPartition, Checkpoint]:
    return {partition: point for partition, point in new.items() if old.get(partition) != point}
