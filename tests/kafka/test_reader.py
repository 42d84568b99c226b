import asyncio
import itertools
import os
import tracemalloc
from collections import Counter

import psutil
import pytest
from aiokafka import TopicPartition
from confluent_kafka import Producer
from structlog.testing import capture_logs

from spanscore.config.kafka import Kafka
from spanscore.kafka.consumer import connect
from spanscore.kafka.fetch import FetchConnection
from spanscore.kafka.ranges import Gone, bounds, read_range
from tests.support.kafka import EmbeddedKafka
from tests.support.kafka_reading import Reading, reading
from tests.support.kafka_topics import unique_name
from tests.support.wait import eventually

MB = 2**20


@pytest.fixture
def kafka(apache_kafka):
    return Kafka(brokers=apache_kafka.address)


@pytest.fixture
def requests(monkeypatch):
    """The offsets that each fetch asks for."""
    asked, ask = [], FetchConnection.ask
    monkeypatch.setattr(FetchConnection, "ask", lambda self, *more: (asked.append(more[0]), ask(self, *more)))
    return asked


@pytest.fixture(scope="module")
def backlog(apache_kafka):
    """Eight partitions of 2 MB, each record in a batch of its own."""
    topic = apache_kafka.create_topic(partitions=8)
    apache_kafka.produce(topic, [bytes(400_000)] * 40)
    return topic


def batches_of(broker, *batches):
    topic = broker.create_topic(partitions=1)
    producer = Producer({"bootstrap.servers": broker.address, "linger.ms": 10_000, "log_level": 0})
    producer.list_topics(topic)
    for values in batches:
        for value in values:
            producer.produce(topic, value, partition=0)
        producer.flush()
    return topic


@pytest.mark.parametrize("version", range(4, 11))
async def test_every_version_of_the_request_is_understood(kafka, backlog, version, monkeypatch):
    monkeypatch.setattr("spanscore.kafka.fetch._NEWEST", version)
    async with reading(kafka, backlog, start=4) as opened:
        assert (await opened.to_the_end()).values == [bytes(400_000)] * 8


async def test_every_codec_of_another_client_is_read_from_several_topics(apache_kafka, kafka):
    values = [b"%d" % number * 1000 for number in range(50)]
    topics = {apache_kafka.create_topic(partitions=2): codec for codec in ("gzip", "snappy", "lz4", "zstd")}
    for topic, codec in topics.items():
        apache_kafka.produce(topic, values, compression=codec)

    async with reading(kafka, *topics) as opened:
        await opened.to_the_end()

    assert Counter((r.topic, r.value) for r in opened.records) == {(t, v): 1 for t in topics for v in values}
    assert (opened.counts.records, opened.counts.record_bytes) == (200, 4 * sum(map(len, values)))


async def test_the_embedded_broker_is_read():
    with EmbeddedKafka() as embedded:
        embedded.produce(topic := embedded.create_topic(), values := [b"%d" % n for n in range(3000)])
        async with reading(Kafka(brokers=embedded.address), topic) as opened:
            assert sorted((await opened.to_the_end()).values) == sorted(values)


async def test_a_limit_of_one_byte_gives_one_record_and_partitions_take_turns(kafka, backlog):
    async with reading(kafka, backlog) as opened:
        await opened.to_the_end(limit=1)

    assert all(sum(map(len, batch.records.values())) <= 1 for batch in opened.batches)
    assert sorted((r.partition, r.offset) for r in opened.records) == [
        (p, n) for p in range(8) for n in range(5)
    ]
    finished_first = next(at for at, record in enumerate(opened.records) if record.offset == 4)
    assert len({record.partition for record in opened.records[:finished_first]}) > 1


@pytest.mark.parametrize("prefetch", [1, MB])
async def test_a_small_prefetch_is_kept_to_and_starves_no_partition(kafka, backlog, prefetch, monkeypatch):
    sizes, receive = [], FetchConnection.receive
    monkeypatch.setattr(
        FetchConnection, "receive", lambda self, into: sizes.append(len(into)) or receive(self, into)
    )
    async with reading(kafka.model_copy(update={"buffer": 2 * prefetch}), backlog) as opened:
        await opened.to_the_end()

    assert max(sizes) < max(prefetch, 400_000) + 1000
    assert len(opened.records) == 40
    assert len({record.partition for record in opened.records[:16]}) == 8


