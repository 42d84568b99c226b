"""Every metric, declared once. They are read from plain numbers when Prometheus asks."""

from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from spanscore.judges.metrics import judge_metrics
from spanscore.observe.status import DaemonStatus
from spanscore.observe.tallies import ERROR_TYPES, Series
from spanscore.spans.otlp import BAD_PAYLOAD_REASONS
from spanscore.tasks.funnel import Skip
from spanscore.util.prometheus import counter, gauge, histogram
from spanscore.windows.stream.metrics import window_metrics

_BINDING = ("task", "evaluator")


def make_registry(status: DaemonStatus) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_StatusCollector(status))
    ProcessCollector(namespace="spanscore", registry=registry)
    return registry


class _StatusCollector(Collector):
    def __init__(self, status: DaemonStatus) -> None:
        self._status = status
        self._version = version("spanscore")

    def collect(self) -> Iterator[Metric]:
        yield gauge("build_info", "The running version.", [([self._version], 1)], ["version"])
        for section in (_funnels, _scores, _evaluators, _intake, _streams, _sinks, _config):
            yield from section(self._status)
        if judges := self._status.judges:
            yield from judge_metrics(judges, self._status.plans.current)
        if router := self._status.router:
            yield from window_metrics(router, self._status.windows)
        for collect in self._status.collectors:
            yield from collect()


def _funnels(status: DaemonStatus) -> Iterator[Metric]:
    for binding in status.plans.current.bindings():
        status.funnels.of(binding.origin)  # A known series starts at 0.
    funnels = status.funnels.items()
    for part, meaning in [
        ("seen", "Spans, traces or sessions that came in."),
        ("scored", "Those whose scores every sink has acknowledged."),
        ("failed", "Those that gave an error result."),
        ("handed_on", "Those left to another stage, or to the partition's next owner."),
    ]:
        yield counter(part, meaning, [(key, getattr(funnel, part)) for key, funnel in funnels], _BINDING)
    skipped = [((*key, reason), funnel.skipped[reason]) for key, funnel in funnels for reason in Skip]
    yield counter(
        "skipped", "Those that were not evaluated, or did not apply.", skipped, [*_BINDING, "reason"]
    )
    pending = [(key, funnel.pending) for key, funnel in funnels]
    yield gauge("pending", "Those being evaluated or delivered.", pending, _BINDING)
    bindings = status.plans.current.bindings()
    silent = [((e.origin.task, e.origin.entry), e in status.silence.silent) for e in bindings]
    yield gauge(
        "scoring_nothing", "1 while an entry has seen traffic and scored none of it.", silent, _BINDING
    )


def _scores(status: DaemonStatus) -> Iterator[Metric]:
    tallies = status.tallies.from_zero(status.plans.current)
    scores = tallies.scores.items()
    yield histogram("score", "Scores.", [(series, s.histogram) for series, s in scores], Series._fields)
    above, below = [(k, s.above_zero) for k, s in scores], [(k, s.below_zero) for k, s in scores]
    yield counter("score_positive", "The sum of positive scores.", above, Series._fields)
    yield counter("score_negative", "The sum of negative scores, without its sign.", below, Series._fields)
    labels = [((*series, label), count) for (series, label), count in tallies.labels.items()]
    yield counter("labels", "Results by label.", labels, [*Series._fields, "label"])
    delays = [([task], tally) for task, tally in tallies.delay_seconds.items()]
    yield histogram("score_delay_seconds", "From a span's end to its score's delivery.", delays, ["task"])
    times = [([name], tally) for name, tally in tallies.call_seconds.items()]
    yield histogram("evaluator_seconds", "The time that one call takes.", times, ["evaluator"])


def _evaluators(status: DaemonStatus) -> Iterator[Metric]:
    errors = {(*key, kind): 0 for key in status.funnels for kind in ERROR_TYPES} | status.tallies.errors
    yield counter("errors", "Error results.", errors.items(), [*_BINDING, "type"])
    suspended = [([name], e.suspended) for name, e in status.plans.current.evaluators.items()]
    yield gauge("evaluator_suspended", "1 while it rests for timing out.", suspended, ["evaluator"])


