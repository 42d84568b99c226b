"""What the judges' internal topics hold."""

from typing import TypeVar

import msgspec
from aiokafka import ConsumerRecord
from msgspec import Struct

from spanscore.errors import Failed
from spanscore.evaluators.judges.budget import Claim, Meter
from spanscore.evaluators.judges.case import Case
from spanscore.subject import Target
from spanscore.tasks.scores import Judged, Origin

_T = TypeVar("_T")
_FORMAT = b"\x01"
"""Each record is this byte, and then msgpack."""


class Job(Struct, frozen=True):
    id: bytes
    queued_at: float
    origin: Origin
    target: Target
    case: Case


class Verdict(Struct, frozen=True):
    """A job that has been paid for."""

    job_id: bytes
    job_offset: int
    result: Judged


class ClaimRecord(Struct, frozen=True):
    """Carries what its writer knew, so that a new reader starts from the last record and not the first."""

    claim: Claim
    meters: dict[str, Meter]
    meters_before: int
    """The offset of the first claim that `meters` does not include."""


def encode(record: Job | Verdict | ClaimRecord) -> bytes:
    return _FORMAT + msgspec.msgpack.encode(record)


def decode(record: ConsumerRecord, kind: type[_T]) -> _T:
    """Passing over a record would lose a job or forget spending, so one that cannot be read stops us."""
    value = record.value or b""
    try:
        if value[:1] != _FORMAT:
            raise msgspec.DecodeError
        return msgspec.msgpack.decode(memoryview(value)[1:], type=kind)
    except msgspec.DecodeError:
        raise Failed(
            f"offset {record.offset} of {record.topic}, partition {record.partition}, is not in format "
            f"{_FORMAT[0]}; a newer spanscore or another program wrote it"
        ) from None
