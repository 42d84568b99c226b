"""Writes to the daemon's own topics, trying until the broker has the record."""

import asyncio
from collections.abc import Sequence
from typing import Self

import structlog
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from spanscore.config.kafka import Cluster
from spanscore.kafka import abandon_producer, make_producer
from spanscore.throttle import Throttle

_DEADLINE_SECONDS = 30

log = structlog.get_logger()


class TooLarge(Exception):
    """The topic will never take this record."""


class Writer:
    """Connects at the first write. A retry may repeat a record, so readers must bear repeats."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._producer: AIOKafkaProducer | None = None
        self._connecting = asyncio.Lock()
        self._complaints = Throttle(per_second=1 / 30, burst=1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._drop(self._producer)

    async def write(
        self,
        topic: str,
        value: bytes,
        *,
        key: bytes | None = None,
        partition: int | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
    ) -> int:
        """Returns the record's offset."""

        def complain(state: RetryCallState) -> None:
            if state.outcome and self._complaints.allows():
                cause = type(state.outcome.exception()).__name__
                log.error("a topic cannot be written; trying again", topic=topic, cause=cause)

        retrying = AsyncRetrying(
            retry=retry_if_exception_type((KafkaError, OSError)),
            wait=wait_random_exponential(multiplier=0.1, max=5),
            before_sleep=complain,
        )
        return await retrying(self._send, topic, value, key=key, partition=partition, headers=list(headers))

    async def _send(self, topic: str, value: bytes, **placing: object) -> int:
        producer = await self._connected()
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS):
                return int((await producer.send_and_wait(topic, value, **placing)).offset)
        except (MessageSizeTooLargeError, RecordListTooLargeError) as error:
            raise TooLarge from error
        except (KafkaError, OSError):
            await self._drop(producer)  # Only a new producer goes back to the configured brokers.
            raise

    async def _connected(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                producer = self._producer = make_producer(self._cluster)
                try:
                    await producer.start()
                except BaseException:
                    await self._drop(producer)
                    raise
            return self._producer

    async def _drop(self, producer: AIOKafkaProducer | None) -> None:
        if producer and producer is self._producer:
            self._producer = None
            await abandon_producer(producer)
