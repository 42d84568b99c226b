"""The config's sinks for a command that must end: it gives up on one that stays down."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from spanscore.config.settings import Settings
from spanscore.errors import Failed
from spanscore.offline.pipeline import Listener
from spanscore.scoring import Deliver
from spanscore.sinks.delivery import Delivery
from spanscore.tasks.scores import Scores


@asynccontextmanager
async def open_sinks(settings: Settings, listener: Listener, patience: float = 60) -> AsyncIterator[Deliver]:
    async with Delivery(settings.sinks, settings.kafka) as delivery:
        try:
            yield partial(_deliver, delivery, patience)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
    for name, stats in delivery.stats.items():
        if stats.rejected or stats.orphaned:
            listener.noted(
                f"the {name} sink rejected {stats.rejected:,} scores, and has no span for {stats.orphaned:,}"
            )


def has_sinks(settings: Settings) -> bool:
    return any(sink is not None for _, sink in settings.sinks)


async def _deliver(delivery: Delivery, patience: float, scores: Scores) -> None:
    sending = asyncio.create_task(delivery.deliver(scores))
    try:
        while not sending.done():
            before = {name: stats.delivered for name, stats in delivery.stats.items()}
            await asyncio.wait([sending], timeout=patience)
            for name, stats in delivery.stats.items():
                if not sending.done() and stats.failing and stats.delivered == before[name]:
                    raise Failed(f"the {name} sink has taken no score for {patience:g} s; the log says why")
        sending.result()
    finally:
        sending.cancel()
