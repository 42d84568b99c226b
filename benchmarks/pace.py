"""Sends records at a steady rate, and tells how long each span's score took to reach the sink."""

import statistics
import time
from functools import partial

from confluent_kafka import Producer

from tests.support.otlp_server import spans_of


def send_steadily(kafka, topic: str, records: list[bytes], per_second: float) -> list[float]:
    """Returns when the broker acknowledged each, on the monotonic clock."""
    producer = Producer({"bootstrap.servers": kafka.address, "linger.ms": 1, "log_level": 0})
    partitions = len(producer.list_topics(topic, 30).topics[topic].partitions)
    began, times = time.monotonic(), [0.0] * len(records)

    def acknowledged(number, error, _message):
        assert not error, error
        times[number] = time.monotonic()

    for number, record in enumerate(records):
        while (early := began + number / per_second - time.monotonic()) > 0:
            producer.poll(max(early, 0.001))  # Unlike a sleep, it sees an acknowledgement as that comes.
        producer.produce(
            topic, record, partition=number % partitions, on_delivery=partial(acknowledged, number)
        )
        producer.poll(0)
    assert producer.flush(30) == 0
    return times


def delays(records: list[bytes], times: list[float], server, evaluator: str) -> str:
    sent_at = {
        span.span_id: at for record, at in zip(records, times, strict=True) for span in spans_of(record)
    }
    seconds = [
        request.received_at - sent_at[span.parent_span_id]
        for request in server.accepted
        for span in request.spans
        if span.name.endswith(evaluator)
    ]
    assert len(seconds) == len(sent_at), f"{len(seconds)} of {len(sent_at)} spans were scored"
    cuts = statistics.quantiles(seconds, n=100)
    assert cuts[49] > 0, "most scores came before their records were acknowledged"
    return f"median {cuts[49] * 1000:.0f} ms, 99th percentile {cuts[98] * 1000:.0f} ms"
