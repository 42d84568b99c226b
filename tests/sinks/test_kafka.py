import asyncio

import pytest

from spanscore.config.kafka import Cluster
from spanscore.sinks.contract import SinkUnusable
from spanscore.sinks.status import SinkStats
from spanscore_sandbox.results import Result
from tests.support.kafka_topics import unique_name
from tests.support.otlp_server import spans_of
from tests.support.scores import PASSED, delivering, parent_ids, parents_of, passes, scores_of
from tests.support.wait import eventually


def to_topic(broker, topic, **settings):
    return delivering(Cluster(brokers=broker.address), kafka={"topic": topic, **settings})


def parents_in(broker, topic):
    return parents_of(spans_of(b"".join(broker.read_all(topic))))


@pytest.mark.parametrize("compression", ["none", "gzip", "snappy", "lz4", "zstd"])
async def test_records_are_otlp_requests_under_a_megabyte(broker, compression):
    topic, scores = broker.create_topic(), passes(5000)
    async with to_topic(broker, topic, compression=compression) as delivery:
        await delivery.deliver(scores)

    records = broker.read_all(topic)
    assert 1 < len(records) < 6
    assert max(map(len, records)) < 1_000_000
    assert parents_of(span for record in records for span in spans_of(record)) == parent_ids(scores)


async def test_it_may_name_its_own_cluster(broker):
    topic, scores = broker.create_topic(), passes(1)
    async with delivering(kafka={"topic": topic, "cluster": {"brokers": broker.address}}) as delivery:
        await delivery.deliver(scores)

    assert parents_in(broker, topic) == parent_ids(scores)


async def test_it_needs_a_cluster():
    with pytest.raises(SinkUnusable, match="no brokers"):
        async with delivering(kafka={}):
            pass


async def test_only_a_score_too_large_for_the_topic_is_passed_over(apache_kafka):
    topic = apache_kafka.create_topic(config={"max.message.bytes": "20000"})
    scores = scores_of(*[PASSED] * 200, Result(explanation="x" * 30_000), Result(explanation="x" * 10**6))
    async with to_topic(apache_kafka, topic) as delivery:
        await delivery.deliver(scores)

    assert delivery.stats["kafka"] == SinkStats(delivered=200, rejected=2)
    assert len(parents_in(apache_kafka, topic)) == 200


async def test_scores_wait_for_their_topic(apache_kafka, monkeypatch):
    monkeypatch.setattr("spanscore.kafka.producer._REQUEST_SECONDS", 1)
    topic, scores = unique_name("later"), passes(3)
    async with to_topic(apache_kafka, topic) as delivery:
        call = asyncio.create_task(delivery.deliver(scores))
        await eventually(lambda: delivery.stats["kafka"].failing)
        await asyncio.to_thread(apache_kafka.create_topic, topic)
        await call

    assert parents_in(apache_kafka, topic) == parent_ids(scores)


async def test_a_broker_restart_loses_nothing(apache_kafka, monkeypatch):
    monkeypatch.setattr("spanscore.kafka.producer._REQUEST_SECONDS", 1)
    topic, before, during = apache_kafka.create_topic(), passes(10), passes(10)
    async with to_topic(apache_kafka, topic) as delivery:
        await delivery.deliver(before)
        apache_kafka.stop()
        try:
            call = asyncio.create_task(delivery.deliver(during))
            await eventually(lambda: delivery.stats["kafka"].failing)
        finally:
            await asyncio.to_thread(apache_kafka.start)
        await call

    assert set(parents_in(apache_kafka, topic)) == set(parent_ids(before, during))
    assert not delivery.stats["kafka"].failing


async def test_leaving_does_not_wait_for_a_frozen_broker(apache_kafka, monkeypatch):
    monkeypatch.setattr("spanscore.kafka.producer._REQUEST_SECONDS", 3600)
    tasks = asyncio.all_tasks()
    try:
        async with to_topic(apache_kafka, apache_kafka.create_topic()) as delivery:
            await delivery.deliver(passes(1))
            apache_kafka.freeze()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(delivery.deliver(passes(1)), 0.3)
    finally:
        apache_kafka.thaw()

    await eventually(lambda: asyncio.all_tasks() == tasks, timeout=5)
