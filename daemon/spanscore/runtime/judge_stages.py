"""The stages that run LLM judges: one for each provider."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from spanscore.judges.jobs import JobQueue, JobStage
from spanscore.judges.reservations import TopicLog
from spanscore.runtime.member import Source
from spanscore.runtime.parts import Parts
from spanscore.runtime.runner import Runner

_CLAIMS_RETENTION_SECONDS = 25 * 3600


@asynccontextmanager
async def open_judge_stages(parts: Parts, upstream: Sequence[Runner]) -> AsyncIterator[list[Runner]]:
    judging = parts.vitals.judging
    if not judging.providers or judging.max_calls is not None:
        yield []
        return
    topic = parts.topics.need("budget", least_retention=_CLAIMS_RETENTION_SECONDS)
    async with aclosing(TopicLog(parts.config.kafka(), topic, parts.writer)) as claims:
        judging.claims = claims
        stages = {provider: JobStage(parts, claims, provider) for provider in judging.providers}
        topics = {provider: stage.topic for provider, stage in stages.items()}
        parts.scorer.hand_on = JobQueue(topics, parts.topics, parts.writer).hand_on
        yield [
            parts.runner(Source.internal(f"judges.{provider}", stage.topic), stage, upstream)
            for provider, stage in stages.items()
        ]
