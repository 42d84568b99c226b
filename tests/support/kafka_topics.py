"""Blocking helpers that any broker with an `address` offers, through a client other than the product's."""

import time
import uuid
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Producer, TopicPartition

from tests.support.wait import wait_until

TIMEOUT = 30
_NO_LEADER_YET = {
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
}


def unique_name(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


class Topics:
    address: str

    def produce(self, topic, values, partition=None, compression=None):
        """Returns once all are acknowledged. Without `partition`, values take the partitions in turn."""
        errors = []
        producer = Producer(
            self._client_settings()
            | {"compression.type": compression or "none", "message.max.bytes": 2**26, "batch.size": 2**19}
        )
        count = len(producer.list_topics(topic, TIMEOUT).topics[topic].partitions)
        for index, value in enumerate(values):
            place = index % count if partition is None else partition
            producer.produce(topic, value, partition=place, on_delivery=lambda error, _: errors.append(error))
            if index % 1000 == 999:
                producer.flush(TIMEOUT)
        assert producer.flush(TIMEOUT) == 0, "the broker did not acknowledge every record"
        assert not any(errors), next(filter(None, errors))

    def read_all(self, topic):
        """The value of each record now in the topic, by partition and then offset."""
        return [record.value() for record in self.read_records(topic)]

    def read_records(self, topic):
        """`read_all` as confluent_kafka messages, which have key() and headers() too."""
        records = []
        deadline = time.monotonic() + 4 * TIMEOUT
        with self._consumer() as consumer:
            unread = {p: end for p, (start, end) in _watermarks(consumer, topic).items() if end > start}
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in unread])
            while unread:
                assert time.monotonic() < deadline, f"{topic} was not read to its end"
                for record in consumer.consume(1000, 0.02):
                    if not record.error() and record.partition() in unread:
                        records.append(record)
                        if record.offset() + 1 >= unread[record.partition()]:
                            del unread[record.partition()]
        return sorted(records, key=lambda record: (record.partition(), record.offset()))

    def committed(self, group, topic):
        """{partition: offset}, without the partitions for which the group has committed nothing."""
        with self._consumer(group) as consumer:
            asked = [TopicPartition(topic, partition) for partition in _partitions(consumer, topic)]
            found = consumer.committed(asked, TIMEOUT) if asked else []
        return {place.partition: place.offset for place in found if place.offset >= 0}

    def end_offsets(self, topic):
        """{partition: the offset that its next record will get}."""
        with self._consumer() as consumer:
            return {partition: end for partition, (_, end) in _watermarks(consumer, topic).items()}

    def _client_settings(self):
        return {"bootstrap.servers": self.address, "log_level": 0, "retry.backoff.ms": 20}

    def _consumer(self, group="test-reader"):
        settings = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        return closing(Consumer(self._client_settings() | settings | {"fetch.queue.backoff.ms": 10}))


def _partitions(consumer, topic):
    return sorted(consumer.list_topics(topic, TIMEOUT).topics[topic].partitions)


def _watermarks(consumer, topic):
    return {p: _watermarks_of(consumer, TopicPartition(topic, p)) for p in _partitions(consumer, topic)}


def _watermarks_of(consumer, partition):
    """After a restart or an election, metadata names a leader before that broker serves the partition."""

    def from_its_leader():
        try:
            return consumer.get_watermark_offsets(partition, TIMEOUT)
        except KafkaException as error:
            if error.args[0].code() not in _NO_LEADER_YET:
                raise
            consumer.list_topics(partition.topic, TIMEOUT)

    return wait_until(from_its_leader, 2 * TIMEOUT)
