"""Hands scores to every configured sink, or to the sink's overflow queue where it is behind."""

import os
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack
from typing import Any, Protocol, Self

from spanscore.config.kafka import Cluster
from spanscore.config.sinks import Sinks
from spanscore.sinks.chunks import Receipt
from spanscore.sinks.contract import Encoded, Encoding, Sink, SinkUnusable
from spanscore.sinks.outbox import Outbox
from spanscore.sinks.status import SinkStats
from spanscore.tasks.scores import Scores, Shortfall

__all__ = ["Delivery", "SinkQueues", "SinkStats", "SinkUnusable"]

_SLICE = 512
"""Targets encoded together: few enough that they seldom outgrow a request and must be encoded again."""
_PATIENCE_SECONDS = 1.0
_REQUEUE_SECONDS = 10.0
"""How long a score that is set aside holds its queue's offsets, before it goes to the queue's end."""


class SinkQueues(Protocol):
    def takes_scores(self, sink: str, /) -> bool: ...

    async def put_scores(
        self, sink: str, scores: Scores, issued_at: float, is_counted: bool, /
    ) -> list[Scores]:
        """Returns those that it cannot take. With `is_counted`, they count as scored on delivery."""


class Delivery:
    """Entering connects to nothing, and raises SinkUnusable for a sink that can never work."""

    def __init__(self, sinks: Sinks, cluster: Cluster | None, trace_url: str | None = None) -> None:
        self._configured = _configured(sinks, cluster, trace_url)
        self._outboxes: dict[str, Outbox] = {}
        self.stats: dict[str, SinkStats] = {}
        """By the sink's name. Filled on entering."""

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            for name, sink in self._configured:
                outbox = self._outboxes[name] = Outbox(name, sink)
                self.stats[name] = outbox.status.stats
                await stack.enter_async_context(outbox.sending())
            self._opened = stack.pop_all()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        """Waits for nothing: calls of `deliver` that are still out are cancelled."""
        await self._opened.__aexit__(*exception)

    async def deliver(self, scores: Scores, queues: SinkQueues | None = None) -> Shortfall | None:
        """Returns once every sink or its queue has every score. Cancelling withdraws them."""
        receipts: dict[Outbox, Receipt] = {}
        encoded: dict[Encoding, list[Encoded]] = {}
        with ExitStack() as stack:
            for name, outbox in self._outboxes.items():
                if not (wanted := outbox.sink.select(scores)):
                    continue
                receipt = receipts[outbox] = Receipt()
                if queues and queues.takes_scores(name):
                    receipt.deadline = time.monotonic() + _PATIENCE_SECONDS + outbox.sink.gathers[0]
                    if outbox.is_behind:
                        receipt.returned.append(wanted)
                        continue
                if (encoding := outbox.sink.encoding) not in encoded:
                    encoded[encoding] = _encoded(wanted, encoding)
                outbox.post(encoded[encoding], receipt)
                stack.callback(outbox.release, receipt)
            for receipt in receipts.values():
                if receipt.outstanding:
                    await receipt.complete
        queued = await _queue_returned(receipts, queues) if queues else 0
        rejected = max([receipt.rejected for receipt in receipts.values()], default=0)
        return Shortfall(min(rejected, len(scores) - queued), queued) if rejected or queued else None

    async def redeliver(
        self, sink: str, scores: Scores, issued_at: float, is_counted: bool, queues: SinkQueues
    ) -> Shortfall:
        """Delivers scores from a sink's queue."""
        outbox = self._outboxes[sink]
        receipt = Receipt(issued_at, time.monotonic() + _REQUEUE_SECONDS, waits_out_failures=True)
        await _wait_for(outbox, scores, receipt)
        for returned in receipt.returned:
            await _put(outbox, returned, issued_at, is_counted, queues)
        queued = min(sum(map(len, receipt.returned)), len(scores))
        return Shortfall(min(receipt.rejected, len(scores) - queued), queued)


async def _queue_returned(receipts: dict[Outbox, Receipt], queues: SinkQueues) -> int:
    """Returns how many calls are queued. One that waits for several sinks is counted by the first."""
    queued: set[bytes] = set()
    for outbox, receipt in receipts.items():
        for returned in receipt.returned:
            new = returned.only(lambda target: target.identity not in queued)
            known = returned.only(lambda target: target.identity in queued)
            queued.update(target.identity for target in new.targets)
            await _put(outbox, new, receipt.issued_at, True, queues)
            await _put(outbox, known, receipt.issued_at, False, queues)
    return len(queued)


async def _put(
    outbox: Outbox, scores: Scores, issued_at: float, is_counted: bool, queues: SinkQueues
) -> None:
    for refused in await queues.put_scores(outbox.name, scores, issued_at, is_counted) if scores else ():
        await _wait_for(outbox, refused, Receipt(issued_at))


async def _wait_for(outbox: Outbox, scores: Scores, receipt: Receipt) -> None:
    outbox.post(_encoded(scores, outbox.sink.encoding), receipt)
    try:
        await receipt.complete
    finally:
        outbox.release(receipt)


def _encoded(scores: Scores, encoding: Encoding) -> list[Encoded]:
    return [Encoded(part, encoding(part)) for part in scores.slices(_SLICE)]


def _configured(sinks: Sinks, cluster: Cluster | None, trace_url: str | None) -> Iterator[tuple[str, Sink]]:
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
    if sinks.webhook:
        from spanscore.sinks.webhook import Webhook

        yield "webhook", Webhook(sinks.webhook, trace_url)