def _intake(status: DaemonStatus) -> Iterator[Metric]:
    intake = status.intake
    yield counter("spans", "Spans read, apart from our own.", intake.spans)
    yield counter("own_spans", "Spans that carry our scores, come back through a topic.", intake.own_spans)
    yield counter("bad_spans", "Spans that a task wanted and that do not decode.", intake.bad_spans)
    bad = [([reason], intake.bad_records[reason]) for reason in (*BAD_PAYLOAD_REASONS, "corrupt")]
    yield counter("bad_records", "Records that were passed over.", bad, ["reason"])
    yield counter("dead_letters", "Bad records copied to the dead-letter topic.", intake.dead_lettered)


def _streams(status: DaemonStatus) -> Iterator[Metric]:
    streams = status.stages
    for family, name, meaning in [
        (counter, "records", "Kafka records read."),
        (counter, "record_bytes", "Their size, uncompressed."),
        (counter, "lost_records", "Records that retention deleted before they were read."),
        (counter, "rebalances", "Times that partitions were assigned."),
        (counter, "failed_commits", "Commits that did not go through, so that work is repeated."),
        (gauge, "buffered_bytes", "Read, and not yet acknowledged."),
        (gauge, "lag_seconds", "The age of the oldest record that is not yet acknowledged."),
        (gauge, "kafka_up", "1 while a broker answers and the topics exist."),
    ]:
        yield family(name, meaning, [([s.stage], getattr(s, name)) for s in streams], ["stage"])
    lag = [((s.stage, topic, str(number)), n) for s in streams for (topic, number), n in s.lag.items()]
    yield gauge("lag_records", "Records not yet acknowledged.", lag, ["stage", "topic", "partition"])
    tasks = [([task.name], status.task_lag(task)) for task in status.plans.current.tasks]
    yield gauge("task_lag_seconds", "The age of the oldest work that waits for a task.", tasks, ["task"])
    yield gauge(
        "group_conflict", "1 while a member of the group runs other tasks.", status.intake.has_strangers
    )
    topics = [topic for topic in status.topics.by_name.values() if topic.partitions] if status.topics else []
    for family, name, meaning, attribute in [
        (counter, "losses", "Times that it was found deleted, emptied or unreadable.", "losses"),
        (gauge, "lacks_replicas", "1 if it has fewer replicas than it should.", "lacks_replicas"),
        (gauge, "stuck", "1 while a write to it gets no acknowledgement.", "is_stuck"),
    ]:
        yield family(
            f"internal_topic_{name}", meaning, [([t.name], getattr(t, attribute)) for t in topics], ["topic"]
        )


def _sinks(status: DaemonStatus) -> Iterator[Metric]:
    for family, name, meaning in [
        (counter, "delivered", "Scores that the sink acknowledged."),
        (counter, "rejected", "Scores that the sink refused as bad data, and that were passed over."),
        (counter, "orphaned", "Scores passed over because their span never reached the sink."),
        (counter, "retries", "Requests that failed, and were sent again."),
        (gauge, "pending", "Scores that wait for the sink in memory."),
        (gauge, "failing", "1 while the sink's requests fail."),
    ]:
        rows = [([sink], getattr(stats, name)) for sink, stats in status.sinks.items()]
        yield family(f"sink_{name}", meaning, rows, ["sink"])
    lags = [([sink], status.sink_lag(sink)) for sink in status.sinks]
    yield gauge("sink_lag_seconds", "The age of the oldest score that waits for the sink.", lags, ["sink"])


def _config(status: DaemonStatus) -> Iterator[Metric]:
    plan, reloads = status.plans.current, status.reloads
    rates = [((task.name, task.scope), task.sampler.rate) for task in plan.tasks]
    yield gauge("task_sample_ratio", "The share that a task samples.", rates, ["task", "scope"])
    versions = [((e.origin.task, e.origin.entry, e.origin.version), 1) for e in plan.bindings()]
    yield gauge(
        "evaluator_info", "The version that an entry's scores carry.", versions, [*_BINDING, "version"]
    )
    attempts = [(["succeeded"], reloads.succeeded), (["failed"], reloads.failed)]
    yield counter("reloads", "Attempts to reload the config.", attempts, ["outcome"])
    yield gauge(
        "reload_failed", "1 while the files on disk are refused and the old plan runs.", reloads.last_failed
    )
    yield gauge("restart_needed", "Changed settings that only a restart applies.", len(reloads.needs_restart))
