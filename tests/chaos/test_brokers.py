"""Reading and writing on three brokers, of which one is lost."""

import asyncio
import itertools

import pytest

from spanscore.config.kafka import Kafka
from spanscore.kafka.producer import Writer
from tests.support.kafka import KafkaCluster
from tests.support.kafka_reading import reading

pytestmark = pytest.mark.interop  # Four JVMs take too long for every run.

_PARTITIONS = 6


@pytest.fixture(scope="module")
def cluster():
    with KafkaCluster() as running:
        yield running


@pytest.mark.parametrize("fault", ["kill", "stop", "freeze"])
async def test_what_was_acknowledged_is_read_while_a_leader_is_lost_and_after_it_returns(cluster, fault):
    topic = cluster.create_topic(partitions=_PARTITIONS, config={"min.insync.replicas": "2"})
    kafka, numbers, acknowledged = Kafka(brokers=cluster.address), itertools.count(), {}

    async def write(partition):
        for _ in range(20):
            value = b"%d" % next(numbers)
            acknowledged[partition, await writer.write(topic, value, partition=partition)] = value

    async def write_and_read():
        await asyncio.gather(*map(write, range(_PARTITIONS)))
        while not acknowledged.items() <= {((r.partition, r.offset), r.value) for r in opened.records}:
            await opened.read()

    try:
        async with Writer(kafka) as writer, reading(kafka, topic) as opened, asyncio.timeout(180):
            await write_and_read()
            await asyncio.to_thread(getattr(cluster.leader(topic), fault))
            await write_and_read()
            async with reading(kafka, topic) as afresh:
                assert (await afresh.to_the_end()).values
            await asyncio.to_thread(cluster.start)
            await write_and_read()
    finally:
        cluster.start()

    assert len({(record.partition, record.offset) for record in opened.records}) == len(opened.records)
    assert not any(batch.lost for batch in opened.batches)


async def test_brokers_share_the_prefetch_and_take_turns(cluster):
    topic = cluster.create_topic(partitions=3, replication_factor=1)
    cluster.produce(topic, [bytes(600_000)] * 30)
    async with reading(Kafka(brokers=cluster.address, buffer="2B"), topic) as opened:
        while len(opened.records) < 30:
            await opened.read(1)
            await asyncio.sleep(
                0.02
            )  # Time in which an unbounded fetcher would take in every broker's reply.
            assert len(opened.consumer.fetcher.fetched) <= 1

    assert {record.partition for record in opened.records[:9]} == {0, 1, 2}
