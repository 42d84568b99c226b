"""Plain numbers that the working parts keep, for the metrics and the health checks to read."""

from collections import Counter
from dataclasses import dataclass, field

from spanscore.observe.recent import RecentRecords


@dataclass
class StreamStatus:
    stage: str
    trouble: str | None = "connecting to Kafka"
    """Why Kafka cannot be used now."""
    joined: bool = False
    """It has its partitions, and its place in each is committed."""
    lag: dict[tuple[str, int], int] = field(default_factory=dict)
    """For each topic and partition that is owned, the records that are not yet acknowledged."""
    buffered_bytes: int = 0
    records: int = 0
    record_bytes: int = 0
    lost_records: int = 0
    """Deleted by retention before they were read."""
    rebalances: int = 0
    failed_commits: int = 0

    @property
    def kafka_up(self) -> bool:
        return self.trouble is None

    @property
    def not_ready(self) -> str | None:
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
    recent: RecentRecords = field(default_factory=RecentRecords)


@dataclass
class Reloads:
    succeeded: int = 0
    failed: int = 0
    last_failed: bool = False
    needs_restart: tuple[str, ...] = ()
    """The changed settings that only a restart applies."""
