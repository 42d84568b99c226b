import pytest

from spanscore.config.kafka import Kafka
from spanscore.kafka.consumer import connect
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.util.errors import BadInput
from tests.support.kafka import EmbeddedKafka
from tests.support.kafka_topics import unique_name

HOUR = 3600


async def ensured(broker, source, group, least_retention):
    kafka = Kafka(brokers=broker.address, topics=source, group=group)
    topics = InternalTopics(kafka, None)
    topic = topics.need("traces", least_retention=least_retention)
    async with connect(kafka) as consumer:
        await topics.ensure(consumer)
    return topic.partitions


async def test_an_internal_topic_takes_after_the_source_and_too_short_a_retention_is_refused(apache_kafka):
    source = apache_kafka.create_topic(partitions=3, config={"retention.ms": str(5 * HOUR * 1000)})
    group = unique_name("a group")
    assert await ensured(apache_kafka, source, group, HOUR) == 3
    assert await ensured(apache_kafka, source, group, 5 * HOUR) == 3
    with pytest.raises(BadInput, match=r"keeps records for 18000000 ms.*at least 21600000"):
        await ensured(apache_kafka, source, group, 6 * HOUR)


async def test_the_embedded_broker_makes_its_own():
    with EmbeddedKafka() as broker:
        assert await ensured(broker, broker.create_topic(), "group", HOUR) == 4
