import asyncio
from contextlib import aclosing

from benchmarks.measure import peak_megabytes
from spanscore.config.kafka import Cluster
from spanscore.kafka.producer import Publisher
from tests.support.daemon import answer


async def send_bomb(broker, topic):
    async with aclosing(Publisher(Cluster(brokers=broker.address), "zstd")) as publisher:
        await publisher.publish(topic, bytes(200 * 2**20), partition=0)


def test_a_corrupt_batch_and_a_bomb_are_bad_records_and_stop_nothing(kafka_project):
    project, kafka = kafka_project, kafka_project.broker
    project.configure(kafka={"dead_letter_topic": (dead := kafka.create_topic(partitions=1))})
    healthy = project.send(1, partition=0)
    project.send([answer("the answer is 7")], partition=0)
    asyncio.run(send_bomb(kafka, project.topic))
    healthy |= project.send(40)

    with kafka.flipped(project.topic, lambda log: log.index(b"is 7")):
        daemon = project.start()
        project.wait_committed()

    assert project.scored_ids() == healthy
    logged = [
        (line["topic"], line["partition"], line["offset"], line["reason"])
        for line in daemon.logs("bad record")
    ]
    assert logged == [(project.topic, 0, 1, "corrupt"), (project.topic, 0, 2, "too_large")]
    assert [daemon.metric("bad_records_total", reason=reason) for reason in ("corrupt", "too_large")] == [
        1,
        1,
    ]
    letters = [dict(letter.headers()) for letter in kafka.read_records(dead)]
    assert sorted(
        (h["spanscore.offset"], h["spanscore.reason"], h["spanscore.value_omitted"]) for h in letters
    ) == [
        (b"1", b"corrupt", b"true"),
        (b"2", b"too_large", b"true"),
    ]
    assert peak_megabytes(daemon.process.pid) < 200
