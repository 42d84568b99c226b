"""Holds back writes to the embedded broker's window topics, which also keep only 5 MB of a partition."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AsyncExitStack

from aiokafka import TopicPartition

from spanscore.commands.dev.feed import RECORD_OVERHEAD, Uncommitted, catch_up
from spanscore.config.kafka import Kafka
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.producer import Writer


class PacedWriter(Writer):
    def __init__(self, kafka: Kafka) -> None:
        super().__init__(kafka)
        self._kafka = kafka
        self._paced = {f"{kafka.group}.traces", f"{kafka.group}.sessions"}
        self._backlogs: dict[TopicPartition, Uncommitted] = defaultdict(Uncommitted)
        self._groups: dict[str, Consumer] = {}
        self._asking = asyncio.Lock()
        self._connections = AsyncExitStack()

    async def __aexit__(self, *_: object) -> None:
        await self._connections.aclose()
        await super().__aexit__()

    async def write(
        self,
        topic: str,
        value: bytes,
        *,
        key: bytes | None = None,
        partition: int | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
    ) -> int:
        if topic not in self._paced:
            return await super().write(topic, value, key=key, partition=partition, headers=headers)
        place, size = TopicPartition(topic, partition), len(value) + RECORD_OVERHEAD
        while not self._backlogs[place].fits(size):
            await catch_up(await self._group_of(topic), {place: self._backlogs[place]})
        offset = await super().write(topic, value, partition=partition)
        self._backlogs[place].add(offset, size)
        return offset

    async def _group_of(self, topic: str) -> Consumer:
        async with self._asking:
            if topic not in self._groups:
                self._groups[topic] = await self._connections.enter_async_context(connect(self._kafka, topic))
        return self._groups[topic]
