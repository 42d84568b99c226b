"""The range of record times that a backfill covers."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from aiokafka import ConsumerRecord
from msgspec import Struct

from spanscore.config.values import parse_duration
from spanscore.sources.topics import in_words
from spanscore.util.errors import BadInput


class Period(Struct, frozen=True):
    """In milliseconds: from `since` up to, and without, `until`."""

    since: int
    until: int | None

    def __str__(self) -> str:
        return f"{in_words(self.since)} to {in_words(self.until) if self.until else 'the end of the topics'}"

    def payloads_of(self, records: Iterable[ConsumerRecord]) -> list[bytes]:
        """Producers set record times, so a partition need not be in their order."""
        since, until = self.since, self.until or 2**63
        return [record.value or b"" for record in records if since <= record.timestamp < until]


def parse_period(since: str, until: str | None, now: float) -> Period:
    period = Period(_moment("--since", since, now), None if until is None else _moment("--until", until, now))
    if period.since > now * 1000:
        raise BadInput(f"--since is {since}, which is in the future; a time with no zone is in UTC")
    if period.until is not None and period.until <= period.since:
        raise BadInput(f"--until is {until}, which is not after --since {since}")
    return period


def _moment(option: str, text: str, now: float) -> int:
    with suppress(ValueError):
        return int(max(0, now - parse_duration(text)) * 1000)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.strip())
        return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))
    raise BadInput(
        f"{option} is {text}; write how long ago, as in 24h or 7d, or a time such as 2027-01-02T09:30Z"
    )
