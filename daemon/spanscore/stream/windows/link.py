"""An internal topic, as the stage that writes to it sees it."""

from dataclasses import dataclass

from spanscore.kafka.writer import Writer
from spanscore.stream.topics import InternalTopics
from spanscore.stream.windows.formats import FORMAT, Flush
from spanscore.stream.windows.outlet import Outlet, write_internal


@dataclass(frozen=True)
class Link:
    topic: str
    writer: Writer
    topics: InternalTopics

    @property
    def partitions(self) -> int:
        return self.topics.partitions[self.topic]

    def outlet(self) -> Outlet:
        return Outlet(self.writer, self.topic, self.partitions)

    async def write(self, partition: int, value: bytes) -> int:
        return await write_internal(self.writer, self.topic, partition, value)

    async def close_windows(self) -> None:
        for partition in range(self.partitions):
            await self.write(partition, FORMAT.encode(Flush()))
