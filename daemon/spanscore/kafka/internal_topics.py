"""Makes the internal topics that join the stages, or says exactly what to create, and notices their loss."""

import asyncio
import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import structlog
from aiokafka import TopicPartition
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    IncompatibleBrokerVersion,
    InvalidPartitionsError,
    InvalidReplicationFactorError,
    KafkaError,
    TopicAlreadyExistsError,
)
from xxhash import xxh32_hexdigest

from spanscore.config.kafka import Kafka
from spanscore.kafka.admin import FOR_EVER, Admin, TopicDescription, TopicSettings
from spanscore.kafka.clients import RETRIABLE, Reconnect
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.producer import TooLarge, Writer
from spanscore.util.errors import BadInput, Failed
from spanscore.util.waiting import Throttle

_DISCOVERY_SECONDS = 15
_STUCK_SECONDS = 5
_WATCH_SECONDS = 2
_ANSWER_SECONDS = 30
_MOST_OPTIONAL_PARTITIONS = 16
_MOST_IDS = 100
"""A checkpoint holds 4 KB."""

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
        self.is_refused: bool | None = None
        """Whether an optional topic can be neither made nor used. None until the brokers have been asked."""
        self.partitions = 0
        """0 until it is known to exist, which is before any stage that needs it has a partition."""
        self.lacks_replicas = False
        self.losses = 0
        """Times that it was found deleted, emptied or unreadable."""
        self.id: str | None = None
        """The brokers' id for it, while it is thought to exist."""
        self.written_at = -math.inf
        """When this process last wrote to it, in monotonic time."""
        self.making = asyncio.Lock()
        self._ids: set[str] = set()
        """With the earlier ones, which a broker or a checkpoint may still give for a while."""
        self._writer = writer
        self._writes: dict[object, float] = {}
        """Those under way, oldest first, and when each began."""

    @property
    def all_partitions(self) -> list[TopicPartition]:
        return [TopicPartition(self.name, number) for number in range(self.partitions)]

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() - next(iter(self._writes.values()), math.inf) > _STUCK_SECONDS

    def report_loss(self, how: str) -> None:
        self.losses += 1
        log.error("an internal topic has lost records", topic=self.name, how=how)

    def note_id(self, found: str) -> None:
        if self.id is not None and found not in self._ids:
            self.report_loss("it was deleted and made anew")
        self.id = found
        self._ids.add(found)

    def expect_id(self, saved: str) -> None:
        if not self._ids:
            self.id = saved
        elif saved not in self._ids:
            self.report_loss("it was deleted and made anew")
        self._ids.add(saved)

    def note_missing(self) -> None:
        if self.id is not None:
            self.report_loss("it was deleted")
        self.id = None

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
    retention_ms: float = TopicSettings.retention_ms
    min_in_sync: int | None = None
    """Where the broker's default will not do."""


