"""Asks the broker how far behind we are. aiokafka only logs a lost broker, so this is how we learn of it."""

import asyncio
import time
from contextlib import suppress

import structlog
from aiokafka.errors import KafkaConnectionError, KafkaError

from spanscore.kafka.consumer import Consumer
from spanscore.runtime.member import Member, Source
from spanscore.runtime.status import StreamStatus
from spanscore.util.waiting import within

_PATIENCE_SECONDS = 30


class Stall:
    def __init__(self) -> None:
        self._records = -1
        self._since = 0.0

    def has_lasted(self, now: float, records_read: int, *, could_read: bool) -> bool:
        """`could_read`: there are records beyond our position, and nothing of ours holds them back."""
        if records_read != self._records or not could_read:
            self._records, self._since = records_read, now
        return now - self._since > _PATIENCE_SECONDS


_INTERVAL_SECONDS = 1
_INTERNAL_SECONDS = 3
"""An idle source's clock moves only when we ask. No clock waits for the ends of our own topics."""
_ANSWER_SECONDS = 5
_RECONNECT_SECONDS = 20
"""After this long the configured brokers are tried afresh, as the known ones may all have moved."""

log = structlog.get_logger()


async def watch_broker(consumer: Consumer, member: Member, source: Source, status: StreamStatus) -> None:
    last_answer, stall = time.monotonic(), Stall()
    while True:
        if await within(_ANSWER_SECONDS, consumer.refresh_metadata()):
            last_answer = time.monotonic()
            missing = [topic for topic in source.topics if not consumer.partitions_for_topic(topic)]
            report(status, f"topic {missing[0]} does not exist, or may not be read" if missing else None)
            await _measure_lag(consumer, member, status)
            if stall.has_lasted(last_answer, status.records, could_read=member.could_read()):
                raise KafkaError("records are waiting, and the connection delivers none")
        elif time.monotonic() - last_answer > _RECONNECT_SECONDS:
            raise KafkaConnectionError("no broker answers")
        else:
            report(status, "no broker answers")
        is_calm = source.is_internal and not status.trouble
        await within(_INTERNAL_SECONDS if is_calm else _INTERVAL_SECONDS, member.began.wait())
        member.began.clear()


def report(status: StreamStatus, trouble: str | None) -> None:
    if trouble and trouble != status.trouble:
        log.error("Kafka cannot be used; trying again", stage=status.stage, cause=trouble)
    elif status.trouble and not trouble:
        log.info("connected to Kafka", stage=status.stage)
    status.trouble = trouble


async def _measure_lag(consumer: Consumer, member: Member, status: StreamStatus) -> None:
    if (assignment := member.assignment) is None:
        return
    done, asked_at = assignment.offsets.acknowledged, time.time_ns() // 10**6
    with suppress(TimeoutError, KafkaError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            ends = await consumer.end_offsets(list(done))
        member.reader.ends = {partition: (end, asked_at) for partition, end in ends.items()}
        if assignment is member.assignment:
            status.lag = {(p.topic, p.partition): max(0, end - done[p].offset) for p, end in ends.items()}
