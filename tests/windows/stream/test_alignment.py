import asyncio
from types import SimpleNamespace

from aiokafka import TopicPartition

from spanscore.config.kafka import Kafka
from spanscore.kafka.consumer import connect
from spanscore.kafka.reader import ReadCounts
from spanscore.kafka.stage import Checkpoint
from spanscore.windows.stream.alignment import WatermarkAligner
from tests.support.kafka_topics import unique_name
from tests.support.wait import eventually


async def test_a_lead_from_before_a_rebalance_never_pauses_the_slowest_partition(broker):
    topic = broker.create_topic(partitions=2)
    slowest, ahead = TopicPartition(topic, 0), TopicPartition(topic, 1)
    limits = SimpleNamespace(max_memory=1, max_disk=1)
    aligner = WatermarkAligner(limits, lambda metadata, _: int(metadata), idle_time_moves=True)
    for partition in (slowest, ahead):
        aligner.sent(partition, 50, [SimpleNamespace(body=b"read, sent, and never committed")])
    async with connect(Kafka(brokers=broker.address), unique_name("group")) as consumer:
        consumer.subscribe([topic])
        await eventually(consumer.assignment)
        await consumer.commit_for_group({slowest: Checkpoint(0, "10"), ahead: Checkpoint(0, "20")})
        consumer.reader(ReadCounts()).start_at({slowest: 0, ahead: 0})
        pacing = asyncio.create_task(aligner.run(consumer))
        await eventually(consumer.paused)
        pacing.cancel()
        assert consumer.paused() == {ahead}
