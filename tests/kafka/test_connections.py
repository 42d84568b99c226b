import asyncio

import pytest
import uvloop
from aiokafka import TopicPartition
from aiokafka.errors import CorruptRecordException, KafkaError
from aiokafka.record.legacy_records import LegacyRecordBatchBuilder

from spanscore.config.kafka import Kafka
from spanscore.kafka.checksums import CheckedRecords
from spanscore.kafka.clients import explain
from spanscore.kafka.consumer import connect
from tests.support.kafka import USERNAME


async def test_a_record_that_was_damaged_on_disk_is_never_read(apache_kafka):
    topic = apache_kafka.create_topic(partitions=1)
    for value in (b"whole", b"also whole", b"the answer is 7"):
        apache_kafka.produce(topic, [value])
    with next((apache_kafka.folder / "data" / f"{topic}-0").glob("*.log")).open("r+b") as segment:
        segment.seek(segment.read().index(b"is 7"))
        segment.write(b"is 8")

    async with connect(Kafka(brokers=apache_kafka.address)) as consumer:
        consumer.assign([place := TopicPartition(topic, 0)])
        consumer.seek(place, 0)
        assert [(await consumer.getone()).value for _ in range(2)] == [b"whole", b"also whole"]
        with pytest.raises(CorruptRecordException):
            await consumer.getone()


def test_records_from_before_kafka_0_11_are_checked_too():
    builder = LegacyRecordBatchBuilder(magic=1, compression_type=0, batch_size=1000)
    builder.append(0, timestamp=1, key=None, value=b"the answer is 7")
    whole = bytes(builder.build())
    records = CheckedRecords(whole + whole.replace(b"is 7", b"is 8"))

    assert [record.value for record in records.next_batch()] == [b"the answer is 7"]
    with pytest.raises(CorruptRecordException):
        records.next_batch()


def test_a_tls_connection_ends_without_an_answer_from_the_broker(apache_kafka):
    kafka = Kafka(brokers=apache_kafka.addresses["SSL"], tls=apache_kafka.certificates.settings())

    async def close_while_frozen():
        try:
            async with connect(kafka) as consumer:
                connection = await consumer._client._get_conn(consumer._client.get_random_node())
                apache_kafka.freeze()
            return connection.connected()
        finally:
            apache_kafka.thaw()

    assert uvloop.run(close_while_frozen()) is False


@pytest.mark.parametrize(
    ("listener", "settings", "words"),
    [
        ("SSL", {"tls": True}, "is not trusted"),
        ("SASL_PLAINTEXT", {"sasl": {"mechanism": "PLAIN"}}, "refuses the login"),
        ("SASL_PLAINTEXT", {"sasl": {"mechanism": "SCRAM-SHA-512"}}, "refuses the login"),
        ("SSL", {}, "no broker answers"),
    ],
)
async def test_a_refused_connection_names_its_cause(apache_kafka, listener, settings, words):
    if "sasl" in settings:
        settings["sasl"] |= {"username": USERNAME, "password": "wrong-secret"}
    kafka = Kafka(brokers=apache_kafka.addresses[listener], **settings)

    with pytest.raises(KafkaError) as raised:
        async with connect(kafka):
            await asyncio.Future()

    assert words in explain(raised.value, kafka)
    assert "wrong-secret" not in explain(raised.value, kafka)
