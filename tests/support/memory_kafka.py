"""Kafka in memory, for simulations on a fake clock. It stands in for `Consumer`, `Writer` and `Admin`."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress
from types import SimpleNamespace

from aiokafka import TopicPartition
from aiokafka.errors import (
    CommitFailedError,
    KafkaConnectionError,
    PolicyViolationError,
    TopicAlreadyExistsError,
)

from spanscore.kafka.admin import TopicDescription, TopicSettings
from spanscore.kafka.stage import Batch


class MemoryKafka:
    """With an `rng`, each request takes a while, reads are short, and a write may be repeated."""

    def __init__(self, monkeypatch, partitions, rng=None):
        self.partitions, self.rng = dict(partitions), rng
        self.logs = defaultdict(list)
        self.groups = defaultdict(Group)
        self.connections, self.deletions = [], Counter()
        self.is_down, self.makes_topics = False, True
        monkeypatch.setattr(
            "spanscore.kafka.consumer.Consumer", lambda _kafka, group, _: Connection(self, group)
        )
        monkeypatch.setattr("spanscore.kafka.internal_topics.Admin", lambda _consumer: self)

    def append(self, topic, partition, value, timestamp=None):
        log = self.logs[TopicPartition(topic, partition)]
        place = {"topic": topic, "partition": partition, "offset": len(log), "key": None}
        log.append(SimpleNamespace(value=value, timestamp=timestamp or time.time_ns() // 10**6, **place))
        return len(log) - 1

    def delete(self, topic):
        """As Kafka does, it also forgets the offsets that were committed in it."""
        for number in range(self.partitions.pop(topic)):
            self.logs.pop(TopicPartition(topic, number), None)
        self.groups[topic].committed.clear()
        self.deletions[topic] += 1
        self._rebalance(topic)

    def _rebalance(self, group):
        for member in self.groups[group].members[:1]:
            member.rebalance()

    def committed(self, group):
        return {
            partition.partition: point.offset for partition, point in self.groups[group].committed.items()
        }

    async def write(self, topic, value, *, partition):
        while True:
            while partition >= self.partitions.get(topic, 0):  # noqa: ASYNC110
                await asyncio.sleep(1)
            await self.delay()
            offset = self.append(topic, partition, value)
            await self.delay()
            if not self.rng or self.rng.random() > 0.1:
                return offset

    async def delay(self):
        await asyncio.sleep(self.rng.choice([0, 0.001, 0.02, 0.3]) if self.rng else 0)

    async def describe(self, names):
        known = (name for name in names if name in self.partitions)
        return {name: TopicDescription(self.partitions[name], 1, str(self.deletions[name])) for name in known}

    async def settings(self, names):
        return {name: TopicSettings() for name in names}

    async def create(self, name, _partitions, _replicas, _settings, *, only_asks):
        if name in self.partitions:
            raise TopicAlreadyExistsError
        if not self.makes_topics:
            raise PolicyViolationError
        if not only_asks:
            await self.grow(name, 2)

    async def grow(self, name, partitions):
        self.partitions[name] = partitions
        self._rebalance(name)


class Group:
    def __init__(self):
        self.members, self.committed = [], {}
        self._rebalancing = asyncio.Lock()

    async def rebalance(self):
        """As in Kafka's eager protocol: all revoke, and only then is each assigned its share."""
        async with self._rebalancing:
            members = list(self.members)
            await asyncio.gather(*(member.listener.on_partitions_revoked(()) for member in members))
            members = [member for member in members if member in self.members]
            for index, member in enumerate(members):
                member.assign(member.partitions_of(member.subscribed)[index :: len(members)])
                member.listener.on_partitions_assigned(member.assignment())


class Connection:
    def __init__(self, cluster, group):
        self.cluster, self.group, self.subscribed = cluster, cluster.groups[group], ()
        self.delivers = True
        self._positions, self._paused = {}, set()
        self._rebalances = set()

    async def start(self):
        await self._request()
        self.cluster.connections.append(self)

    async def close(self):
        if self in self.cluster.connections:
            self.cluster.connections.remove(self)
        self.expire()

    def subscribe(self, topics, listener):
        self.subscribed, self.listener = topics, listener
        self.rejoin()

    def expire(self):
        """The group goes on without it. Like a frozen process, it may go on reading what it had."""
        with suppress(ValueError):
            self.group.members.remove(self)
            self.rebalance()

    def rejoin(self):
        if self not in self.group.members:
            self.group.members.append(self)
        self.rebalance()

    def rebalance(self):
        self._rebalances.add(asyncio.create_task(self.group.rebalance()))

    def raise_group_errors(self):
        pass

    async def topics(self):
        return set(self.cluster.partitions)

    async def discover(self, topics):
        return self.partitions_of(topics)

    def partitions_of(self, topics):
        return [TopicPartition(t, n) for t in topics for n in range(self.cluster.partitions.get(t, 0))]

    async def refresh_metadata(self):
        return not self.cluster.is_down

    async def beginning_offsets(self, partitions):
        return dict.fromkeys(partitions, 0)

    async def end_offsets(self, partitions):
        await self._request()
        return {partition: len(self.cluster.logs[partition]) for partition in partitions}

    async def checkpoints(self, partitions):
        await self._request()
        return {p: point for p, point in self.group.committed.items() if p in partitions}

    async def commit_for_group(self, checkpoints):
        await self._request()
        if self not in self.group.members:
            raise CommitFailedError
        self.group.committed |= checkpoints

    def assign(self, partitions):
        self._positions, self._paused = dict.fromkeys(partitions, 0), set()

    def assignment(self):
        return set(self._positions)

    def subscription(self):
        return self.subscribed

    def positions(self):
        return dict(self._positions)

    def pause_only(self, partitions):
        self._paused = set(partitions)

    def paused(self):
        return self._paused

    def reader(self, _counts):
        return self

    def start_at(self, positions):
        self._positions = dict(positions)

    async def read(self, limit=2**22):
        await self.cluster.delay()
        for _ in range(10):
            if records := self._take(limit):
                break
            await asyncio.sleep(0.05)
        size = sum(len(record.value) for taken in records.values() for record in taken)
        counts = {topic: self.cluster.partitions.get(topic, 0) for topic in self.subscribed}
        return Batch(records, size, self.positions(), partition_counts=counts)

    def _take(self, limit):
        rng, records = self.cluster.rng, {}
        for partition in sorted(self._positions.keys() - self._paused) if self.delivers else ():
            at = self._positions[partition]
            for record in self.cluster.logs[partition][at : at + (rng.randint(0, 6) if rng else 1000)]:
                if limit > 0:
                    records.setdefault(partition, []).append(record)
                    self._positions[partition] += 1
                    limit -= len(record.value)
        return records

    async def _request(self):
        await self.cluster.delay()
        if self.cluster.is_down:
            raise KafkaConnectionError
