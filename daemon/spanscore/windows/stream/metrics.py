"""The metrics of trace and session assembly."""

import time
from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import Metric

from spanscore.util.prometheus import counter, gauge
from spanscore.windows.assembler import EVICTED, TOO_LARGE, Assembler
from spanscore.windows.stream.router import Router
from spanscore.windows.stream.stage import WindowStage

_CLOSED_BY = ("root", "idle", "max_age", "drain", TOO_LARGE, EVICTED)


def window_metrics(router: Router, stages: Sequence[WindowStage]) -> Iterator[Metric]:
    outcomes = [([outcome], count) for outcome, count in router.outcomes.items()]
    yield counter("window_spans", "Spans, by whether they were sent on to a trace.", outcomes, ["outcome"])
    closed = [((s.scope, reason), s.closed[reason]) for s in stages for reason in _CLOSED_BY]
    yield counter("windows_closed", "Traces and sessions that closed.", closed, ["scope", "closed_by"])
    ignored = [
        ((s.scope, reason), s.ignored[reason]) for s in stages for reason in ("late", "late_logs", "repeated")
    ]
    yield counter(
        "window_items_ignored",
        "Spans, log records and turns that joined no window.",
        ignored,
        ["scope", "reason"],
    )
    ids = [([outcome], stages[0].session_ids[outcome]) for outcome in ("found", "missing")]
    yield counter(
        "session_ids", "Traces with a model call, by whether they name a session.", ids, ["outcome"]
    )
    lost = [([s.scope], s.states.lost) for s in stages]
    yield counter("window_states_lost", "Partitions whose open windows retention deleted.", lost, ["scope"])
    stalled = [([s.scope], s.stalled_seconds) for s in stages]
    yield gauge("window_clock_stalled_seconds", "Since the lowest watermark last moved.", stalled, ["scope"])

    def of_assemblers(
        name: str,
        meaning: str,
        read: Callable[[Assembler], float],
        combine: Callable[[list[float]], float] = sum,
    ) -> Metric:
        return gauge(
            name, meaning, [([s.scope], combine([0, *map(read, s.assemblers)])) for s in stages], ["scope"]
        )

    yield of_assemblers("windows_open", "Traces and sessions that are open.", lambda a: len(a.state.open))
    yield of_assemblers(
        "window_items_waiting", "Items ahead of the watermark.", lambda a: len(a.state.waiting)
    )
    yield of_assemblers("window_content_bytes", "The content of open windows.", lambda a: a.state.size)
    yield of_assemblers(
        "window_fill_ratio", "The fullest partition's use of its limits.", lambda a: a.fill, max
    )
    yield of_assemblers("window_clock_lag_seconds", "The age of the lowest watermark.", _watermark_age, max)


def _watermark_age(assembler: Assembler) -> float:
    return time.time() - assembler.state.now / 1000 if assembler.state.now else 0
