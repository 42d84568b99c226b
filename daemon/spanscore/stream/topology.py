"""Which stages a plan needs, and which topics join them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from spanscore.config.load import Config
from spanscore.kafka.writer import Writer
from spanscore.observe.vitals import Vitals
from spanscore.scoring import Scorer
from spanscore.stream.judges import open_judge_stages
from spanscore.stream.parts import Parts
from spanscore.stream.runner import Runner
from spanscore.stream.source import Source
from spanscore.stream.spans import SpanStage
from spanscore.stream.topics import InternalTopics
from spanscore.stream.windows.stages import WindowStages


@asynccontextmanager
async def open_topology(
    config: Config, scorer: Scorer, vitals: Vitals, writer: Writer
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
