"""Hands scores to every configured sink, or to the sink's overflow queue where it is behind."""

import os
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from typing import Any, Protocol, Self

from spanscore.config.kafka import Cluster
from spanscore.config.sinks import Sinks
from spanscore.sinks.chunks import Receipt, Wait
from spanscore.sinks.contract import Encoded, Encoding, Sink
from spanscore.sinks.outbox import Outbox
from spanscore.sinks.status import SinkStats
from spanscore.tasks.scores import Scores, Shortfall, has_failed

_SLICE = 512
"""How many targets are encoded together. A slice that outgrows a request must be encoded again."""
_PATIENCE_SECONDS = 1.0
_REFUSED_SECONDS = 10.0
"""How long scores that their queue refused wait in memory, before it is asked again."""


class SinkQueues(Protocol):
    def takes_scores(self, sink: str, /) -> bool: ...

    async def put_scores(
        self, sink: str, scores: Scores, issued_at: float, is_counted: bool, /
    ) -> list[Scores]:
        """Queues scores, and returns those that it cannot. With `is_counted`, delivery counts as scoring."""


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
                is_late = partial(self._is_late, name, queues) if queues else None
                receipt = receipts[outbox] = Receipt(takes_back=is_late)
                if queues and outbox.is_behind and queues.takes_scores(name):
                    receipt.returned.append(wanted)
                    continue
                if (encoding := outbox.sink.encoding) not in encoded:
                    encoded[encoding] = _encoded(wanted, encoding)
                outbox.post(encoded[encoding], receipt)
                stack.callback(outbox.release, receipt)
            for receipt in receipts.values():
                if receipt.outstanding:
                    await receipt.complete
        queued: set[bytes] = set()
        for outbox, receipt in receipts.items():
            if queues and receipt.returned:
                await _queue_returned(outbox, receipt, queues, queued)
        rejected = max([receipt.rejected for receipt in receipts.values()], default=0)
        return _shortfall(scores, rejected, queued) if rejected or queued else None

    async def redeliver(
        self, sink: str, scores: Scores, receipt: Receipt, is_counted: bool, queues: SinkQueues
    ) -> Shortfall:
        """Delivers scores from a sink's queue. Those that the receipt takes back go to the queue's end."""
        outbox = self._outboxes[sink]
        await _wait_for(outbox, [await outbox.still_lacking(scores)], receipt)
        queued = set() if is_counted or not receipt.returned else _identities([scores])
        await _queue_returned(outbox, receipt, queues, queued)
        return _shortfall(scores, receipt.rejected, queued)

    def _is_late(self, name: str, queues: SinkQueues, wait: Wait, seconds: float) -> bool:
        """Whether to queue waiting scores. A lone sink that is only busy leaves its backlog in Kafka."""
        sink = self._outboxes[name].sink
        if wait is Wait.TURN:
            seconds = seconds - sink.linger[0] if len(self._outboxes) > 1 or sink.is_digest else 0
        patience = _PATIENCE_SECONDS / 2 if wait is Wait.RETRY else _PATIENCE_SECONDS
        return seconds > patience and queues.takes_scores(name)


async def _queue_returned(outbox: Outbox, receipt: Receipt, queues: SinkQueues, queued: set[bytes]) -> None:
    """Queues the scores that were taken back, and notes them in `queued`, so only one sink counts each."""
    put, is_open = partial(queues.put_scores, outbox.name), partial(queues.takes_scores, outbox.name)
    returned = receipt.returned
    while returned:
        refused: list[Scores] = []
        for scores in returned:
            new = scores.only(lambda target: target.identity not in queued)
            known = scores.only(lambda target: target.identity in queued)
            left = await put(new, receipt.issued_at, True)
            queued.update(_identities([new]) - _identities(left))
            refused += left + await put(known, receipt.issued_at, False)
        again = Receipt(receipt.issued_at, lambda _, seconds: seconds > _REFUSED_SECONDS and is_open())
        await _wait_for(outbox, refused, again)
        receipt.rejected += again.rejected
        returned = again.returned


def _shortfall(scores: Scores, rejected: int, queued: set[bytes]) -> Shortfall:
    """Counts the rejected and the queued calls. Errors never count as queued, so no outage hides them."""
    outcomes = scores.only(lambda target: target.identity in queued).outcomes if queued else []
    waiting = len(outcomes) - sum(map(has_failed, outcomes))
    return Shortfall(min(rejected, len(scores) - waiting), waiting)


def _identities(parts: list[Scores]) -> set[bytes]:
    return {target.identity for scores in parts for target in scores.targets}


async def _wait_for(outbox: Outbox, parts: list[Scores], receipt: Receipt) -> None:
    outbox.post([each for part in parts if part for each in _encoded(part, outbox.sink.encoding)], receipt)
    try:
        if receipt.outstanding:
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
