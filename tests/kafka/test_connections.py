import asyncio

import pytest
import uvloop
from aiokafka.errors import KafkaConnectionError, KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from spanscore.config.kafka import Kafka
from spanscore.kafka.clients import explain
from spanscore.kafka.consumer import connect
from tests.support.kafka import USERNAME
from tests.support.kafka_topics import unique_name
from tests.support.wait import eventually


def test_a_request_on_a_socket_that_has_just_closed_is_a_lost_connection(broker):
    async def request():
        async with connect(Kafka(brokers=broker.address)) as consumer:
            connection = await consumer._client._get_conn(consumer._client.get_random_node())
            connection._writer.transport.abort()
            await asyncio.sleep(0)  # The socket closes in this turn, and aiokafka hears of it in the next.
            with pytest.raises(KafkaConnectionError):
                await connection.send(MetadataRequest([]))

    uvloop.run(request())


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


@pytest.mark.parametrize(
    ("has_one", "words"),
    [(False, "requires a client certificate; set tls.cert_file"), (True, "refuses the client")],
)
async def test_a_missing_or_foreign_client_certificate_is_named(apache_kafka, certificates, has_one, words):
    tls = certificates.settings(mutual=has_one) | apache_kafka.certificates.settings()
    kafka = Kafka(brokers=apache_kafka.addresses["MTLS"], tls=tls)

    with pytest.raises(KafkaError) as raised:
        async with connect(kafka):
            pass

    assert words in explain(raised.value, kafka)


async def test_a_refused_session_timeout_is_named(apache_kafka):
    kafka = Kafka(brokers=apache_kafka.address, session_timeout="1h")
    async with connect(kafka, unique_name("group")) as consumer:
        consumer.subscribe([apache_kafka.create_topic()])
        with pytest.raises(KafkaError) as raised:
            await eventually(consumer.raise_group_errors)

    assert "refuse kafka.session_timeout" in explain(raised.value, kafka)
