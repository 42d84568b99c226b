"""Builds the stages that a plan needs, and the topics that join them.

source ─► spans ─► traces ─► sessions
            └────────┴──────────┴─► a queue for each provider, slow evaluator and failing sink
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from dataclasses import dataclass
from functools import cache, partial
from itertools import starmap, zip_longest

from spanscore.config.kafka import Kafka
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
from spanscore.runtime.overflow.readers import Queue, QueueReaders
from spanscore.runtime.overflow.stages import BUFFER_BYTES, CallStage, ScoreStage
from spanscore.runtime.overflow.writers import QueueWriters
from spanscore.runtime.runner import Duty, Runner
from spanscore.runtime.scorer import Scorer, Watcher
from spanscore.runtime.span_stage import SpanStage
from spanscore.sinks.delivery import Delivery
from spanscore.tasks.funnel import Funnels
from spanscore.tasks.plan import LivePlan, assembled_for
from spanscore.util.waiting import all_of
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
    topics: InternalTopics
    spans: SpanStage
    router: Router | None
    windows: Sequence[WindowStage]
    runners: Sequence[Runner]
    queues: QueueReaders

    @property
    def drained(self) -> bool:
        return self.queues.drained

    async def run(self, stop: asyncio.Event, *, drain: bool = False) -> None:
        await all_of([*(r.run(stop, drain=drain) for r in self.runners), self.queues.run(stop, drain=drain)])

    def drain(self) -> None:
        """Makes `run` return once all that is in the topics is scored, open traces and sessions included."""
        for runner in self.runners:
            runner.drain()
        self.queues.drain()


@asynccontextmanager
async def open_topology(
    config: Config,
    sandbox: Sandbox,
    writer: Writer,
    delivery: Delivery,
    watchers: Sequence[Watcher],
    max_calls: int | None = None,
) -> AsyncIterator[Topology]:
    """With `max_calls`, as under `dev`, nothing is queued, and judges' budgets are kept in memory."""
    kafka, providers = config.kafka(), config.settings.providers
    topics, has_queues = InternalTopics(kafka, writer), max_calls is None
    of_judges = {name: JudgeTopics.of(name, of, topics) for name, of in providers.items() if has_queues}
    async with AsyncExitStack() as stack:
        is_shared = has_queues and config.settings.has_budgets
        budgets = await stack.enter_async_context(aclosing(TopicLog(kafka, topics))) if is_shared else None
        judges = await stack.enter_async_context(JudgeExecutor(providers, max_calls, budgets))
        plans = LivePlan(await load_plan(config, sandbox, judges))
        writers = QueueWriters(topics, plans, delivery.stats, JobQueue(of_judges) if has_queues else None)
        scorer = Scorer(partial(delivery.deliver, queues=writers), Funnels(), watchers, writers)
        router, windows = _window_stages(config, topics, plans, scorer, stack)
        spans = SpanStage(kafka, plans, scorer, writer, router, topics)
        runners = _runners(kafka, topics, spans, router, windows)

        fixed = [
            Queue(f"judges.{name}", own.jobs, JobStage(kafka, name, own, judges, plans, scorer), kafka)
            for name, own in of_judges.items()
        ]
        small = kafka.model_copy(update={"buffer": BUFFER_BYTES})
        for sink, topic in writers.of_sinks.items():
            fixed.append(
                Queue(
                    f"overflow.sink.{sink}", topic, ScoreStage(sink, delivery, writers, scorer.funnels), small
                )
            )

        @cache
        def queue_of(evaluator: str, topic: InternalTopic) -> Queue:
            return Queue(f"overflow.evaluator.{evaluator}", topic, CallStage(evaluator, plans, scorer), small)

        queues = QueueReaders(
            topics, plans, runners, lambda: [*fixed, *starmap(queue_of, writers.of_evaluators().items())]
        )
        yield Topology(plans, judges, scorer.funnels, topics, spans, router, list(windows), runners, queues)


def _runners(
    kafka: Kafka,
    topics: InternalTopics,
    spans: SpanStage,
    router: Router | None,
    windows: Mapping[WindowStage, InternalTopic],
) -> list[Runner]:
    """The source's comes first."""
    duties: list[Duty] = [spans.watch_group, *([router.aligner.run] if router else [])]
    runners = [
        Runner(
            kafka,
            Source("spans", (*kafka.topics, *kafka.log_topics), kafka.group, kafka.start),
            spans,
            topics,
            duties=duties,
        )
    ]
    for stage, topic in windows.items():
        source, flush = Source.internal(f"{stage.scope}s", topic), partial(close_windows, topic)
        runners.append(
            Runner(
                kafka,
                source,
                stage,
                topics,
                upstream=runners[-1:],
                duties=[stage.aligner.run],
                before_draining=flush,
            )
        )
    return runners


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
