"""Faults inside a connection that looks healthy. Each must end in a new one, with no record passed over."""

import asyncio

import pytest
from aiokafka import TopicPartition

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import Reconnect
from spanscore.kafka.consumer import Consumer, connect
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.kafka.ranges import bounds, read_range
from spanscore.kafka.stage import Checkpoint
from spanscore.runtime.member import Source
from spanscore.runtime.runner import Runner
from tests.support.kafka_topics import unique_name

RECORDS = [b"first", b"second", b"third"]


class Collecting:
    def __init__(self):
        self.done = []

    async def assigned(self, checkpoints):
        pass

    def revoked(self):
        pass

    def process(self, batch):
        values = [record.value for records in batch.records.values() for record in records]
        return self._finish(values) if values else None

    def checkpoint(self, partition, position):
        return Checkpoint(position, "")

    async def _finish(self, values):
        self.done += values


@pytest.fixture
def topic(apache_kafka):
    name = apache_kafka.create_topic(partitions=1)
    apache_kafka.produce(name, RECORDS)
    return name


async def drain(broker, topic, stage, break_connection=lambda consumer: None):
    """Breaks the first connection alone, and returns how many there were."""
    kafka, connections = Kafka(brokers=broker.address), []
    source = Source("spans", (topic,), unique_name("group"), "earliest")

    async def watch(consumer):
        connections.append(consumer)
        if len(connections) == 1:
            break_connection(consumer)
        await asyncio.Future()

    runner = Runner(kafka, source, stage, InternalTopics(kafka, None), duties=[watch])
    await runner.run(asyncio.Event(), drain=True)
    assert broker.committed(source.group, topic) == {0: len(RECORDS)}
    assert set(stage.done) == set(RECORDS)
    return len(connections)


def stop_fetching(consumer: Consumer):
    consumer.fetcher.ask = lambda: None


async def test_a_healthy_connection_is_kept(apache_kafka, topic):
    assert await drain(apache_kafka, topic, Collecting()) == 1


async def test_a_connection_that_delivers_nothing_is_replaced(apache_kafka, topic, monkeypatch):
    monkeypatch.setattr("spanscore.runtime.member._STALL_SECONDS", 2)
    assert await drain(apache_kafka, topic, Collecting(), stop_fetching) >= 2


async def test_a_commit_that_never_ends_is_given_up(apache_kafka, topic, monkeypatch):
    monkeypatch.setattr("spanscore.kafka.consumer._COORDINATOR_SECONDS", 2)

    def hang_commits(consumer):
        consumer._coordinator.commit_offsets = lambda *_: asyncio.Future()

    assert await drain(apache_kafka, topic, Collecting(), hang_commits) >= 2


async def test_a_range_that_never_arrives_is_given_up(apache_kafka, topic, monkeypatch):
    monkeypatch.setattr("spanscore.kafka.ranges._PATIENCE_SECONDS", 1)
    place = TopicPartition(topic, 0)
    async with connect(Kafka(brokers=apache_kafka.address)) as consumer:
        first, end = await bounds(consumer, place)
        stop_fetching(consumer)
        with pytest.raises(Reconnect, match=topic):
            _ = [records async for records in read_range(consumer, place, first, end)]
