import asyncio
import gc
import sys
import tracemalloc
from contextlib import aclosing, suppress

import pytest
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError
from aiokafka.partitioner import murmur2
from aiokafka.protocol.produce import ProduceRequest

from spanscore.config.kafka import Cluster
from spanscore.kafka.clients import Connection
from spanscore.kafka.producer import Publisher, TooLarge, Writer
from tests.support.kafka import ApacheKafka
from tests.support.kafka_topics import unique_name
from tests.support.servers import free_ports


@pytest.fixture(scope="module")
def like_event_hubs(apache_kafka):
    with ApacheKafka(**{"socket.request.max.bytes": 1_046_528}) as broker:
        yield broker


def to(broker):
    return Cluster(brokers=broker.address)


async def test_each_record_is_at_the_offset_that_was_returned(apache_kafka):
    topics = [apache_kafka.create_topic(partitions=3) for _ in range(2)]
    written = [(topics[n % 2], n % 3, b"%d" % n * (n % 700)) for n in range(3000)]
    async with Writer(to(apache_kafka)) as writer:
        offsets = await asyncio.gather(*(writer.write(t, value, partition=p) for t, p, value in written))

    stored = {(t, r.partition(), r.offset()): r.value() for t in topics for r in apache_kafka.read_records(t)}
    assert stored == {(t, p, offset): value for (t, p, value), offset in zip(written, offsets, strict=True)}


async def test_a_key_chooses_the_partition_that_java_would(apache_kafka):
    topic, keys = apache_kafka.create_topic(partitions=5), [b"key %d" % number for number in range(20)]
    async with Writer(to(apache_kafka)) as writer:
        await asyncio.gather(*(writer.write(topic, b"", key=key, headers=[("h", key)]) for key in keys))

    found = {
        record.key(): (record.partition(), record.headers()) for record in apache_kafka.read_records(topic)
    }
    assert found == {key: ((murmur2(key) & 0x7FFFFFFF) % 5, [("h", key)]) for key in keys}


@pytest.mark.xdist_group("like_event_hubs")
@pytest.mark.parametrize(("count", "size"), [(32, 500_000), (4, 999_000), (20_000, 100)])
async def test_no_request_passes_what_event_hubs_takes(like_event_hubs, count, size):
    topic = like_event_hubs.create_topic(unique_name("t" * 200), partitions=16)
    async with aclosing(Publisher(to(like_event_hubs))) as publisher:
        await asyncio.gather(*(publisher.publish(topic, bytes(size), partition=n % 16) for n in range(count)))

    assert sum(like_event_hubs.end_offsets(topic).values()) == count


@pytest.mark.xdist_group("like_event_hubs")
async def test_a_record_on_which_the_broker_hangs_up_is_too_large(like_event_hubs):
    topic = like_event_hubs.create_topic(partitions=1)
    async with Writer(to(like_event_hubs)) as writer:
        writes = [writer.write(topic, value) for value in (b"before", bytes(2_000_000), b"after")]
        outcomes = await asyncio.gather(*writes, return_exceptions=True)

    assert [type(outcome) for outcome in outcomes] == [int, TooLarge, int]
    assert like_event_hubs.read_all(topic) == [b"before", b"after"]


async def test_only_a_record_that_alone_passes_the_topics_limit_is_too_large(apache_kafka):
    topic = apache_kafka.create_topic(partitions=1, config={"max.message.bytes": "20000"})
    values = [bytes([number]) * (30_000 if number == 7 else 9000) for number in range(30)]
    async with Writer(to(apache_kafka)) as writer:
        outcomes = await asyncio.gather(*(writer.write(topic, v) for v in values), return_exceptions=True)

    assert isinstance(outcomes.pop(7), TooLarge)
    assert outcomes == list(range(29))
    assert apache_kafka.read_all(topic) == values[:7] + values[8:]


async def test_a_record_over_a_megabyte_is_written_where_the_topic_takes_it(apache_kafka):
    topic = apache_kafka.create_topic(partitions=1, config={"max.message.bytes": "4000000"})
    async with Writer(to(apache_kafka)) as writer:
        assert await writer.write(topic, bytes(3_000_000)) == 0


@pytest.fixture
def produce_requests(monkeypatch):
    """Each is given with its connection to the hooks in this list."""
    hooks, send = [], Connection.send

    def watched(self, request, **options):
        for hook in hooks if isinstance(request, ProduceRequest) else ():
            hook(self, request)
        return send(self, request, **options)

    monkeypatch.setattr(Connection, "send", watched)
    return hooks


async def test_the_broker_is_given_at_least_20_seconds_and_asked_for_all_replicas(broker, produce_requests):
    sent = []
    produce_requests.append(lambda _, request: sent.append(request.prepare({0: (3, 7)})))
    async with Writer(to(broker)) as writer:
        await writer.write(broker.create_topic(), b"a")

    assert [(request.timeout >= 20_000, request.required_acks) for request in sent] == [(True, -1)]


@pytest.mark.parametrize("fault", ["no broker", "no topic", "hung up on", "no answer"])
async def test_a_failure_leaves_no_cycle_that_holds_the_record(
    apache_kafka, fault, produce_requests, monkeypatch
):
    topic, value = apache_kafka.create_topic(), bytes(100_000)
    cluster = Cluster(brokers=f"127.0.0.1:{next(free_ports())}") if fault == "no broker" else to(apache_kafka)
    async with aclosing(Publisher(cluster)) as publisher:
        if fault != "no broker":
            await publisher.publish(topic, b"connects")
        monkeypatch.setattr("spanscore.kafka.producer._REQUEST_SECONDS", 0.3)
        if fault == "hung up on":
            produce_requests.append(
                lambda connection, _: asyncio.get_running_loop().call_soon(connection.close)
            )
        elif fault == "no answer":
            produce_requests.append(lambda connection, _: setattr(connection, "_request_timeout", 0))
        references = sys.getrefcount(value)
        gc.collect()
        gc.disable()
        tracemalloc.start()
        try:
            for _ in range(3):
                with suppress(KafkaError):
                    await publisher.publish(unique_name("absent") if fault == "no topic" else topic, value)
                    pytest.fail("it was written")
            await publisher.aclose()
            held = [
                trace.size for trace in tracemalloc.take_snapshot().traces if 100_000 <= trace.size < 101_000
            ]
        finally:
            tracemalloc.stop()
            gc.enable()

    assert (sys.getrefcount(value), held) == (references, [])


async def test_a_missing_partition_is_an_error_and_holds_up_no_other(apache_kafka, monkeypatch):
    topic = apache_kafka.create_topic(partitions=1)
    async with aclosing(Publisher(to(apache_kafka))) as publisher:
        missing = asyncio.create_task(publisher.publish(topic, b"a", partition=1))
        assert await publisher.publish(topic, b"b", partition=0) == 0
        monkeypatch.setattr("spanscore.kafka.producer._REQUEST_SECONDS", 3)
        with pytest.raises(UnknownTopicOrPartitionError):
            await missing
