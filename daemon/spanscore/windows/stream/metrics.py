"""What can be seen of the traces and sessions that are being assembled."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import structlog
from prometheus_client.core import Metric

from spanscore.spans.subject import Scope
from spanscore.util.prometheus import counter, gauge
from spanscore.windows.assembler import EVICTED, TOO_LARGE, Assembler
from spanscore.windows.routing import Routing

_REASONS = ("root", "idle", "max_age", "drain", TOO_LARGE, EVICTED)
_STALL_SECONDS = 60

log = structlog.get_logger()


@dataclass
class RoutedSpans:
    outcomes: Counter[str] = field(default_factory=lambda: Counter(routed=0, not_sampled=0, bad_span=0))

    def add(self, routing: Routing) -> None:
        self.outcomes.update(routed=routing.routed, not_sampled=routing.not_sampled, bad_span=routing.bad)


@dataclass
class WindowStatus:
    scope: Scope
    assemblers: Sequence[Assembler] = ()
    closed: Counter[str] = field(default_factory=Counter)
    passed_over: Counter[str] = field(default_factory=Counter)
    lost_states: int = 0
    _slowest: tuple[int, str] | None = None
    _moved_at: float = field(default_factory=time.monotonic)
    _warned: bool = False

    @property
    def stalled_seconds(self) -> float:
        return time.monotonic() - self._moved_at if self.assemblers else 0

    def update(self) -> None:
        for assembler in self.assemblers:
            self.passed_over += assembler.counts
            assembler.counts.clear()
        slowest = min((assembler.slowest for assembler in self.assemblers), default=None)
        if slowest != self._slowest or slowest is None:
            self._slowest, self._moved_at, self._warned = slowest, time.monotonic(), False
        elif self.stalled_seconds > _STALL_SECONDS and not self._warned:
            self._warned = True
            log.warning(
                "no window closes, as a partition makes no progress", scope=self.scope, waits_for=slowest[1]
            )


def window_metrics(routed: RoutedSpans, statuses: Sequence[WindowStatus]) -> Iterator[Metric]:
    outcomes = [([outcome], count) for outcome, count in routed.outcomes.items()]
    yield counter("window_spans", "Spans, by whether they were sent on to a trace.", outcomes, ["outcome"])
    closed = [((s.scope, reason), s.closed[reason]) for s in statuses for reason in _REASONS]
    yield counter("windows_closed", "Traces and sessions that closed.", closed, ["scope", "closed_by"])
    passed = [((s.scope, reason), s.passed_over[reason]) for s in statuses for reason in ("late", "repeated")]
    yield counter(
        "window_items_ignored", "Spans and turns that joined no window.", passed, ["scope", "reason"]
    )
    lost = [([s.scope], s.lost_states) for s in statuses]
    yield counter("window_states_lost", "Partitions whose open windows retention deleted.", lost, ["scope"])
    stalled = [([s.scope], s.stalled_seconds) for s in statuses]
    yield gauge("window_clock_stalled_seconds", "Since the slowest clock last moved.", stalled, ["scope"])
    yield from _of_states(statuses)


def _of_states(statuses: Sequence[WindowStatus]) -> Iterator[Metric]:
    now = time.time()
    held = {status.scope: status.assemblers for status in statuses}
    for name, meaning, read in [
        ("windows_open", "Traces and sessions that are open.", lambda a: len(a.state.open)),
        (
            "window_items_waiting",
            "Spans and turns that are ahead of the clock.",
            lambda a: len(a.state.waiting),
        ),
        (
            "window_content_bytes",
            "The content of open windows, which windows.max_disk bounds.",
            lambda a: a.state.size,
        ),
    ]:
        yield gauge(name, meaning, [([scope], sum(map(read, of))) for scope, of in held.items()], ["scope"])
    fills = [([scope], max((a.fill for a in of), default=0)) for scope, of in held.items()]
    yield gauge(
        "window_fill_ratio", "The fullest partition's use of its limits. At 1 it evicts.", fills, ["scope"]
    )
    lags = [
        ([scope], max((now - a.state.now / 1000 for a in of if a.state.now), default=0))
        for scope, of in held.items()
    ]
    yield gauge(
        "window_clock_lag_seconds", "How far the slowest clock is behind the present.", lags, ["scope"]
    )
