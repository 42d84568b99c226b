"""The range of time that --since and --until give."""

from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct

from spanscore.config.values import parse_duration
from spanscore.util.errors import BadInput


class Period(Struct, frozen=True):
    """Epoch milliseconds from `since` up to, and without, `until`."""

    since: int
    until: int | None

    def __str__(self) -> str:
        return f"{in_words(self.since)} to {in_words(self.until) if self.until else 'the end of the topics'}"

    def __contains__(self, time: int) -> bool:
        return self.since <= time < (self.until or 2**63)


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


def in_words(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
