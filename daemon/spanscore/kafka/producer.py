"""Writes records to Kafka, gathered into requests that every broker takes."""

import asyncio
import copy
import random
import time
from collections import defaultdict, deque
from collections.abc import Coroutine, Sequence
from itertools import chain
from typing import Any, Self, TypeAlias

import structlog
from aiokafka import TopicPartition
from aiokafka.errors import (
    KafkaConnectionError,
    KafkaError,
    LeaderNotAvailableError,
    MessageSizeTooLargeError,
    ProducerClosed,
    RecordListTooLargeError,
    TopicAuthorizationFailedError,
    UnknownTopicOrPartitionError,
    for_code,
)
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.produce import ProduceRequest
from msgspec import Struct

from spanscore.config.kafka import Cluster
from spanscore.kafka.batches import encode_batch, encode_record
from spanscore.kafka.clients import KafkaClient
from spanscore.kafka.compression import CODECS
from spanscore.util.waiting import Throttle, now_ms

_REQUEST_SECONDS = 30
"""Event Hubs needs at least 20. A record waits a third of it for its partition to have a leader."""
_LARGEST_SAFE_REQUEST = 1_046_528
"""Event Hubs' limit."""
_REQUEST_BYTES = 1_000_000
"""Brokers before Kafka 2.5 take no larger batch by default."""
_RECORD_FRAMING = 10
_BATCH_FRAMING = 80
"""With its topic's name, at most what a batch adds to a request."""
_CUT_OFFS = 3
_FIRST_BACKOFF_SECONDS = 0.1
_LONGEST_BACKOFF_SECONDS = 5
_ALL_REPLICAS = -1

_partitioner = DefaultPartitioner()
log = structlog.get_logger()


class TooLarge(Exception):
    """The topic will never take this record."""


class _Unsent(Struct):
    topic: str
    partition: int | None
    key: bytes | None
    parts: list[bytes]
    size: int
    since: float
    outcome: "asyncio.Future[int | Exception]"
    """An error is a result, and is never raised itself: its traceback would keep the record in a cycle."""
    place: TopicPartition = None
    cut_offs: int = 0

    def settle(self, outcome: int | Exception) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


_Batches: TypeAlias = dict[TopicPartition, list[_Unsent]]


