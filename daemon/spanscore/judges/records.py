"""What the judges' internal topics hold."""

from collections.abc import AsyncIterator
from typing import TypeVar

from aiokafka import TopicPartition
from msgspec import Struct

from spanscore.judges.budget import Meter, Reservation
from spanscore.judges.request import JudgeRequest
from spanscore.kafka.consumer import Consumer
from spanscore.kafka.formats import Format
from spanscore.kafka.ranges import read_to
from spanscore.spans.subject import Target
from spanscore.tasks.scores import Judged, Origin

_T = TypeVar("_T")
FORMAT = Format(1)


class Job(Struct, frozen=True):
    id: bytes
    queued_at: float
    origin: Origin
    target: Target
    case: JudgeRequest


class Verdict(Struct, frozen=True):
    """A job that has been paid for."""

    job_id: bytes
    job_offset: int
    result: Judged


class ReservationRecord(Struct, frozen=True):
    """Carries what its writer knew, so that a new reader starts from the last record and not the first."""

    claim: Reservation
    meters: dict[str, Meter]
    meters_before: int
    """The offset of the first claim that `meters` does not include."""


async def read_all(
    consumer: Consumer, partition: TopicPartition, end: int, kind: type[_T]
) -> AsyncIterator[tuple[int, _T]]:
    """Each record's offset and content, from the consumer's position to `end`."""
    async for records in read_to(consumer, partition, end):
        for record in records:
            yield record.offset, FORMAT.decode(record, kind)
