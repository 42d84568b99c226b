"""Plain numbers that the working parts keep, for the metrics and the health checks to read."""

import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import structlog

from spanscore.kafka.reader import ReadCounts

_MOST_BYTES = 2 * 2**20
_MOST_RECORDS = 200

log = structlog.get_logger()


class RecentRecords:
    """The latest records, kept so that the status page can preview tasks on live spans."""

    def __init__(self) -> None:
        self._payloads: deque[bytes] = deque()
        self._size = 0

    def add(self, payload: bytes) -> None:
        if len(payload) > _MOST_BYTES:
            return
        self._payloads.append(payload)
        self._size += len(payload)
        while self._size > _MOST_BYTES or len(self._payloads) > _MOST_RECORDS:
            self._size -= len(self._payloads.popleft())

    def __iter__(self) -> Iterator[bytes]:
        """Newest first."""
        return iter(list(reversed(self._payloads)))


@dataclass
class StreamStatus(ReadCounts):
    stage: str
    trouble: str | None = "connecting to Kafka"
    """Why Kafka cannot be used now."""
    joined: bool = False
    """It has its partitions, and its start in each is committed."""
    lag: dict[tuple[str, int], int] = field(default_factory=dict)
    """For each topic and partition that is owned, the records that are not yet acknowledged."""
    behind_since: int | None = None
    """When the oldest of those was written, in epoch ms."""
    is_optional: bool = False
    """It runs only while its queue holds work, so readiness does not wait for it."""
    buffered_bytes: int = 0
    rebalances: int = 0
    failed_commits: int = 0

    def report(self, trouble: str | None) -> None:
        if trouble and trouble != self.trouble:
            log.error("Kafka cannot be used; trying again", stage=self.stage, cause=trouble)
        elif self.trouble and not trouble:
            log.info("connected to Kafka", stage=self.stage)
        self.trouble = trouble

    def left(self) -> None:
        self.joined, self.lag = False, {}

    @property
    def lag_seconds(self) -> float:
        return max(0, time.time() - self.behind_since / 1000) if self.behind_since else 0

    @property
    def kafka_up(self) -> bool:
        return self.trouble is None

    @property
    def not_ready(self) -> str | None:
        if self.is_optional:
            return None
        return self.trouble or (None if self.joined else "joining the consumer group")


@dataclass
class Intake:
    """What became of the source's records before any task saw them."""

    spans: int = 0
    bad_spans: int = 0
    own_spans: int = 0
    bad_records: Counter[str] = field(default_factory=Counter)
    """By reason."""
    dead_lettered: int = 0
    has_strangers: bool = False
    """Another member of the group runs other tasks, so each scores only its own partitions' share."""
    recent: RecentRecords = field(default_factory=RecentRecords)
    recent_logs: RecentRecords = field(default_factory=RecentRecords)


@dataclass
class Reloads:
    succeeded: int = 0
    failed: int = 0
    problems: tuple[str, ...] = ()
    """Why the files on disk are refused, if they are."""
    needs_restart: tuple[str, ...] = ()
    """The changed settings that only a restart applies."""

    @property
    def last_failed(self) -> bool:
        return bool(self.problems)
