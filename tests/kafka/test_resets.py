import asyncio

import pytest
import uvloop
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from spanscore.config.kafka import Cluster
from spanscore.kafka.producer import make_producer


def test_a_request_on_a_socket_that_has_just_closed_is_a_lost_connection(broker):
    async def request():
        async with make_producer(Cluster(brokers=broker.address)) as producer:
            connection = await producer.client._get_conn(producer.client.get_random_node())
            connection._writer.transport.abort()
            await asyncio.sleep(0)  # The socket closes in this turn, and aiokafka hears of it in the next.
            with pytest.raises(KafkaConnectionError):
                await connection.send(MetadataRequest([]))

    uvloop.run(request())