class Publisher:
    """Has one request under way for each broker. It is not idempotent, so a retry may repeat a record."""

    def __init__(self, cluster: Cluster, compression: str | None = None) -> None:
        self._cluster = cluster
        self._codec = CODECS[compression] if compression else None
        self._client: KafkaClient | None = None
        self._queues: dict[int, deque[_Unsent]] = {}
        """Of each broker that is being sent to."""
        self._parked: list[_Unsent] = []
        """Waiting for metadata."""
        self._batch_bytes: dict[str, int] = defaultdict(lambda: _REQUEST_BYTES)
        self._tasks: set[asyncio.Task[None]] = set()

    async def publish(
        self,
        topic: str,
        value: bytes,
        *,
        key: bytes | None = None,
        partition: int | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
    ) -> int:
        """Returns the record's offset. A KafkaError or an OSError means that a retry may succeed."""
        parts, future = encode_record(value, key, headers), asyncio.get_running_loop().create_future()
        size = sum(map(len, parts)) + _RECORD_FRAMING
        self._route(_Unsent(topic, partition, key, parts, size, time.monotonic(), future))
        outcome: int | Exception = await future
        if isinstance(outcome, int):
            return outcome
        raise copy.copy(outcome)

    async def aclose(self) -> None:
        """At once. What is not yet acknowledged fails."""
        await self._give_up(ProducerClosed())

    def _route(self, record: _Unsent) -> None:
        """Queues it for its partition's leader."""
        if not self._client:
            self._park(record, KafkaConnectionError())
            return
        cluster, topic, number = self._client.cluster, record.topic, record.partition
        if number is None and (numbers := cluster.partitions_for_topic(topic)):
            number = _partitioner(
                record.key, sorted(numbers), [*cluster.available_partitions_for_topic(topic)]
            )
        record.place = TopicPartition(topic, number)
        leader = cluster.leader_for_partition(record.place)
        if leader in self._queues:
            self._queues[leader].append(record)
        elif leader is None:
            is_forbidden = topic in cluster.unauthorized_topics
            self._park(
                record, TopicAuthorizationFailedError() if is_forbidden else UnknownTopicOrPartitionError()
            )
        elif leader < 0:
            self._park(record, LeaderNotAvailableError())
        else:
            self._queues[leader] = deque([record])
            self._start(self._send_queue(self._client, leader))

    def _park(self, record: _Unsent, error: Exception) -> None:
        """Until the metadata has been refreshed. One that has waited long enough fails with the error."""
        waited = time.monotonic() - record.since
        if waited > _REQUEST_SECONDS / 3 or record.outcome.done():
            record.settle(error)
            return
        if not self._parked:
            self._start(self._find_leaders(after=min(waited / 2, 1)))
        self._parked.append(record)

    async def _find_leaders(self, after: float) -> None:
        await asyncio.sleep(after)
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                if not self._client:
                    self._client = KafkaClient(self._cluster, request_timeout_ms=_REQUEST_SECONDS * 1000)
                    await self._client.bootstrap()
                for topic in {record.topic for record in self._parked}:
                    self._client.add_topic(topic)
                if not await self._client.force_metadata_update():
                    raise KafkaConnectionError("no broker answers")
        except Exception as error:
            await self._give_up(_detached(error))  # Only a new client goes back to the configured brokers.
        else:
            parked, self._parked = self._parked, []
            for record in parked:
                self._route(record)

    async def _send_queue(self, client: KafkaClient, node: int) -> None:
        queue = self._queues[node]
        while batches := self._next_request(queue):
            try:
                await self._send(client, node, batches)
            except asyncio.CancelledError:
                for record in chain(*batches.values()):
                    record.settle(ProducerClosed())
                raise
            except Exception as error:
                self._failed([*chain(*batches.values()), *queue], _detached(error))
                break
        del self._queues[node]

    def _next_request(self, queue: deque[_Unsent]) -> _Batches:
        batches: _Batches = {}
        sizes: dict[TopicPartition, int] = {}
        total = 0
        while queue:
            record = queue[0]
            if not record.outcome.done():
                before = sizes.get(record.place, 0)
                total += record.size if before else record.size + _BATCH_FRAMING + len(record.topic)
                is_batch_full = before and before + record.size > self._batch_bytes[record.topic]
                if is_batch_full or (batches and total > _REQUEST_BYTES):
                    break
                sizes[record.place] = before + record.size
                batches.setdefault(record.place, []).append(record)
            queue.popleft()
        return batches

    async def _send(self, client: KafkaClient, node: int, batches: _Batches) -> None:
        topics, now = defaultdict(list), now_ms()
        for (topic, number), records in batches.items():
            topics[topic].append(
                (number, encode_batch([record.parts for record in records], now, self._codec))
            )
        request = ProduceRequest(None, _ALL_REPLICAS, int(_REQUEST_SECONDS * 1000), list(topics.items()))
        answers = {
            (topic, number): (code, offset)
            for topic, partitions in (await client.send(node, request)).topics
            for number, code, offset, *_ in partitions
        }
        for place, records in batches.items():
            code, first = answers[place]
            if not code:
                for offset, record in enumerate(records, first):
                    record.settle(offset)
            elif for_code(code) not in (MessageSizeTooLargeError, RecordListTooLargeError):
                self._failed(records, for_code(code)())
            elif len(records) == 1:
                records[0].settle(TooLarge())
            else:  # The topic's limit is for a whole batch.
                self._batch_bytes[place.topic] = sum(record.size for record in records) // 2
                self._queues[node].extendleft(reversed(records))

    def _failed(self, records: list[_Unsent], error: Exception) -> None:
        first = records[0]
        if type(error) is KafkaConnectionError and first.size > _LARGEST_SAFE_REQUEST:
            first.cut_offs += 1  # A broker refuses a request that is too large by hanging up.
            if first.cut_offs == _CUT_OFFS:
                first.settle(TooLarge())
        for record in records:
            if getattr(error, "retriable", False):
                self._park(record, error)
            else:
                record.settle(error)

    async def _give_up(self, error: Exception) -> None:
        for record in chain(self._parked, *self._queues.values()):
            record.settle(error)
        client, self._client, self._parked, self._queues = self._client, None, [], {}
        others = self._tasks - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        if client:
            await client.close()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


def _detached(error: Exception) -> Exception:
    """Without its tracebacks, whose frames hold the request and, through a future, the error itself."""
    link: BaseException | None = error
    while link:
        link.__traceback__, link = None, link.__context__
    return copy.copy(error)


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
        """Tries until it can return the record's offset, or raises TooLarge."""
        backoff = _FIRST_BACKOFF_SECONDS
        while True:
            try:
                return await self._publisher.publish(
                    topic, value, key=key, partition=partition, headers=headers
                )
            except (KafkaError, OSError) as error:
                if self._complaints.allows():
                    log.error(
                        "a topic cannot be written; trying again", topic=topic, cause=type(error).__name__
                    )
            await asyncio.sleep(random.uniform(0, backoff))
            backoff = min(backoff * 2, _LONGEST_BACKOFF_SECONDS)
