"""Takes partitions over: from memory where nothing has happened since we had them, and else from Kafka."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import structlog
from aiokafka import TopicPartition

from spanscore.observe.windows import WindowStatus
from spanscore.stream.stage import Checkpoint
from spanscore.stream.windows.formats import decode_metadata
from spanscore.stream.windows.rereading import Gone, Rereader
from spanscore.stream.windows.shard import Base, Saved, Shard
from spanscore.stream.windows.snapshots import Snapshots
from spanscore.windows.state import Rules
from spanscore.windows.store import BODIES_IN_MEMORY, Store

log = structlog.get_logger()


@dataclass
class Shards:
    rereader: Rereader
    snapshots: Snapshots
    status: WindowStatus
    owned: dict[TopicPartition, Shard] = field(default_factory=dict)

    async def take_over(
        self, checkpoints: Mapping[TopicPartition, Checkpoint], rules: Rules, partitions: int
    ) -> None:
        for place, shard in list(self.owned.items()):
            if shard.latest is None or shard.latest != checkpoints.get(place):
                self.owned.pop(place).store.close()
        for place, checkpoint in checkpoints.items():
            if place not in self.owned:
                self.owned[place] = await self._restored(place, checkpoint, rules, partitions)
            await self.owned[place].follow(rules)
        self.status.assemblers = [shard.assembler for shard in self.owned.values()]

    def close(self) -> None:
        while self.owned:
            self.owned.popitem()[1].store.close()

    async def _restored(
        self, place: TopicPartition, checkpoint: Checkpoint, rules: Rules, partitions: int
    ) -> Shard:
        memory, empty = BODIES_IN_MEMORY // partitions, Base(checkpoint.offset, rules, time.time())
        saved = decode_metadata(checkpoint.metadata, Saved, place) if checkpoint.metadata else Saved(empty)
        shard = Shard(place, saved, Store(memory), self.snapshots)
        try:
            await shard.restore(checkpoint, self.rereader)
        except BaseException as error:
            shard.store.close()
            if not isinstance(error, Gone):
                raise
            self.status.lost_states += 1
            log.error(
                "retention deleted the open windows of a partition",
                topic=place.topic,
                partition=place.partition,
            )
            saved.base = empty
            return Shard(place, saved, Store(memory), self.snapshots)
        return shard
