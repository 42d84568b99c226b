"""Makes one attempt at writing a record to Kafka, on a connection that is renewed after each failure."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

import structlog
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, ProducerClosed, RecordListTooLargeError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_random_exponential

from spanscore.config.kafka import Cluster
from spanscore.kafka.clients import client_options
from spanscore.util.waiting import Throttle

_REQUEST_SECONDS = 10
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
            await _abandon(producer)


def make_producer(cluster: Cluster, **options: Any) -> AIOKafkaProducer:
    """A producer, not yet started, whose sends fail with a KafkaError once the broker is silent for 10 s.

    It is not idempotent: that mode retries without a deadline, so an outage would go unreported, and it
    never renews its sequence numbers, so one refused batch can block a partition for good.
    """
    defaults = {
        "acks": "all",
        "request_timeout_ms": _REQUEST_SECONDS * 1000,
        "max_request_size": 2**26,  # The topic's own limit decides.
    }
    return AIOKafkaProducer(**client_options(cluster) | defaults | options)


async def _abandon(producer: AIOKafkaProducer) -> None:
    """Closes a producer at once. Its own `stop` first waits for unsent records, broker or no broker."""
    producer._message_accumulator.fail_all(ProducerClosed())  # aiokafka has no public way to give up.
    sender = producer._sender.sender_task
    while sender and not sender.done():  # The first cancellation only makes it wait for its requests.
        sender.cancel()
        await asyncio.sleep(0)
    await producer.stop()


log = structlog.get_logger()


class Writer:
    """Connects at the first write. A retry may repeat a record, so readers must bear repeats."""

    def __init__(self, cluster: Cluster) -> None:
        self._publisher = Publisher(cluster)
        self._complaints = Throttle(per_second=1 / 30, burst=1)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._publisher.aclose()

    async def write(
        self,
        topic: str,
        value: bytes,
        *,
        key: bytes | None = None,
        partition: int | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
    ) -> int:
        """Returns the record's offset, or raises TooLarge."""

        def complain(state: RetryCallState) -> None:
            if state.outcome and self._complaints.allows():
                cause = type(state.outcome.exception()).__name__
                log.error("a topic cannot be written; trying again", topic=topic, cause=cause)

        retrying = AsyncRetrying(
            retry=retry_if_exception_type((KafkaError, OSError)),
            wait=wait_random_exponential(multiplier=0.1, max=5),
            before_sleep=complain,
        )
        return await retrying(
            self._publisher.publish, topic, value, key=key, partition=partition, headers=list(headers)
        )
