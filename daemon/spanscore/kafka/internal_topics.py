"""Makes the internal topics that join the stages, or says exactly what to create."""

import asyncio
import re
from collections.abc import Mapping

import structlog
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import IncompatibleBrokerVersion, TopicAlreadyExistsError, for_code

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import Reconnect, client_options
from spanscore.kafka.consumer import Consumer
from spanscore.kafka.producer import TooLarge, Writer
from spanscore.util.errors import BadInput, Failed

_FOR_EVER = -1
_DEFAULT_RETENTION_MS = 7 * 86_400_000
_DISCOVERY_SECONDS = 15

log = structlog.get_logger()


class InternalTopic:
    def __init__(self, name: str, least_retention: float, writer: Writer, counts: Mapping[str, int]) -> None:
        self.name = name
        """Also the name of the group that reads it."""
        self.least_retention = least_retention
        """In seconds."""
        self._writer = writer
        self._counts = counts

    @property
    def partitions(self) -> int:
        """Known once `InternalTopics.ensure` has returned, which is before any stage has a partition."""
        return self._counts[self.name]

    async def write(self, partition: int, value: bytes) -> int:
        """Returns the record's offset, or raises TooLarge."""
        return await self._writer.write(self.name, value, partition=partition)

    async def write_small(self, partition: int, value: bytes) -> int:
        """For a record under 1 MB, which every default allows."""
        try:
            return await self.write(partition, value)
        except TooLarge:
            raise Failed(
                f"the internal topic {self.name} refuses a record of {len(value)} bytes; "
                "set its max.message.bytes to at least 1000000"
            ) from None


class InternalTopics:
    """They keep records as long as the source does, since its offsets move on once they are written."""

    def __init__(self, kafka: Kafka, writer: Writer) -> None:
        self._kafka = kafka
        self._writer = writer
        self._needed: list[InternalTopic] = []
        self._counts: dict[str, int] = {}
        self._ensuring = asyncio.Lock()

    def need(self, role: str, *, least_retention: float) -> InternalTopic:
        name = re.sub(r"[^A-Za-z0-9._-]", "_", f"{self._kafka.group}.{role}")
        self._needed.append(InternalTopic(name, least_retention, self._writer, self._counts))
        return self._needed[-1]

    async def ensure(self, consumer: Consumer) -> None:
        async with self._ensuring:
            if needs := [need for need in self._needed if need.name not in self._counts]:
                await self._prepare(needs, consumer)
                self._counts |= await _partition_counts([need.name for need in needs], consumer)

    async def _prepare(self, needs: list[InternalTopic], consumer: Consumer) -> None:
        admin = AIOKafkaAdminClient(**client_options(self._kafka))
        try:
            await admin.start()
            existing = await consumer.topics()
            retention = await _retentions(admin, [*self._kafka.topics, *(need.name for need in needs)])
            like_source = max((retention[t] for t in self._kafka.topics if t in retention), default=None)
            count = len(await consumer.discover([t for t in self._kafka.topics if t in existing]))
            for need in needs:
                if need.name in existing:
                    _check_retention(need, retention.get(need.name))
                else:
                    await _create(admin, need, count or 4, like_source or _DEFAULT_RETENTION_MS)
        except IncompatibleBrokerVersion:
            log.debug("the broker takes no admin requests, so it is left to make the topics on first use")
        finally:
            await admin.close()


async def _retentions(admin: AIOKafkaAdminClient, topics: list[str]) -> dict[str, float]:
    """In milliseconds, for those topics that exist and may be described."""
    asked = [ConfigResource(ConfigResourceType.TOPIC, topic, {"retention.ms": None}) for topic in topics]
    return {
        topic: float("inf") if int(value) == _FOR_EVER else int(value)
        for response in await admin.describe_configs(asked)
        for _error, _message, _kind, topic, entries in response.resources
        for _name, value, *_ in entries
    }


def _check_retention(need: InternalTopic, retention_ms: float | None) -> None:
    if retention_ms is not None and retention_ms < need.least_retention * 1000:
        raise BadInput(
            f"the internal topic {need.name} keeps records for {retention_ms:.0f} ms, and would lose work; "
            f"set its retention.ms to at least {need.least_retention * 1000:.0f}"
        )


async def _create(
    admin: AIOKafkaAdminClient, need: InternalTopic, partitions: int, retention_ms: float
) -> None:
    retention_ms = max(retention_ms, need.least_retention * 1000)
    settings = {
        "retention.ms": str(_FOR_EVER if retention_ms == float("inf") else int(retention_ms)),
        "retention.bytes": str(_FOR_EVER),
        "cleanup.policy": "delete",
    }
    topic = NewTopic(need.name, partitions, 1, topic_configs=settings)
    topic.replication_factor = -1  # The broker's default, which the constructor does not take.
    ((_, code, *_),) = (await admin.create_topics([topic])).topic_errors
    if not code:
        log.info("made an internal topic", topic=need.name, partitions=partitions)
    elif for_code(code).retriable:
        raise for_code(code)()
    elif for_code(code) is not TopicAlreadyExistsError:
        written = " ".join(f"--config {key}={value}" for key, value in settings.items())
        raise BadInput(
            f"the internal topic {need.name} cannot be made ({for_code(code).__name__}); create it with "
            f"kafka-topics.sh --create --topic {need.name} --partitions {partitions} {written}"
        )


async def _partition_counts(topics: list[str], consumer: Consumer) -> dict[str, int]:
    await consumer.discover(topics)
    for _ in range(_DISCOVERY_SECONDS * 10):
        if all(counts := [len(consumer.partitions_of([topic])) for topic in topics]):
            return dict(zip(topics, counts, strict=True))
        await asyncio.sleep(0.1)
        await consumer.refresh_metadata()
    raise Reconnect(f"the internal topics {', '.join(topics)} do not all exist")
