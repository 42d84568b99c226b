"""Makes the internal topics that join the stages, or says exactly what to create."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import structlog
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    IncompatibleBrokerVersion,
    InvalidReplicationFactorError,
    TopicAlreadyExistsError,
    for_code,
)

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import RETRIABLE, Reconnect, client_options
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.producer import TooLarge, Writer
from spanscore.util.errors import BadInput, Failed

_FOR_EVER = -1
_SET_ON_THE_TOPIC = 1
_DEFAULT_RETENTION_MS = 7 * 86_400_000
_DISCOVERY_SECONDS = 15
_STUCK_SECONDS = 5
_RETRY_SECONDS = 60
_MOST_OPTIONAL_PARTITIONS = 16

log = structlog.get_logger()


class InternalTopic:
    def __init__(
        self, name: str, least_retention: float, writer: Writer, *, is_optional: bool = False
    ) -> None:
        self.name = name
        """Also the name of the group that reads it."""
        self.least_retention = least_retention
        """In seconds."""
        self.is_optional = is_optional
        self.partitions = 0
        """0 until it is known to exist, which is before any stage that needs it has a partition."""
        self.lacks_replicas = False
        self.losses = 0
        """Times that it was found deleted, emptied or unreadable."""
        self.written_at = -math.inf
        """When this process last wrote to it, in monotonic time."""
        self.is_suspect = False
        """It may have been deleted."""
        self._writer = writer
        self._writes: dict[object, float] = {}
        """Those under way, oldest first, and when each began."""

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - next(iter(self._writes.values()), math.inf) > _STUCK_SECONDS

    def suspect(self) -> None:
        self.is_suspect = True

    def report_loss(self, how: str) -> None:
        self.losses += 1
        log.error("an internal topic has lost records", topic=self.name, how=how)

    async def write(self, partition: int, value: bytes) -> int:
        """Returns the record's offset, or raises TooLarge."""
        self._writes[key := object()] = time.monotonic()
        try:
            return await self._writer.write(self.name, value, partition=partition % self.partitions)
        finally:
            del self._writes[key]
            self.written_at = time.monotonic()

    async def write_small(self, partition: int, value: bytes) -> int:
        """For a record under 1 MB, which every default allows."""
        try:
            return await self.write(partition, value)
        except TooLarge:
            raise Failed(
                f"the internal topic {self.name} refuses a record of {len(value)} bytes; "
                "set its max.message.bytes to at least 1000000"
            ) from None


@dataclass(frozen=True)
class _Layout:
    partitions: int = 4
    replicas: int = -1
    """-1 is the broker's default."""
    retention_ms: float = _DEFAULT_RETENTION_MS
    min_in_sync: int | None = None
    """Where the topic has its own."""