class InternalTopics:
    """They take after the source in partitions, replicas and retention, since its offsets move past them."""

    def __init__(self, kafka: Kafka, writer: Writer) -> None:
        self.by_name: dict[str, InternalTopic] = {}
        self._kafka = kafka
        self._writer = writer
        self._ensuring = asyncio.Lock()
        self._wanted = _Layout()
        self._watched_at = -math.inf
        self._complaints = Throttle(per_second=1 / 60, burst=3)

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

    def ids(self) -> dict[str, str]:
        """For a checkpoint, so that a topic is missed even if it is deleted while no replica runs."""
        known = ((_digest(t.name), t.id) for t in self.by_name.values() if t.id is not None)
        return dict(islice(known, _MOST_IDS))

    def expect(self, ids: Mapping[str, str]) -> None:
        for name, topic in self.by_name.items():
            if (saved := ids.get(_digest(name))) is not None:
                topic.expect_id(saved)

    async def ensure(self, consumer: Consumer) -> None:
        async with self._ensuring:
            if needed := [t for t in self.by_name.values() if not t.partitions and not t.is_optional]:
                with suppress(IncompatibleBrokerVersion):  # The embedded broker makes them on first use.
                    await self._prepare(needed, Admin(consumer))
                await _await_partitions(needed, consumer)

    async def make(self, topic: InternalTopic) -> bool:
        """Whether an optional topic now exists."""
        if not (topic.partitions or topic.is_refused):
            await self._try_for([topic])
        return bool(topic.partitions)

    async def find(self, optional: Sequence[InternalTopic]) -> None:
        """Learns which exist. It asks whether the others could be made, and says so if not."""
        if not (unknown := [topic for topic in optional if not topic.partitions]):
            return
        async with connect(self._kafka) as consumer:
            described = await Admin(consumer).describe([topic.name for topic in unknown])
        absent = []
        for topic in unknown:
            if topic.name not in described:
                topic.note_missing()
            if topic.name in described and described[topic.name].partitions:
                await self._try_for([topic])
            elif topic.is_refused is not False:
                absent.append(topic)
        if absent:
            await self._try_for(absent, only_asks=True)

    async def keep(self, consumer: Consumer) -> None:
        """Mends those that were deleted. Every stage runs this, since in a drain some end before others."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            known = [topic for topic in self.by_name.values() if topic.partitions]
            if known and time.monotonic() - self._watched_at >= _WATCH_SECONDS / 2:
                self._watched_at, admin = time.monotonic(), Admin(consumer)
                with suppress(*RETRIABLE):
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        described = await admin.describe([topic.name for topic in known])
                        for topic in known:
                            await self._mend(topic, described.get(topic.name), admin)

    async def _mend(self, topic: InternalTopic, found: TopicDescription | None, admin: Admin) -> None:
        """A cluster that creates topics on use has put one of its own in the place of a deleted one."""
        try:
            if not found:
                if await _create(admin, topic, self._wanted):  # Or else a broker had yet to hear of it.
                    topic.note_missing()
            elif found.partitions:
                topic.note_id(found.id)
                self._check_replicas(topic, found)
                if found.partitions < topic.partitions:
                    await _grow(admin, topic)
        except BadInput as refusal:  # Span tasks go on for as long as they can.
            if not found:
                topic.note_missing()
            if self._complaints.allows():
                log.error(str(refusal))

    async def _try_for(self, topics: list[InternalTopic], *, only_asks: bool = False) -> None:
        """The answer for the first stands for them all."""
        topic, cause = topics[0], None
        async with topic.making:
            try:
                if not topic.partitions:
                    await self._prepare_optional(topic, only_asks)
            except GroupAuthorizationFailedError:
                cause = (
                    f"the daemon may not join the consumer group {topic.name}; allow it to read that group"
                )
            except IncompatibleBrokerVersion:
                cause = "the broker takes no admin requests"
            except (BadInput, *RETRIABLE) as error:
                cause = str(error) or type(error).__name__
        if cause and not all(each.is_refused for each in topics):
            log.warning(
                "overflow topics cannot be made, so reading will wait for a slow evaluator or a failing sink",
                cause=cause,
                topics=[each.name for each in topics],
            )
        for each in topics:
            each.is_refused = bool(cause)

    async def _prepare_optional(self, topic: InternalTopic, only_asks: bool) -> None:
        """Work must never go to a queue that cannot be read."""
        async with connect(self._kafka, topic.name) as consumer:
            admin = Admin(consumer)
            await self._prepare([topic], admin, only_asks=only_asks)
            await consumer.checkpoints([TopicPartition(topic.name, 0)])
            if not only_asks:
                await _await_partitions([topic], consumer)

    async def _prepare(self, topics: list[InternalTopic], admin: Admin, *, only_asks: bool = False) -> None:
        described = await admin.describe([*self._kafka.topics, *(topic.name for topic in topics)])
        found = {name: description for name, description in described.items() if description.partitions}
        settings = await admin.settings(found)
        sources = [name for name in self._kafka.topics if name in found]
        self._wanted = self._layout_after([found[n] for n in sources], [settings[n] for n in sources])
        for topic in topics:
            if topic.name in found:
                _check_retention(topic, settings[topic.name])
                self._check_replicas(topic, found[topic.name])
            else:
                await _create(admin, topic, self._wanted, only_asks=only_asks)

    def _layout_after(self, sources: list[TopicDescription], settings: list[TopicSettings]) -> _Layout:
        replicas = self._kafka.replication_factor or max((source.replicas for source in sources), default=-1)
        if not sources:
            return _Layout(replicas=replicas)
        in_sync = (
            each.min_in_sync for each in settings if each.has_own_min_in_sync or each.min_in_sync > replicas
        )
        least = min(in_sync, default=None)
        return _Layout(
            sum(source.partitions for source in sources),
            replicas,
            max(each.retention_ms for each in settings),
            least and min(least, replicas),
        )

    def _check_replicas(self, topic: InternalTopic, found: TopicDescription) -> None:
        lacked, topic.lacks_replicas = topic.lacks_replicas, 0 < found.replicas < self._wanted.replicas
        if topic.lacks_replicas and not lacked:
            log.warning(
                "an internal topic has too few replicas, so a lost broker can stop scoring and lose work; "
                "add some with kafka-reassign-partitions.sh",
                topic=topic.name,
                replicas=found.replicas,
                wanted=self._wanted.replicas,
            )


def _digest(name: str) -> str:
    return xxh32_hexdigest(name.encode())


def _check_retention(topic: InternalTopic, found: TopicSettings) -> None:
    if found.retention_ms < topic.least_retention * 1000:
        raise BadInput(
            f"the internal topic {topic.name} keeps records for {found.retention_ms:.0f} ms, "
            f"and would lose work; set its retention.ms to at least {topic.least_retention * 1000:.0f}"
        )


async def _create(admin: Admin, topic: InternalTopic, wanted: _Layout, *, only_asks: bool = False) -> bool:
    """False if it exists after all."""
    retention_ms = max(wanted.retention_ms, topic.least_retention * 1000)
    settings = {
        "retention.ms": str(FOR_EVER if retention_ms == math.inf else int(retention_ms)),
        "retention.bytes": str(FOR_EVER),
        "cleanup.policy": "delete",
    } | ({"min.insync.replicas": str(wanted.min_in_sync)} if wanted.min_in_sync else {})
    most = _MOST_OPTIONAL_PARTITIONS if topic.is_optional else wanted.partitions
    partitions = topic.partitions or min(wanted.partitions, most)
    try:
        await admin.create(topic.name, partitions, wanted.replicas, settings, only_asks=only_asks)
    except TopicAlreadyExistsError:
        return False
    except IncompatibleBrokerVersion:
        raise
    except KafkaError as error:
        cause = type(error).__name__
        if error.retriable or isinstance(error, InvalidReplicationFactorError):  # A broker may be away.
            raise Reconnect(
                f"the internal topic {topic.name} cannot be made with {wanted.replicas} replicas yet "
                f"({cause}); are enough brokers up? kafka.replication_factor sets the number"
            ) from None
        options = [f"--config {key}={value}" for key, value in settings.items()]
        options += [f"--replication-factor {wanted.replicas}"] if wanted.replicas > 0 else []
        raise BadInput(
            f"the internal topic {topic.name} cannot be made ({cause}); create it with "
            f"kafka-topics.sh --create --topic {topic.name} --partitions {partitions} {' '.join(options)}"
        ) from None
    if not only_asks:
        log.info("made an internal topic", topic=topic.name, partitions=partitions)
    return True


async def _grow(admin: Admin, topic: InternalTopic) -> None:
    try:
        await admin.grow(topic.name, topic.partitions)
    except KafkaError as error:
        if not (error.retriable or isinstance(error, InvalidPartitionsError)):  # Another replica came first.
            raise BadInput(
                f"the internal topic {topic.name} has too few partitions ({type(error).__name__}); add them "
                f"with kafka-topics.sh --alter --topic {topic.name} --partitions {topic.partitions}"
            ) from None


async def _await_partitions(topics: list[InternalTopic], consumer: Consumer) -> None:
    await consumer.discover(names := [topic.name for topic in topics])
    for _ in range(_DISCOVERY_SECONDS * 10):
        described = await Admin(consumer).describe(names)
        if any(t.is_optional and t.name in described and described[t.name].is_forbidden for t in topics):
            raise BadInput(f"the daemon may not use the topic {names[0]}; allow it to read and write it")
        if all(name in described and described[name].partitions for name in names):
            for topic in topics:
                topic.partitions = described[topic.name].partitions
                topic.note_id(described[topic.name].id)
            return
        await asyncio.sleep(0.1)
    raise Reconnect(f"the internal topics {', '.join(names)} do not all exist")
