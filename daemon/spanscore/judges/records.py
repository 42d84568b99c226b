"""Format 1 of the judges' internal topics.

These names are on the wire: add fields with defaults at the end, and never rename or reorder one.
"""

from collections.abc import AsyncIterator
from typing import Any, Self, TypeVar

from aiokafka import TopicPartition
from msgspec import Struct

from spanscore.judges.audit import Audits, Drift, Guess
from spanscore.judges.budget import Amounts, Limits, Meter, Refund, Reservation
from spanscore.judges.question import Question
from spanscore.judges.request import JudgeConfig, JudgeRequest
from spanscore.kafka.consumer import Consumer
from spanscore.kafka.formats import Format
from spanscore.kafka.ranges import read_range
from spanscore.tasks.records import StoredOrigin, StoredResult, StoredTarget

_T = TypeVar("_T")
FORMAT = Format(1)


class StoredLimits(Struct):
    calls: int | None
    tokens: int | None
    pace: bool

    @classmethod
    def of(cls, limits: Limits) -> Self:
        return cls(limits.calls, limits.tokens, limits.pace)

    def load(self) -> Limits:
        return Limits(self.calls, self.tokens, self.pace)


class StoredQuestion(Struct):
    model: str
    wording: tuple[str, ...]
    variables: tuple[str, ...]
    choices: dict[str, float] | None
    range: tuple[float, float] | None
    max_output_tokens: int
    options: dict[str, Any]

    @classmethod
    def of(cls, q: Question) -> Self:
        return cls(q.model, q.wording, q.variables, q.choices, q.range, q.max_output_tokens, q.options)

    def load(self) -> Question:
        answers = self.choices, self.range
        return Question(
            self.model, self.wording, self.variables, *answers, self.max_output_tokens, self.options
        )


class StoredJudgeConfig(Struct):
    judge: str
    provider: str
    question: StoredQuestion
    limits: StoredLimits
    price: tuple[float, float] | None
    redact: tuple[str, ...]
    max_prompt_size: int
    may_grow_output: bool = False


class StoredGuess(Struct):
    student: str
    agreement: float
    label: str
    score: float
    audit_rate: float | None


class StoredRequest(Struct):
    terms: StoredJudgeConfig  # Like `case` and `claim` below, it keeps the name that 0.1.0 wrote.
    texts: dict[str, str]
    has_student: bool = False
    guess: StoredGuess | None = None

    @classmethod
    def of(cls, request: JudgeRequest) -> Self:
        c, g = request.config, request.guess
        asked = c.judge, c.provider, StoredQuestion.of(c.question), StoredLimits.of(c.limits)
        config = StoredJudgeConfig(*asked, c.price, c.redact, c.max_prompt_size, c.may_grow_output)
        guess = StoredGuess(g.student, g.agreement, g.label, g.score, g.audit_rate) if g else None
        return cls(config, request.texts, request.has_student, guess)

    def load(self) -> JudgeRequest:
        c, g = self.terms, self.guess
        asked = c.judge, c.provider, c.question.load(), c.limits.load()
        config = JudgeConfig(*asked, c.price, c.redact, c.max_prompt_size, c.may_grow_output)
        guess = Guess(g.student, g.agreement, g.label, g.score, g.audit_rate) if g else None
        return JudgeRequest(config, self.texts, self.has_student, guess)


class JobRecord(Struct):
    id: bytes
    queued_at: float
    origin: StoredOrigin
    target: StoredTarget
    case: StoredRequest


class VerdictRecord(Struct):
    """A job that has been paid for."""

    job_id: bytes
    job_offset: int
    result: StoredResult
    kept_share: float = 1.0
    """The share of jobs that thinning kept when this one was called."""


class StoredReservation(Struct):
    judge: str
    at: float
    limits: StoredLimits
    wanted: tuple[int, int]
    one_call: tuple[int, int]
    refund: tuple[bytes, int] | None
    demand: int = 0
    audits: tuple[str, float, bytes] | None = None

    @classmethod
    def of(cls, r: Reservation) -> Self:
        refund = r.refund and (r.refund.id, r.refund.tokens)
        audits = r.audits and (r.audits.student, r.audits.agreement, r.audits.agreed)
        amounts = _pair(r.wanted), _pair(r.one_call)
        return cls(r.judge, r.at, StoredLimits.of(r.limits), *amounts, refund, r.demand, audits)

    def load(self) -> Reservation:
        amounts = Amounts(*self.wanted), Amounts(*self.one_call)
        refund, audits = self.refund and Refund(*self.refund), self.audits and Audits(*self.audits)
        return Reservation(self.judge, self.at, self.limits.load(), *amounts, refund, self.demand, audits)


class StoredMeter(Struct):
    at: float
    today: tuple[int, int]
    recent: tuple[float, float]
    refunds: tuple[bytes, ...]
    demand: float = 0.0
    drift: tuple[str, float] = ("", 0.0)

    @classmethod
    def of(cls, meter: Meter) -> Self:
        drift = meter.drift.student, meter.drift.evidence
        return cls(meter.at, _pair(meter.today), meter.recent, meter.refunds, meter.demand, drift)

    def load(self) -> Meter:
        return Meter(
            self.at, Amounts(*self.today), self.recent, self.refunds, self.demand, Drift(*self.drift)
        )


class ReservationRecord(Struct):
    """Holds the meters as its writer knew them, so that a new reader can start from the last record."""

    claim: StoredReservation
    meters: dict[str, StoredMeter]
    meters_before: int
    """The offset of the first reservation that `meters` does not include."""


def _pair(amounts: Amounts) -> tuple[int, int]:
    return amounts.calls, amounts.tokens


async def read_all(
    consumer: Consumer, partition: TopicPartition, start: int, end: int, kind: type[_T]
) -> AsyncIterator[tuple[int, _T]]:
    """Each record's offset and content, from `start` up to `end`. A corrupt batch is logged and skipped."""
    async for records in read_range(consumer, partition, start, end, skip_unreadable=True):
        for record in records:
            yield record.offset, FORMAT.decode(record, kind)