class InternalTopics:
    """They take after the source in partitions, replicas and retention, since its offsets move past them."""

    def __init__(self, kafka: Kafka, writer: Writer) -> None:
        self.by_name: dict[str, InternalTopic] = {}
        self._kafka = kafka
        self._writer = writer
        self._making = asyncio.Lock()
        self._refused_until = 0.0

    @property
    def trouble(self) -> str | None:
        stuck = next((topic.name for topic in self.by_name.values() if topic.is_stuck), None)
        return stuck and f"the internal topic {stuck} takes no writes"

    def need(self, role: str, *, least_retention: float = 0, is_optional: bool = False) -> InternalTopic:
        """An optional topic is made only when `make` asks for it."""
        name = re.sub(r"[^A-Za-z0-9._-]", "_", f"{self._kafka.group}.{role}")
        if name not in self.by_name:
            self.by_name[name] = InternalTopic(name, least_retention, self._writer, is_optional=is_optional)
        return self.by_name[name]

    async def ensure(self, consumer: Consumer) -> None:
        async with self._making:
            if needed := [t for t in self.by_name.values() if not t.partitions and not t.is_optional]:
                with suppress(IncompatibleBrokerVersion):  # The embedded broker makes them on first use.
                    await self._prepare(needed, consumer)
                await _count_partitions(needed, consumer)

    def may_have(self, topic: InternalTopic) -> bool:
        return bool(topic.partitions) or time.monotonic() >= self._refused_until

    async def make(self, topic: InternalTopic) -> bool:
        """Whether an optional topic now exists."""
        async with self._making:
            if not topic.partitions and self.may_have(topic):
                async with self._unless_refused(), connect(self._kafka) as consumer:
                    await self._prepare([topic], consumer)
                    await _count_partitions([topic], consumer)
        return bool(topic.partitions)

    async def find(self, optional: Sequence[InternalTopic]) -> list[InternalTopic]:
        """Those that exist. If any does not, it asks whether that one could be made, and says so if not."""
        async with self._making, connect(self._kafka) as consumer:
            existing = await consumer.topics()
            if found := [topic for topic in optional if topic.name in existing]:
                with suppress(IncompatibleBrokerVersion):
                    await self._prepare([topic for topic in found if not topic.partitions], consumer)
                await _count_partitions(found, consumer)
            if not self._refused_until and (absent := [topic for topic in optional if topic not in found]):
                self._refused_until = -math.inf
                async with self._unless_refused([topic.name for topic in absent]):
                    await self._prepare(absent[:1], consumer, only_asks=True)
        return found

    async def keep(self, consumer: Consumer) -> None:
        """Makes again those that were deleted."""
        while True:
            await asyncio.sleep(1)
            if any(topic.is_suspect or topic.is_stuck for topic in self.by_name.values()):
                existing = await consumer.topics()
                for topic in list(self.by_name.values()):
                    topic.is_suspect = False
                    if topic.partitions and topic.name not in existing:
                        await self._remake(topic, consumer)
                await asyncio.sleep(_STUCK_SECONDS)

    async def _remake(self, topic: InternalTopic, consumer: Consumer) -> None:
        topic.report_loss("it was deleted")
        try:
            await self._prepare([topic], consumer)
        except BadInput as refusal:  # Span tasks go on for as long as they can.
            log.error(str(refusal))

    @asynccontextmanager
    async def _unless_refused(self, names: Sequence[str] = ()) -> AsyncIterator[None]:
        try:
            yield
        except (BadInput, *RETRIABLE) as error:
            is_final = isinstance(error, IncompatibleBrokerVersion)
            self._refused_until = math.inf if is_final else time.monotonic() + _RETRY_SECONDS
            log.warning(
                "overflow topics cannot be made, so reading will wait for a slow evaluator or a failing sink",
                cause="the broker takes no admin requests"
                if is_final
                else str(error) or type(error).__name__,
                **{"topics": names} if names else {},
            )

    async def _prepare(
        self, topics: list[InternalTopic], consumer: Consumer, *, only_asks: bool = False
    ) -> None:
        if not topics:
            return
        admin = AIOKafkaAdminClient(**client_options(self._kafka))
        try:
            await admin.start()
            existing = await consumer.topics()
            names = [name for name in (*self._kafka.topics, *(t.name for t in topics)) if name in existing]
            layouts = await _layouts(admin, names)
            wanted = self._wanted([layouts[name] for name in self._kafka.topics if name in layouts])
            for topic in topics:
                if topic.name in layouts:
                    _check(topic, layouts[topic.name], wanted)
                else:
                    await _create(admin, topic, wanted, only_asks)
        finally:
            await admin.close()

    def _wanted(self, sources: list[_Layout]) -> _Layout:
        replicas = self._kafka.replication_factor or max((source.replicas for source in sources), default=-1)
        if not sources:
            return _Layout(replicas=replicas)
        min_in_sync = min(filter(None, (source.min_in_sync for source in sources)), default=None)
        retention = max(source.retention_ms for source in sources)
        return _Layout(
            sum(source.partitions for source in sources),
            replicas,
            retention,
            min_in_sync and min(min_in_sync, replicas),
        )


