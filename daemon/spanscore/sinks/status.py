"""How a sink is doing, as numbers for the metrics and as rare log lines."""

from collections import defaultdict
from dataclasses import dataclass, field

import structlog

from spanscore.util.waiting import Throttle


@dataclass
class SinkStats:
    """The counts are of scores, apart from `retries`."""

    delivered: int = 0
    rejected: int = 0
    """Refused as bad data, and passed over."""
    orphaned: int = 0
    """Passed over because their span, trace or session never reached the sink."""
    pending: int = 0
    """Waiting in memory."""
    retries: int = 0
    """Requests that failed and will be repeated."""
    trouble: str | None = None
    """Why it is failing."""
    last_rejection: str | None = field(default=None, compare=False)
    waiting_since: float | None = field(default=None, compare=False)
    """When the oldest score that waits in memory was first offered, in epoch seconds."""

    @property
    def failing(self) -> bool:
        return self.trouble is not None


class SinkReporter:
    def __init__(self, sink_name: str) -> None:
        self.stats = SinkStats()
        self._log = structlog.get_logger(sink=sink_name)
        self._complaints: dict[str, Throttle] = defaultdict(lambda: Throttle(per_second=1 / 60, burst=3))

    def report(self, trouble: str | None) -> None:
        if trouble and trouble != self.stats.trouble:
            self._warn_rarely("sink is failing; its scores wait", reason=trouble)
        elif self.stats.trouble and not trouble and self._complaints["recovered"].allows():
            self._log.info("sink recovered")
        self.stats.trouble = trouble

    def rejected(self, count: int, reason: str) -> None:
        self.stats.rejected += count
        self.stats.last_rejection = reason
        self._warn_rarely("sink rejected scores as bad data", reason=reason, total=self.stats.rejected)

    def orphaned(self, count: int) -> None:
        self.stats.orphaned += count
        self._warn_rarely("sink never received the spans of some scores", total=self.stats.orphaned)

    def _warn_rarely(self, event: str, **details: object) -> None:
        if self._complaints[event].allows():
            self._log.warning(event, **details)
