"""Says in words how the daemon and each evaluator are doing."""

from collections.abc import Iterator
from dataclasses import dataclass

from spanscore.judges.evaluator import Judge
from spanscore.observe.status import DaemonStatus
from spanscore.tasks.funnel import Funnel, Skip
from spanscore.tasks.plan import Binding
from spanscore.util.wording import percent, period, plural, printable

_BEHIND_SECONDS = 30
_REASON_CHARACTERS = 400
_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Check:
    name: str
    value: str
    detail: str
    tone: str = "good"


def checks(status: DaemonStatus, spans_per_second: float) -> list[Check]:
    return [_intake(status, spans_per_second), _kafka(status), _lag(status), *_sinks(status), _config(status)]


def notices(status: DaemonStatus, binding: Binding, funnel: Funnel) -> Iterator[tuple[str, str]]:
    """Notes on an evaluator's lag, budget and student. Each is a tone, and words to follow its name."""
    evaluator, name = binding.evaluator, binding.origin.evaluator
    if evaluator.suspended:
        yield "bad", "keeps timing out, so its calls wait and are tried one at a time"
    if lag := status.lag_of({f"overflow.evaluator.{name}"}):
        yield "warn", f"has fallen {period(lag)} behind, so its calls wait in its overflow topic"
    has_lease = binding.budget or binding.origin.judged
    if status.judges and has_lease and (kept := status.judges.lease(name).kept_share) < 1:
        yield (
            "accent",
            f"is thinned to {percent(kept)} of the sample by its budget, which the mean allows for",
        )
    elif left_out := funnel.skipped[Skip.BUDGET]:
        yield "accent", f"has left out {plural(left_out, 'case')} to keep to its budget"
    if isinstance(evaluator, Judge) and evaluator.student:
        yield _student(evaluator)


def _student(judge: Judge) -> tuple[str, str]:
    counts = judge.executor.counts[judge.config.judge]
    share = counts.local_answers / (counts.local_answers + counts.calls["answered"] or 1)
    words = f"has a student, which gave {percent(share)} of its answers"
    if audits := counts.audits.total():
        agreed = percent(counts.audits[True] / audits)
        words += f" and agreed with the model in {agreed} of {plural(audits, 'audit')}"
    if judge.student_has_stopped:
        return "warn", f"{words}. That is too seldom, so the student has stopped"
    return "accent", words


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
    if status.intake.has_strangers:
        why = "another member runs other tasks; unless this is a rolling update, change kafka.group"
        return Check("Kafka", "Group conflict", why, "warn")
    topics = status.topics.by_name.values() if status.topics else ()
    if lost := [topic.name for topic in topics if topic.losses]:
        return Check("Kafka", "Connected", f"work was lost in {', '.join(lost)}", "warn")
    return Check("Kafka", "Connected", plural(sum(len(s.lag) for s in status.stages), "partition"))


def _lag(status: DaemonStatus) -> Check:
    stages = status.stages
    if not any(stage.lag for stage in stages) or any(stage.trouble for stage in stages):
        return Check("Lag", "Unknown", "until Kafka is read", "muted")
    slowest = max(stages, key=lambda stage: stage.lag_seconds)
    seconds, records = slowest.lag_seconds, sum(slowest.lag.values())
    if lost := sum(stage.lost_records for stage in stages):
        return Check("Lag", period(seconds), f"retention deleted {plural(lost, 'record')} unread", "bad")
    detail = f"{plural(records, 'record')} in {slowest.stage}" if records else "nothing waits"
    return Check("Lag", period(seconds), detail, "warn" if seconds > _BEHIND_SECONDS else "good")


def _sinks(status: DaemonStatus) -> Iterator[Check]:
    if not status.sinks:
        yield Check("Sinks", "None", "scores are sent nowhere", "muted")
    for name, stats in status.sinks.items():
        counts = {"waiting": stats.pending, "rejected": stats.rejected, "without their span": stats.orphaned}
        lines = [
            ", ".join([f"{stats.delivered:,} delivered", *(f"{n:,} {k}" for k, n in counts.items() if n)])
        ]
        if reason := stats.trouble or stats.last_rejection:
            lines.append(printable(reason, width=_REASON_CHARACTERS))
        if behind := status.lag_of({f"overflow.sink.{name}"}):
            lines.append(f"{period(behind)} of scores wait in its overflow topic")
        if stats.failing:
            value, tone = "Failing", "bad"
        elif stats.rejected or stats.orphaned:
            value, tone = "Dropping some" if stats.delivered else "Dropping all", "warn"
        else:
            value, tone = ("Catching up", "warn") if behind else ("Working", "good")
        yield Check(f"Sink {name}", value, "\n".join(lines), tone)


def _config(status: DaemonStatus) -> Check:
    reloads = status.reloads
    if problems := reloads.problems:
        lines = [printable(problem, width=_REASON_CHARACTERS) for problem in problems[:_PROBLEMS_SHOWN]]
        if len(problems) > len(lines):
            lines.append(f"The log has {len(problems) - len(lines)} more.")
        return Check("Config", "Change refused", "\n".join([*lines, "The old config still runs."]), "bad")
    if reloads.needs_restart:
        return Check("Config", "Restart needed", f"to apply {', '.join(reloads.needs_restart)}", "warn")
    detail = plural(reloads.succeeded, "reload") if reloads.succeeded else "unchanged since the start"
    return Check("Config", "Current", detail)
