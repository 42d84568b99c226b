"""Says in words how the daemon is doing."""

from collections.abc import Iterator
from dataclasses import dataclass

from spanscore.observe.status import DaemonStatus
from spanscore.util.wording import plural


@dataclass(frozen=True)
class Check:
    name: str
    value: str
    detail: str
    tone: str = "good"


def checks(status: DaemonStatus, spans_per_second: float) -> list[Check]:
    return [_intake(status, spans_per_second), _kafka(status), _lag(status), *_sinks(status), _config(status)]


def _intake(status: DaemonStatus, per_second: float) -> Check:
    intake = status.intake
    bad = {"bad record": intake.bad_records.total(), "bad span": intake.bad_spans}
    rate = f"{per_second:,.0f} a second" if per_second >= 10 else f"{per_second:.1f} a second"
    detail = ", ".join([rate, *(plural(count, noun) for noun, count in bad.items() if count)])
    if not intake.spans and not any(bad.values()):
        return Check("Spans", "0", "waiting for the first", "muted")
    return Check("Spans", f"{intake.spans:,}", detail, "warn" if any(bad.values()) else "good")


def _kafka(status: DaemonStatus) -> Check:
    if trouble := next((stream.trouble for stream in status.stages if stream.trouble), None):
        return Check("Kafka", "Not connected", trouble, "bad")
    if status.not_ready:
        return Check("Kafka", "Not reading", status.not_ready, "warn")
    return Check("Kafka", "Connected", plural(sum(len(s.lag) for s in status.stages), "partition"))


def _lag(status: DaemonStatus) -> Check:
    lags = [lag for stream in status.stages for lag in stream.lag.values()]
    value = plural(sum(lags), "record") if lags else "Unknown"
    if lost := sum(stream.lost_records for stream in status.stages):
        return Check("Lag", value, f"retention deleted {plural(lost, 'record')} unread", "bad")
    return Check("Lag", value, "not yet acknowledged", "good" if lags else "muted")


def _sinks(status: DaemonStatus) -> Iterator[Check]:
    if not status.sinks:
        yield Check("Sinks", "None", "scores are sent nowhere", "muted")
    for name, stats in status.sinks.items():
        counts = {"waiting": stats.pending, "rejected": stats.rejected, "orphaned": stats.orphaned}
        detail = ", ".join(
            [f"{stats.delivered:,} delivered", *(f"{n:,} {k}" for k, n in counts.items() if n)]
        )
        tone = "bad" if stats.failing else "warn" if stats.rejected or stats.orphaned else "good"
        yield Check(f"Sink {name}", "Failing" if stats.failing else "Working", detail, tone)


def _config(status: DaemonStatus) -> Check:
    reloads = status.reloads
    if reloads.last_failed:
        return Check("Config", "Change refused", "the old plan still runs; the log says why", "bad")
    if reloads.needs_restart:
        return Check("Config", "Restart needed", f"to apply {', '.join(reloads.needs_restart)}", "warn")
    return Check(
        "Config",
        "Current",
        plural(reloads.succeeded, "reload") if reloads.succeeded else "unchanged since the start",
    )
