"""Hands scores to every configured sink."""

import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack
from typing import Any, Self

from spanscore.config.kafka import Cluster
from spanscore.config.sinks import Sinks
from spanscore.sinks.chunks import slices
from spanscore.sinks.contract import Encoded, Encoding, Sink, SinkUnusable
from spanscore.sinks.outbox import Outbox
from spanscore.sinks.status import SinkStats
from spanscore.tasks.scores import Scores

__all__ = ["Delivery", "SinkStats", "SinkUnusable"]

_SLICE = 512
"""Targets encoded together: few enough that they seldom outgrow a request and must be encoded again."""


class Delivery:
    """Entering connects to nothing, and raises SinkUnusable for a sink that can never work."""

    def __init__(self, sinks: Sinks, cluster: Cluster | None) -> None:
        self._settings = sinks
        self._cluster = cluster
        self._outboxes: list[Outbox] = []
        self.stats: dict[str, SinkStats] = {}
        """By the sink's name. Filled on entering."""

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for name, sink in _configured(self._settings, self._cluster):
                outbox = Outbox(name, sink)
                await stack.enter_async_context(outbox.sending())
                self._outboxes.append(outbox)
                self.stats[name] = outbox.status.stats
            self._opened = stack.pop_all()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        """Waits for nothing: calls of `deliver` that are still out are cancelled."""
        await self._opened.__aexit__(*exception)

    async def deliver(self, scores: Scores) -> None:
        """Returns once every sink has acknowledged or passed over every score. Cancelling withdraws them."""
        if not scores:
            return
        parts = slices(scores, _SLICE)
        encoded: dict[Encoding, list[Encoded]] = {}
        receipts = []
        with ExitStack() as stack:
            for outbox in self._outboxes:
                if (encoding := outbox.sink.encoding) not in encoded:
                    encoded[encoding] = [Encoded(part, encoding(part)) for part in parts]
                receipts.append(outbox.post(encoded[encoding]))
                stack.callback(outbox.release, receipts[-1])
            for receipt in receipts:
                await receipt.complete


def _configured(sinks: Sinks, cluster: Cluster | None) -> Iterator[tuple[str, Sink]]:
    """Imports only the client libraries that are in use."""
    if sinks.file:
        from spanscore.sinks.file import File

        yield "file", File(sinks.file)
    if sinks.kafka:
        from spanscore.sinks.kafka import KafkaTopic

        yield "kafka", KafkaTopic(sinks.kafka, cluster)
    if sinks.otlp:
        from spanscore.sinks.otlp.sink import otlp_sinks

        yield from otlp_sinks(sinks.otlp, os.environ)
    if sinks.phoenix:
        from spanscore.sinks.phoenix import Phoenix

        yield "phoenix", Phoenix(sinks.phoenix)
    if sinks.langfuse:
        from spanscore.sinks.langfuse import Langfuse

        yield "langfuse", Langfuse(sinks.langfuse)