async def _layouts(admin: AIOKafkaAdminClient, names: list[str]) -> dict[str, _Layout]:
    """A topic whose settings may not be read is taken to have the defaults."""
    if not names:
        return {}
    keys = dict.fromkeys(["retention.ms", "min.insync.replicas"])
    retention, min_in_sync = {}, {}
    for response in await admin.describe_configs(
        [ConfigResource(ConfigResourceType.TOPIC, n, keys) for n in names]
    ):
        for _error, _message, _kind, name, settings in response.resources:
            for key, value, _read_only, source, *_ in settings:
                if key == "retention.ms":
                    retention[name] = math.inf if int(value) == _FOR_EVER else int(value)
                elif key == "min.insync.replicas" and source == _SET_ON_THE_TOPIC:
                    min_in_sync[name] = int(value)
    return {
        (name := topic["topic"]): _Layout(
            len(topic["partitions"]),
            min((len(partition["replicas"]) for partition in topic["partitions"]), default=-1),
            retention.get(name, _DEFAULT_RETENTION_MS),
            min_in_sync.get(name),
        )
        for topic in await admin.describe_topics(names)
    }


def _check(topic: InternalTopic, found: _Layout, wanted: _Layout) -> None:
    if found.retention_ms < topic.least_retention * 1000:
        raise BadInput(
            f"the internal topic {topic.name} keeps records for {found.retention_ms:.0f} ms, "
            f"and would lose work; set its retention.ms to at least {topic.least_retention * 1000:.0f}"
        )
    topic.lacks_replicas = 0 < found.replicas < wanted.replicas
    if topic.lacks_replicas:
        log.warning(
            "an internal topic has too few replicas, so a lost broker can stop scoring and lose work; "
            "add some with kafka-reassign-partitions.sh",
            topic=topic.name,
            replicas=found.replicas,
            wanted=wanted.replicas,
        )


async def _create(admin: AIOKafkaAdminClient, topic: InternalTopic, wanted: _Layout, only_asks: bool) -> None:
    retention_ms = max(wanted.retention_ms, topic.least_retention * 1000)
    settings = {
        "retention.ms": str(_FOR_EVER if retention_ms == math.inf else int(retention_ms)),
        "retention.bytes": str(_FOR_EVER),
        "cleanup.policy": "delete",
    } | ({"min.insync.replicas": str(wanted.min_in_sync)} if wanted.min_in_sync else {})
    most = _MOST_OPTIONAL_PARTITIONS if topic.is_optional else wanted.partitions
    partitions = topic.partitions or min(wanted.partitions, most)
    request = NewTopic(topic.name, partitions, 1, topic_configs=settings)
    request.replication_factor = wanted.replicas  # The constructor does not take -1.
    ((_, code, *_),) = (await admin.create_topics([request], validate_only=only_asks)).topic_errors
    error = for_code(code)
    if not code and not only_asks:
        log.info("made an internal topic", topic=topic.name, partitions=partitions)
    elif code and (error.retriable or error is InvalidReplicationFactorError):  # A broker may be away.
        raise Reconnect(
            f"the internal topic {topic.name} cannot be made with {wanted.replicas} replicas yet "
            f"({error.__name__}); are enough brokers up? kafka.replication_factor sets the number"
        )
    elif code and error is not TopicAlreadyExistsError:
        options = [f"--config {key}={value}" for key, value in settings.items()]
        options += [f"--replication-factor {wanted.replicas}"] if wanted.replicas > 0 else []
        raise BadInput(
            f"the internal topic {topic.name} cannot be made ({error.__name__}); create it with "
            f"kafka-topics.sh --create --topic {topic.name} --partitions {partitions} {' '.join(options)}"
        )


async def _count_partitions(topics: list[InternalTopic], consumer: Consumer) -> None:
    await consumer.discover(names := [topic.name for topic in topics])
    for _ in range(_DISCOVERY_SECONDS * 10):
        if all(counts := [len(consumer.partitions_of([name])) for name in names]):
            for topic, count in zip(topics, counts, strict=True):
                topic.partitions = count
            return
        await asyncio.sleep(0.1)
        await consumer.refresh_metadata()
    raise Reconnect(f"the internal topics {', '.join(names)} do not all exist")
