"""The budgets' claims in a topic's first partition, which every replica reads in the same order."""

import asyncio
from contextlib import AsyncExitStack

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from tenacity import retry, retry_if_exception_type, wait_random_exponential

from spanscore.config.kafka import Kafka
from spanscore.judges.budget import Amounts, Meter, Reservation, settle
from spanscore.judges.records import FORMAT, ReservationRecord, read_all
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.producer import Writer
from spanscore.kafka.ranges import bounds

_until_it_works = retry(
    retry=retry_if_exception_type((KafkaError, OSError)), wait=wait_random_exponential(0.1, max=5)
)


class TopicLog:
    def __init__(self, kafka: Kafka, topic: str, writer: Writer) -> None:
        self.meters: dict[str, Meter] = {}
        self._kafka = kafka
        self._partition = TopicPartition(topic, 0)
        self._writer = writer
        self._position = 0
        self._consumer: Consumer | None = None
        self._connection = AsyncExitStack()
        self._turn = asyncio.Lock()

    @_until_it_works
    async def enter(self, claim: Reservation) -> Amounts:
        """A claim that fails halfway is made again, which may waste budget and never exceeds it."""
        async with self._turn:
            try:
                consumer = self._consumer or await self._connect()
                record = ReservationRecord(claim, self.meters, self._position)
                offset = await self._writer.write(self._partition.topic, FORMAT.encode(record), partition=0)
                if offset < self._position:
                    raise KafkaError("the topic has been emptied")
                return await self._read_to(consumer, offset + 1)
            except BaseException:
                await self.aclose()
                raise

    async def catch_up(self) -> None:
        """Learns what has been spent, so that the metrics are right before the first call."""
        async with self._turn:
            await self._connect()

    async def aclose(self) -> None:
        self._consumer = None
        await self._connection.aclose()

    async def _connect(self) -> Consumer:
        await self.aclose()
        consumer = await self._connection.enter_async_context(connect(self._kafka))
        first, end = await bounds(consumer, self._partition)
        self._position = first
        if end > first:
            consumer.seek(self._partition, end - 1)
            (last,) = [
                claimed async for _, claimed in read_all(consumer, self._partition, end, ReservationRecord)
            ]
            self.meters, self._position = last.meters, max(first, last.meters_before)
        consumer.seek(self._partition, self._position)
        await self._read_to(consumer, end)
        self._consumer = consumer
        return consumer

    async def _read_to(self, consumer: Consumer, end: int) -> Amounts:
        """Returns what the last claim that it read was granted."""
        granted = Amounts()
        async for offset, claimed in read_all(consumer, self._partition, end, ReservationRecord):
            granted = settle(self.meters, claimed.claim)
            self._position = offset + 1
        return granted
