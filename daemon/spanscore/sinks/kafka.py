"""The Kafka sink: each record is an ExportTraceServiceRequest, as a Collector's kafkareceiver expects."""

import asyncio
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, MessageSizeTooLargeError, RecordListTooLargeError

from spanscore.config.kafka import Cluster
from spanscore.config.sinks import KafkaSink
from spanscore.kafka import abandon_producer, make_producer
from spanscore.sinks.carriers import encode_carriers
from spanscore.sinks.contract import Encoded, Rejected, Sink, SinkUnusable, TryLater, joined

_DEADLINE_SECONDS = 30


class Kafka(Sink):
    max_request_size = 990_000
    """With its framing, a record stays under the 1,000,000 bytes that every default allows."""
    keeps_outcomes_whole = True

    def __init__(self, settings: KafkaSink, source: Cluster | None) -> None:
        if not (cluster := settings.cluster or source):
            raise SinkUnusable("sinks.kafka has no brokers; add a kafka section, or sinks.kafka.cluster")
        self.encoding = encode_carriers
        self._settings = settings
        self._cluster = cluster
        self._producer: AIOKafkaProducer | None = None

    async def send(self, request: Sequence[Encoded]) -> int:
        record = joined(request)
        if len(record) > self.max_request_size:
            raise Rejected("larger than a Kafka record may be")
        try:
            async with asyncio.timeout(_DEADLINE_SECONDS):
                producer = self._producer or await self._connect()
                await producer.send_and_wait(self._settings.topic, record)
        except (MessageSizeTooLargeError, RecordListTooLargeError) as error:
            raise Rejected("larger than the topic's max.message.bytes") from error
        except (KafkaError, OSError) as error:
            await self.aclose()  # Only a new producer goes back to the configured brokers.
            raise TryLater(f"{type(error).__name__} on topic {self._settings.topic}") from error
        return 0

    async def aclose(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            await abandon_producer(producer)

    async def _connect(self) -> AIOKafkaProducer:
        codec = self._settings.compression
        self._producer = make_producer(self._cluster, compression_type=None if codec == "none" else codec)
        await self._producer.start()
        return self._producer
