"""The stages that run LLM judges."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from spanscore.stream.parts import Parts
from spanscore.stream.runner import Runner


@asynccontextmanager
async def open_judge_stages(parts: Parts, upstream: Sequence[Runner]) -> AsyncIterator[list[Runner]]:
    yield []