async def test_a_backlog_is_asked_for_in_parts_and_holds_up_no_new_record(
    apache_kafka, requests, monkeypatch
):
    monkeypatch.setattr("spanscore.kafka.fetcher._FEW_PARTITIONS", 2)
    topic = apache_kafka.create_topic(partitions=6)
    for partition in range(5):
        apache_kafka.produce(topic, [bytes(300_000)] * 10, partition=partition)
    async with reading(Kafka(brokers=apache_kafka.address, buffer="2B"), topic) as opened:
        while len(opened.records) < 3:
            await opened.read()
        apache_kafka.produce(topic, [b"new"], partition=5)
        await opened.to_the_end()

    assert opened.values.index(b"new") < 30
    assert {record.partition for record in opened.records[:5]} == set(range(5))
    assert len(opened.records) == 51
    assert sum(len(offsets) == 2 for offsets in requests) > len(requests) / 3


async def test_a_paused_consumer_holds_and_asks_for_nothing_and_then_goes_on(kafka, backlog, requests):
    async with reading(kafka, backlog) as opened:
        consumer = opened.consumer
        tracemalloc.start()
        while not opened.records:
            await opened.read(1)
        consumer.pause_only(consumer.assignment())
        asked, (held, peak) = len(requests), tracemalloc.get_traced_memory()
        tracemalloc.stop()

        assert not (await opened.read()).records
        assert len(requests) == asked
        assert held < MB < 2 * MB < peak
        consumer.pause_only(consumer.assignment() - {TopicPartition(backlog, 5)})
        assert {record.partition for record in (await opened.to_the_end()).records[1:]} == {5}
        consumer.pause_only(())
        await opened.to_the_end()

    assert len({(record.partition, record.offset) for record in opened.records}) == len(opened.records) == 40


async def test_a_reply_never_overwrites_records_that_were_read(apache_kafka):
    topic, values = apache_kafka.create_topic(partitions=3), [os.urandom(50_000) for _ in range(200)]
    apache_kafka.produce(topic, values)
    async with reading(Kafka(brokers=apache_kafka.address, buffer="2MB"), topic) as opened:
        await opened.to_the_end(limit=300_000)

    assert sorted(opened.values) == sorted(values)


async def test_a_cancelled_read_takes_nothing(kafka, backlog):
    async with reading(kafka, backlog) as opened:
        for turns in itertools.cycle(range(6)):
            read = asyncio.create_task(opened.read(500_000))
            for _ in range(turns):
                await asyncio.sleep(0)
            read.cancel()
            await asyncio.wait([read])
            if set(opened.consumer.positions().values()) == {5}:
                break

    assert len(opened.records) == 40


async def test_what_was_fetched_before_a_seek_is_not_read(kafka, backlog):
    async with reading(kafka, backlog) as opened:
        while not opened.records:
            await opened.read(1)
        opened.reader.start_at(dict.fromkeys(opened.consumer.assignment(), 4))
        await opened.to_the_end()

    assert [record.offset for record in opened.records] == [0] + [4] * 8


async def test_a_rebalance_ends_the_fetching_and_the_pauses(kafka, backlog):
    group = unique_name("group")
    async with connect(kafka, group) as first, connect(kafka, group) as second:
        first.subscribe([backlog])
        opened, owned = Reading(first), await eventually(first.assignment)
        opened.reader.start_at(dict.fromkeys(owned, 0))
        first.pause_only([min(owned)])
        while not opened.records:
            await opened.read(1)
        second.subscribe([backlog])
        await eventually(lambda: len(first.assignment()) == 4)

        assert not (await opened.read()).records
        assert (first.positions(), first.paused()) == ({}, set())


async def test_only_committed_transactions_are_read(apache_kafka, kafka):
    topic = apache_kafka.create_topic(partitions=1)
    producer = Producer(
        {"bootstrap.servers": apache_kafka.address, "transactional.id": topic, "log_level": 0}
    )
    producer.init_transactions()
    for value in (b"aborted", b"first", b"aborted", b"second", b"open"):
        producer.begin_transaction()
        producer.produce(topic, value, partition=0)
        producer.flush()
        if value != b"open":
            producer.abort_transaction() if value == b"aborted" else producer.commit_transaction()

    async with reading(kafka, topic) as opened:
        await opened.to_the_end(limit=1)
        assert (opened.values, opened.consumer.positions()) == ([b"first", b"second"], {(topic, 0): 8})
        producer.commit_transaction()
        while len(opened.values) < 3:
            await opened.read()

    assert opened.values == [b"first", b"second", b"open"]


@pytest.mark.parametrize(("start", "lost"), [(0, 2), (99, 0)], ids=["deleted", "past the end"])
async def test_an_offset_that_is_not_there_is_told(apache_kafka, kafka, start, lost):
    topic = batches_of(apache_kafka, [b"a", b"b"], [b"c"])
    apache_kafka.delete_records(topic, 0, 2)
    async with reading(kafka, topic, start=start) as opened:
        await opened.to_the_end()

    assert [
        (list(batch.lost), bool(batch.records)) for batch in opened.batches if batch.lost or batch.records
    ] == [
        ([(topic, 0)], False),
        ([], True),
    ]
    assert (opened.values, opened.counts.lost_records) == ([b"c"], lost)


