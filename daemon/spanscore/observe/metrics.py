"""Every metric, declared once. They are read from plain numbers when Prometheus asks."""

from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from spanscore.judges.metrics import judge_metrics
from spanscore.observe.means import SlotSums
from spanscore.observe.stats import Series
from spanscore.observe.status import DaemonStatus
from spanscore.observe.tallies import ERROR_TYPES, Tallies
from spanscore.spans.otlp import BAD_PAYLOAD_REASONS
from spanscore.tasks.funnel import Skip
from spanscore.tasks.plan import Plan
from spanscore.util.prometheus import counter, gauge, histogram
from spanscore.windows.stream.metrics import window_metrics

_BINDING = ("task", "evaluator")
_MEAN = (*_BINDING, "name", "group", "measure")
_FEWEST_FOR_VARIANCE = 20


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
        yield from weighted_metrics(self._status.tallies, self._status.plans.current)
        if judges := self._status.judges:
            yield from judge_metrics(judges, self._status.plans.current)
        if router := self._status.router:
            yield from window_metrics(router, self._status.windows)


def _funnels(status: DaemonStatus) -> Iterator[Metric]:
    funnels = status.funnels.items()
    for part, meaning in [
        ("seen", "Spans, traces or sessions that came in."),
        ("scored", "Those whose scores every sink has acknowledged."),
        ("failed", "Those that gave an error result."),
        ("handed_on", "Those that were queued, or left to the partition's next owner."),
    ]:
        yield counter(part, meaning, [(key, getattr(funnel, part)) for key, funnel in funnels], _BINDING)
    skipped = [((*key, reason), funnel.skipped[reason]) for key, funnel in funnels for reason in Skip]
    yield counter(
        "skipped", "Those that were not evaluated, or did not apply.", skipped, [*_BINDING, "reason"]
    )
    pending = [(key, funnel.pending) for key, funnel in funnels]
    yield gauge("pending", "Those being evaluated or delivered.", pending, _BINDING)
    bindings = status.plans.current.bindings()
    silent = [(b.origin.key, b in status.silence.silent) for b in bindings]
    yield gauge("scoring_nothing", "1 while it has seen traffic and scored none.", silent, _BINDING)


def _scores(status: DaemonStatus) -> Iterator[Metric]:
    counters = [each for tally in status.tallies for each in tally.counters.items()]
    yield histogram(
        "score", "Scores.", [(k, c.histogram) for k, c in counters if c.histogram], Series._fields
    )
    for name, meaning in [
        ("positive", "The sum of positive scores."),
        ("negative", "The sum of negative scores, without its sign."),
    ]:
        sums = [(series, getattr(c.unweighted, name)) for series, c in counters if c.histogram]
        yield counter(f"score_{name}", meaning, sums, Series._fields)
    labels = [((*series, label), count) for series, c in counters for label, count in c.labels.items()]
    yield counter("labels", "Results by label.", labels, [*Series._fields, "label"])
    too_large = [(tally.key, tally.too_large) for tally in status.tallies]
    yield counter("scores_too_large", "Scores that are left out of every sum.", too_large, _BINDING)
    delays = [([task], tally) for task, tally in status.tallies.delay_seconds.items()]
    yield histogram("score_delay_seconds", "From a span's end to its score's delivery.", delays, ["task"])


def weighted_metrics(tallies: Tallies, plan: Plan) -> Iterator[Metric]:
    """The weighted sums from which queries work out means and their intervals."""
    sampled = [
        ((series.task, series.evaluator, series.name, series.group), counters)
        for tally in tallies
        for series, counters in tally.counters.items()
        if series.sample == "sampled"
    ]
    for name, attribute, meaning in [
        ("weight", "weight", "The sum of the weights, each of which is 1 / sample_rate."),
        ("squared_weight", "squared_weight", "The sum of their squares."),
        ("weighted_positive", "positive", "The weighted sum of positive values."),
        ("weighted_negative", "negative", "The weighted sum of negative values, without its sign."),
    ]:
        rows = [((*key, m), getattr(sums, attribute)) for key, c in sampled for m, sums in c.weighted.items()]
        yield counter(name, meaning, rows, _MEAN)
    labels = [((*key, label), weight) for key, c in sampled for label, weight in c.label_weights.items()]
    yield counter("weighted_labels", "The sum of the weights by label.", labels, [*_MEAN[:-1], "label"])
    signs = [
        ((b.origin.task, b.origin.name, measure), sign)
        for b in plan.bindings()
        for measure, sign in (("score", b.quality.sign), ("bad", -1))
    ]
    yield gauge("better", "1 where higher is better, and -1 where lower is.", signs, [*_BINDING, "measure"])
    yield from _variances(tallies, plan)


def _variances(tallies: Tallies, plan: Plan) -> Iterator[Metric]:
    parts = defaultdict(list)
    for binding in plan.bindings():
        for series, stats in tallies.revision(binding).series.items():
            for measure, mean in stats.means.items() if series.sample == "sampled" else ():
                recent = mean.recent
                for group in {series.group, ""}:
                    parts[series.task, series.evaluator, series.name, group, measure].append(recent)
    recents = ((key, SlotSums.of_all(each)) for key, each in parts.items())
    found = [(key, sums.variances()) for key, sums in recents if sums.count >= _FEWEST_FOR_VARIANCE]
    yield gauge("variance", "Of one value, lately.", [(key, own) for key, (own, _) in found], _MEAN)
    shared = [(key, shared) for key, (_, shared) in found]
    yield gauge("covariance", "What the likeness of a session's values adds to the variance.", shared, _MEAN)


def _evaluators(status: DaemonStatus) -> Iterator[Metric]:
    times = [([name], tally) for name, tally in status.tallies.call_seconds.items()]
    yield histogram("evaluator_seconds", "The time that one call takes.", times, ["evaluator"])
    errors = [
        ((*t.key, kind), t.errors[kind]) for t in status.tallies for kind in sorted({*ERROR_TYPES, *t.errors})
    ]
    yield counter("errors", "Error results.", errors, [*_BINDING, "type"])
    suspended = [([name], e.suspended) for name, e in status.plans.current.evaluators.items()]
    yield gauge("evaluator_suspended", "1 while it keeps timing out.", suspended, ["evaluator"])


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
    known = status.topics.by_name.values() if status.topics else ()
    topics = [topic for topic in known if topic.partitions or topic.losses]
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
    versions = [((b.origin.task, b.origin.name, b.origin.version), 1) for b in plan.bindings()]
    yield gauge("evaluator_info", "The version that its scores carry.", versions, [*_BINDING, "version"])
    attempts = [(["succeeded"], reloads.succeeded), (["failed"], reloads.failed)]
    yield counter("reloads", "Attempts to reload the config.", attempts, ["outcome"])
    yield gauge(
        "reload_failed", "1 while the files on disk are refused and the old plan runs.", reloads.last_failed
    )
    yield gauge("restart_needed", "Changed settings that only a restart applies.", len(reloads.needs_restart))
