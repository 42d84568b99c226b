"""How a sink is doing, as numbers for the metrics and as rare log lines."""

import time
from collections import defaultdict
from dataclasses import dataclass

import structlog

from spanscore.util.waiting import Throttle


@dataclass
class SinkStats:
    """All but `retries` and `failing` count scores."""

    delivered: int = 0
    rejected: int = 0
    """Refused as bad data, and passed over."""
    orphaned: int = 0
    """Passed over because their span, trace or session never reached the sink."""
    pending: int = 0
    retries: int = 0
    """Requests that failed and will be repeated."""
    failing: bool = False


class SinkStatus:
    def __init__(self, sink_name: str) -> None:
        self.stats = SinkStats()
        self.failing_at = 0.0
        """When it was last known to be failing."""
        self._retrying: set[int] = set()
        self._log = structlog.get_logger(sink=sink_name)
        self._reason: str | None = None
        self._complaints: dict[str, Throttle] = defaultdict(lambda: Throttle(per_second=1 / 60, burst=1))

    def failed(self, request: object, reason: str) -> None:
        self.stats.retries += 1
        self.stats.failing, self.failing_at = True, time.time()
        self._retrying.add(id(request))
        if reason != self._reason:
            self._reason = reason
            self._log.warning("sink is failing; its scores wait", reason=reason)

    def withdrawn(self, request: object) -> None:
        self._retrying.discard(id(request))

    def answered(self, request: object) -> None:
        """A sink fails for as long as any of its requests does."""
        self.withdrawn(request)
        if self.stats.failing:
            self.failing_at = time.time()
            if not self._retrying:
                self.stats.failing, self._reason = False, None
                self._log.info("sink recovered")

    def rejected(self, count: int, reason: str) -> None:
        self.stats.rejected += count
        self._warn_rarely("sink rejected scores as bad data", reason=reason, total=self.stats.rejected)

    def orphaned(self, count: int) -> None:
        self.stats.orphaned += count
        self._warn_rarely("sink never received the spans of some scores", total=self.stats.orphaned)

    def _warn_rarely(self, event: str, **details: object) -> None:
        if self._complaints[event].allows():
            self._log.warning(event, **details)
