"""Makes the internal topics that join the stages, or says exactly what to create."""

import asyncio
import re
from dataclasses import dataclass

import structlog
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import IncompatibleBrokerVersion, KafkaError, TopicAlreadyExistsError, for_code

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import client_options
from spanscore.kafka.consumer import Consumer
from spanscore.util.errors import BadInput

_FOR_EVER = -1
_DEFAULT_RETENTION_MS = 7 * 86_400_000
_DISCOVERY_SECONDS = 15

log = structlog.get_logger()


@dataclass(frozen=True)
class Need:
    name: str
    least_retention: float
    """In seconds."""


class InternalTopics:
    """They keep records as long as the source does, since its offsets move on once they are written."""

    def __init__(self, kafka: Kafka) -> None:
        self.partitions: dict[str, int] = {}
        """Known once `ensure` has returned, which is before any stage is assigned a partition."""
        self._kafka = kafka
        self._needs: list[Need] = []
        self._ensuring = asyncio.Lock()

    def need(self, role: str, *, least_retention: float) -> str:
        """Returns the topic's name, which also suits the group that reads it."""
        name = re.sub(r"[^A-Za-z0-9._-]", "_", f"{self._kafka.group}.{role}")
        self._needs.append(Need(name, least_retention))
        return name

    async def ensure(self, consumer: Consumer) -> None:
        async with self._ensuring:
            if needs := [need for need in self._needs if need.name not in self.partitions]:
                await self._prepare(needs, consumer)
                self.partitions |= await _partition_counts([need.name for need in needs], consumer)

    async def _prepare(self, needs: list[Need], consumer: Consumer) -> None:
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


def _check_retention(need: Need, retention_ms: float | None) -> None:
    if retention_ms is not None and retention_ms < need.least_retention * 1000:
        raise BadInput(
            f"the internal topic {need.name} keeps records for {retention_ms:.0f} ms, and would lose work; "
            f"set its retention.ms to at least {need.least_retention * 1000:.0f}"
        )


async def _create(admin: AIOKafkaAdminClient, need: Need, partitions: int, retention_ms: float) -> None:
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
    raise KafkaError(f"the internal topics {', '.join(topics)} do not all exist")
