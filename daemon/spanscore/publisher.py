"""Makes one attempt at writing a record to Kafka, on a connection that is renewed after each failure."""

import asyncio
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from spanscore.config.kafka import Cluster
from spanscore.kafka import abandon_producer, make_producer

_DEADLINE_SECONDS = 30


class TooLarge(Exception):
    """The topic will never take this record."""


class Publisher:
    def __init__(self, cluster: Cluster, compression: str | None = None) -> None:
        self._cluster = cluster
        self._compression = compression
        self._producer: AIOKafkaProducer | None = None
        self._connecting = asyncio.Lock()

    async def publish(self, topic: str, value: bytes, **placing: Any) -> int:
        """Returns the record's offset. A KafkaError or an OSError means that a retry may succeed."""
        producer = await self._connected()
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS):
                return int((await producer.send_and_wait(topic, value, **placing)).offset)
        except (MessageSizeTooLargeError, RecordListTooLargeError) as error:
            raise TooLarge from error
        except (KafkaError, OSError):
            await self._drop(producer)  # Only a new producer goes back to the configured brokers.
            raise

    async def aclose(self) -> None:
        await self._drop(self._producer)

    async def _connected(self) -> AIOKafkaProducer:
        async with self._connecting:
            if self._producer is None:
                producer = self._producer = make_producer(self._cluster, compression_type=self._compression)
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