@pytest.mark.parametrize(
    "place",
    [lambda log: log.index(b"is 7"), lambda log: 12 + int.from_bytes(log[8:12]) + 24],
    ids=["in a value", "in the last offset"],
)
async def test_a_corrupt_batch_is_read_again_and_then_passed_over(apache_kafka, kafka, place, requests):
    topic = batches_of(apache_kafka, [b"before"], [b"the answer is 7", b"beside it"], [b"after"], [b"last"])
    with apache_kafka.flipped(topic, place):
        async with reading(kafka, topic) as opened:
            await opened.to_the_end()

    assert opened.values == [b"before", b"after", b"last"]
    assert (opened.unreadable, opened.counts.unreadable_records) == ([(1, "corrupt", 2)], 2)
    assert [batch.positions for batch in opened.batches if batch.lost] == [{(topic, 0): 3}]
    assert requests.count({(topic, 0): 1}) == 3


async def test_a_log_that_its_broker_cannot_follow_is_named_and_holds_up_no_other(
    apache_kafka, kafka, backlog, monkeypatch
):
    monkeypatch.setattr("spanscore.kafka.fetcher._UNSERVED_SECONDS", 0)
    topic = batches_of(apache_kafka, [b"its length is damaged"])
    with apache_kafka.flipped(topic, lambda _: 9), capture_logs() as logs:
        async with reading(kafka, topic, backlog) as opened, asyncio.timeout(60):
            while len(opened.records) < 40 or not logs:
                await opened.read()

    assert logs[0].items() >= {"topic": topic, "partition": 0, "offset": 0}.items()
    assert opened.batches[-1].positions[topic, 0] == 0


async def test_a_batch_that_was_damaged_on_its_way_is_not_lost(apache_kafka, kafka):
    topic = batches_of(apache_kafka, [b"before"], [b"the answer is 7"])
    async with reading(kafka, topic) as opened:
        with apache_kafka.flipped(topic, lambda log: log.index(b"is 7")):
            while not opened.records:
                await opened.read()
        await opened.to_the_end()

    assert (opened.values, opened.unreadable) == ([b"before", b"the answer is 7"], [])


async def test_a_range_with_a_corrupt_batch_is_gone_unless_it_may_be_skipped(
    apache_kafka, kafka, monkeypatch
):
    monkeypatch.setattr("spanscore.kafka.fetcher._REREADS", 0)
    place = TopicPartition(batches_of(apache_kafka, [b"before"], [b"the answer is 7"], [b"after"]), 0)

    async def values(end, **how):
        return [record.value async for some in read_range(consumer, place, 0, end, **how) for record in some]

    with apache_kafka.flipped(place.topic, lambda log: log.index(b"is 7")):
        async with connect(kafka) as consumer:
            await bounds(consumer, place)
            assert await values(1) == [b"before"]
            assert await values(3, skip_unreadable=True) == [b"before", b"after"]
            with pytest.raises(Gone, match="cannot be read at offset 1"):
                await values(3)


async def test_a_record_that_unpacks_past_the_limit_is_told(apache_kafka, kafka):
    topic = apache_kafka.create_topic(partitions=1)
    apache_kafka.produce(topic, [b"before", bytes(16 * MB), bytes(18 * MB), b"after"], compression="zstd")
    async with reading(kafka, topic) as opened:
        await opened.to_the_end()

    assert list(map(len, opened.values)) == [6, 16 * MB, 5]
    assert (opened.unreadable, opened.counts.unreadable_records) == ([(2, "too_large", 1)], 1)
    assert not any(batch.lost for batch in opened.batches)


async def test_a_connection_that_breaks_is_opened_again(kafka, backlog, monkeypatch):
    receive, calls = FetchConnection.receive, itertools.count()

    def breaking(self, buffer):
        if next(calls) in (1, 4):
            asyncio.get_running_loop().call_soon(self.close)
        return receive(self, buffer)

    monkeypatch.setattr(FetchConnection, "receive", breaking)
    async with reading(kafka, backlog) as opened:
        assert len((await opened.to_the_end()).records) == 40


async def test_closing_leaves_no_task_and_no_socket(kafka, backlog):
    tasks, sockets = asyncio.all_tasks(), len(psutil.Process().net_connections())
    async with reading(kafka, backlog, start=5) as opened:
        await opened.read()

    await eventually(
        lambda: asyncio.all_tasks() == tasks and len(psutil.Process().net_connections()) <= sockets
    )
