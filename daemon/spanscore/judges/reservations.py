"""The log of reservations in Kafka: one partition, which every replica reads in the same order."""

import asyncio
from contextlib import AsyncExitStack

from aiokafka import TopicPartition
from tenacity import retry, retry_if_exception_type, wait_random_exponential

from spanscore.config.kafka import Kafka
from spanscore.judges.budget import Amounts, Meter, Reservation, settle
from spanscore.judges.records import FORMAT, ReservationRecord, StoredMeter, StoredReservation, read_all
from spanscore.kafka.clients import RETRIABLE, Reconnect
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.kafka.ranges import bounds

_RETENTION_SECONDS = 25 * 3600


class TopicLog:
    def __init__(self, kafka: Kafka, topics: InternalTopics) -> None:
        self.meters: dict[str, Meter] = {}
        self._kafka = kafka
        self._topic = topics.need("budget", least_retention=_RETENTION_SECONDS)
        self._partition = TopicPartition(self._topic.name, 0)
        self._position = 0
        self._consumer: Consumer | None = None
        self._connection = AsyncExitStack()
        self._lock = asyncio.Lock()

    @retry(retry=retry_if_exception_type(RETRIABLE), wait=wait_random_exponential(0.1, max=5))
    async def enter(self, reservation: Reservation) -> Amounts:
        """A reservation that fails halfway is made again, which may waste budget and never exceeds it."""
        async with self._lock:
            try:
                consumer = self._consumer or await self._connect()
                meters = {judge: StoredMeter.of(meter) for judge, meter in self.meters.items()}
                record = ReservationRecord(StoredReservation.of(reservation), meters, self._position)
                if (offset := await self._topic.write_small(0, FORMAT.encode(record))) < self._position:
                    raise Reconnect("the topic has been emptied")
                return await self._read_to(consumer, offset + 1)
            except BaseException:
                await self.aclose()
                raise

    async def catch_up(self) -> None:
        async with self._lock:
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
            self.meters = {}  # If the last record is corrupt, the whole log is replayed.
            async for at, last in read_all(consumer, self._partition, end - 1, end, ReservationRecord):
                self.meters = {judge: meter.load() for judge, meter in last.meters.items()}
                # The first record of a topic that was made anew names an offset in the old one.
                self._position = max(first, min(last.meters_before, at))
        await self._read_to(consumer, end)
        self._consumer = consumer
        return consumer

    async def _read_to(self, consumer: Consumer, end: int) -> Amounts:
        """Returns what the reservation just before `end` was granted."""
        granted, records = {}, read_all(consumer, self._partition, self._position, end, ReservationRecord)
        async for offset, record in records:
            granted = {offset: settle(self.meters, record.claim.load())}
            self._position = offset + 1
        return granted.get(end - 1, Amounts())
