"""One sink's queue: it gathers chunks into requests, and sees each score through to its end."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager

from tenacity import AsyncRetrying, retry_if_exception_type, wait_random_exponential

from spanscore.sinks.chunks import ExportChunk, Receipt
from spanscore.sinks.contract import Encoded, Rejected, Sink, TooEarly, TryLater
from spanscore.sinks.status import SinkStatus
from spanscore.spans.subject import Target
from spanscore.util.waiting import in_background

_BACKOFF = wait_random_exponential(multiplier=0.2, min=0.05, max=5)
_LONGEST_RETRY_AFTER = 600
_SHORTEST_PARKING, _LONGEST_PARKING = 0.25, 10.0


class Outbox:
    """A request takes whatever has queued up while the ones before it were out, so no timer is needed."""

    def __init__(self, name: str, sink: Sink) -> None:
        self.sink = sink
        self.status = SinkStatus(name)
        self._queue: deque[ExportChunk] = deque()
        self._queued = asyncio.Event()
        self._receipts: set[Receipt] = set()
        self._not_before = 0.0

    def post(self, parts: Sequence[Encoded]) -> Receipt:
        """The caller must hand the receipt to `release`, however its wait ends."""
        receipt = Receipt(sum(part.count for part in parts))
        for part in parts:
            self._enqueue(ExportChunk(part.scores, part.body, receipt).fitted(self.sink))
        self._receipts.add(receipt)
        self.status.stats.pending += receipt.outstanding
        return receipt

    def release(self, receipt: Receipt) -> None:
        self._receipts.discard(receipt)
        if receipt.outstanding:
            self.status.stats.pending -= receipt.outstanding
            receipt.outstanding = 0
            self._queue = deque(_awaited(self._queue))

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        """Sends for as long as the block runs. Whoever still waits for a receipt after it is cancelled."""
        try:
            async with in_background(*(self._keep_sending() for _ in range(self.sink.concurrency))):
                yield
        finally:
            for receipt in self._receipts:
                receipt.complete.cancel()
            await self.sink.aclose()

    def _enqueue(self, chunks: Iterable[ExportChunk]) -> None:
        self._queue.extend(chunks)
        self._queued.set()

    async def _keep_sending(self) -> None:
        while True:
            while not self._queue:
                self._queued.clear()
                await self._queued.wait()
            await self._see_through(self._next_request())

    def _next_request(self) -> list[ExportChunk]:
        request = [self._queue.popleft()]
        room = self.sink.max_request_size - len(request[0].body)
        while self._queue and (room := room - len(self._queue[0].body)) >= 0:
            request.append(self._queue.popleft())
        return request

    async def _see_through(self, request: list[ExportChunk]) -> None:
        retrying = AsyncRetrying(retry=retry_if_exception_type(TryLater), wait=_BACKOFF)
        try:
            dropped: int = await retrying(self._attempt, request)
        except Rejected as rejection:
            await self._split(request, str(rejection))
        except TooEarly as early:
            rest = [part for chunk in request for part in self._park_missing(chunk, early)]
            await self._see_through(rest)
        else:
            count = self._settle(request)
            if dropped := min(dropped, count):
                self.status.rejected(dropped, "partial success")
            self.status.stats.delivered += count - dropped

    async def _attempt(self, request: list[ExportChunk]) -> int:
        while (pause := self._not_before - time.monotonic()) > 0:  # noqa: ASYNC110  It may move meanwhile.
            await asyncio.sleep(pause)
        request[:] = _awaited(request)
        if not request:
            self.status.withdrawn(request)
            return 0
        try:
            dropped = await self.sink.send(request)
        except (Rejected, TooEarly):
            self.status.answered(request)
            raise
        except Exception as error:  # What a sink did not foresee must not lose scores either.
            failure = error if isinstance(error, TryLater) else TryLater(type(error).__name__)
            asked = time.monotonic() + min(failure.retry_after, _LONGEST_RETRY_AFTER)
            self._not_before = max(self._not_before, asked)
            self.status.failed(request, str(failure))
            raise failure from None
        self.status.answered(request)
        return dropped

    async def _split(self, request: list[ExportChunk], reason: str) -> None:
        if parts := request if len(request) > 1 else request[0].halves(self.sink):
            await self._see_through(parts[: len(parts) // 2])
            await self._see_through(parts[len(parts) // 2 :])
        else:
            self.status.rejected(self._settle(request), reason)

    def _park_missing(self, chunk: ExportChunk, early: TooEarly) -> list[ExportChunk]:
        """Sets aside the scores whose targets may yet come, and returns those that can go now."""
        now, scope, issued_at = time.time(), chunk.scores.origin.scope, chunk.receipt.issued_at

        def is_overdue(target: Target) -> bool:
            # After an outage the spans are late too, and a clock that runs ahead must not stretch the wait.
            due = max(min(target.end_ns / 1e9, issued_at), self.status.failing_at)
            return now - due >= early.patience

        for missing in chunk.only(lambda target: early.is_missing(scope, target), self.sink):
            if overdue := missing.only(is_overdue, self.sink):
                self.status.orphaned(self._settle(overdue))
            if waiting := missing.only(lambda target: not is_overdue(target), self.sink):
                delay = min(max((now - issued_at) / 2, _SHORTEST_PARKING), _LONGEST_PARKING)
                asyncio.get_running_loop().call_later(delay, self._enqueue, waiting)
        return chunk.only(lambda target: not early.is_missing(scope, target), self.sink)

    def _settle(self, chunks: Iterable[ExportChunk]) -> int:
        settled = 0
        for chunk in _awaited(chunks):
            receipt, count = chunk.receipt, chunk.count
            settled += count
            receipt.outstanding -= count
            if not receipt.outstanding and not receipt.complete.done():
                receipt.complete.set_result(None)
        self.status.stats.pending -= settled
        return settled


def _awaited(chunks: Iterable[ExportChunk]) -> list[ExportChunk]:
    return [chunk for chunk in chunks if chunk.receipt.outstanding]
