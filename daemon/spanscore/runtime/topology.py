"""Builds the stages that a plan needs, and the topics that join them.

source ─► spans ─► traces ─► sessions
            └────────┴──────────┴─► one stage for each provider's judges
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from spanscore.config.load import Config
from spanscore.evaluators.loading import load_plan
from spanscore.evaluators.sandbox import Sandbox
from spanscore.judges.executor import JudgeExecutor
from spanscore.judges.jobs import JobQueue, JobStage, JudgeTopics
from spanscore.judges.reservations import TopicLog
from spanscore.kafka.internal_topics import InternalTopic, InternalTopics
from spanscore.kafka.producer import Writer
from spanscore.kafka.ranges import RangeReader
from spanscore.runtime.member import Source
from spanscore.runtime.runner import Runner
from spanscore.runtime.scorer import Deliver, Scorer, Watcher
from spanscore.runtime.span_stage import SpanStage
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import LivePlan, assembled_for
from spanscore.windows.stream.partitions import SNAPSHOT_SECONDS, PartitionStates
from spanscore.windows.stream.repartition import close_windows
from spanscore.windows.stream.router import Router
from spanscore.windows.stream.snapshots import Snapshots
from spanscore.windows.stream.stage import WindowStage

_WINDOW_RETENTION_SECONDS = 4 * SNAPSHOT_SECONDS


@dataclass(frozen=True)
class Topology:
    plans: LivePlan
    judges: JudgeExecutor
    funnels: Funnels
    spans: SpanStage
    router: Router | None
    windows: Sequence[WindowStage]
    runners: Sequence[Runner]


@asynccontextmanager
async def open_topology(
    config: Config,
    sandbox: Sandbox,
    writer: Writer,
    deliver: Deliver,
    watchers: Sequence[Watcher],
    max_calls: int | None = None,
) -> AsyncIterator[Topology]:
    """With `max_calls`, as under `dev`, judges are called at once, and their budgets are kept in memory."""
    kafka, providers = config.kafka(), config.settings.providers
    topics = InternalTopics(kafka, writer)
    queued = {name: JudgeTopics.of(name, of, topics) for name, of in providers.items() if max_calls is None}
    async with AsyncExitStack() as stack:
        budgets = await stack.enter_async_context(aclosing(TopicLog(kafka, topics))) if queued else None
        judges = await stack.enter_async_context(JudgeExecutor(providers, max_calls, budgets))
        plans = LivePlan(await load_plan(config, sandbox, judges))
        scorer = Scorer(deliver, Funnels(), watchers, JobQueue(queued).enqueue if queued else None)
        router, windows = _window_stages(config, topics, plans, scorer, stack)
        spans = SpanStage(kafka, plans, scorer, writer, router)

        runner, source = partial(Runner, kafka), Source("spans", kafka.topics, kafka.group, kafka.start)
        runners = [runner(source, spans, topics, duties=[router.aligner.run] if router else [])]
        for stage, topic in windows.items():
            source, flush = Source.internal(f"{stage.scope}s", topic.name), partial(close_windows, topic)
            duties = [stage.aligner.run]
            runners.append(
                runner(source, stage, topics, upstream=runners[-1:], duties=duties, before_draining=flush)
            )
        scoring = tuple(runners)
        for provider, own in queued.items():
            jobs = JobStage(kafka, provider, own, judges, plans, scorer)
            source = Source.internal(f"judges.{provider}", own.jobs.name)
            runners.append(runner(source, jobs, topics, upstream=scoring))
        yield Topology(plans, judges, scorer.funnels, spans, router, list(windows), runners)


def _window_stages(
    config: Config, topics: InternalTopics, plans: LivePlan, scorer: Scorer, stack: AsyncExitStack
) -> tuple[Router | None, dict[WindowStage, InternalTopic]]:
    """Each stage with the topic that it reads. One exists only if a task needs it."""
    if not (scopes := assembled_for(plans.current.tasks)):
        return None, {}
    settings, ranges = config.settings.windows, RangeReader(config.kafka())
    need = partial(topics.need, least_retention=_WINDOW_RETENTION_SECONDS)
    snapshots, sources = Snapshots(need("window-state"), ranges), [need(f"{scope}s") for scope in scopes]
    stages = {}
    for scope, source, onward in zip_longest(scopes, sources, sources[1:]):
        states = stack.enter_context(closing(PartitionStates(ranges, snapshots)))
        stages[WindowStage(scope, settings, plans, scorer, states, source, onward)] = source
    return Router(sources[0], ranges, settings.rules("trace")), stages
