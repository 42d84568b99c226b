"""The Kafka sink: each record is an ExportTraceServiceRequest, as a Collector's kafkareceiver expects."""

from collections.abc import Sequence

from aiokafka.errors import KafkaError

from spanscore.config.kafka import Cluster
from spanscore.config.sinks import KafkaSink
from spanscore.kafka.producer import Publisher, TooLarge
from spanscore.sinks.contract import Encoded, Rejected, Sink, SinkUnusable, TryLater, joined
from spanscore.sinks.otlp.spans import encode_evaluation_spans


class KafkaTopic(Sink):
    max_request_size = 990_000
    """With its framing, a record stays under the 1,000,000 bytes that every default allows."""
    keeps_outcomes_whole = True

    def __init__(self, settings: KafkaSink, source: Cluster | None) -> None:
        if not (cluster := settings.cluster or source):
            raise SinkUnusable("sinks.kafka has no brokers; add a kafka section, or sinks.kafka.cluster")
        self.encoding = encode_evaluation_spans
        self._topic = settings.topic
        self._publisher = Publisher(cluster, None if settings.compression == "none" else settings.compression)

    async def send(self, request: Sequence[Encoded]) -> int:
        record = joined(request)
        if len(record) > self.max_request_size:
            raise Rejected("larger than a Kafka record may be")
        try:
            await self._publisher.publish(self._topic, record)
        except TooLarge as error:
            raise Rejected("larger than the topic's max.message.bytes") from error
        except (KafkaError, OSError) as error:
            raise TryLater(f"{type(error).__name__} on topic {self._topic}") from error
        return 0

    async def aclose(self) -> None:
        await self._publisher.aclose()
