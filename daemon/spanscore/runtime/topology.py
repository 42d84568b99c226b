"""Which stages a plan needs, and which topics join them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from spanscore.config.load import Config
from spanscore.kafka.internal_topics import InternalTopics
from spanscore.kafka.producer import Writer
from spanscore.observe.status import DaemonStatus
from spanscore.runtime.judge_stages import open_judge_stages
from spanscore.runtime.member import Source
from spanscore.runtime.parts import Parts
from spanscore.runtime.runner import Runner
from spanscore.runtime.scorer import Scorer
from spanscore.runtime.span_stage import SpanStage
from spanscore.runtime.window_stages import WindowStages


@asynccontextmanager
async def open_topology(
    config: Config, scorer: Scorer, vitals: DaemonStatus, writer: Writer
) -> AsyncIterator[list[Runner]]:
    kafka = config.kafka()
    async with writer:
        parts = Parts(config, scorer, vitals, writer, InternalTopics(kafka))
        with WindowStages(parts) as windows:
            spans = SpanStage(kafka, vitals.plans, scorer, writer, vitals.intake, windows.router)
            runners = windows.runners(
                parts.runner(Source("spans", kafka.topics, kafka.group, kafka.start), spans)
            )
            async with open_judge_stages(parts, upstream=runners) as judges:
                yield [*runners, *judges]
