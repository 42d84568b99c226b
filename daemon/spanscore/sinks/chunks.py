"""Encoded scores on their way to one sink, and the ways to divide them."""

import asyncio
import time
from collections.abc import Callable, Iterator
from itertools import compress

from spanscore.sinks.contract import Encoded, Sink
from spanscore.spans.subject import Target
from spanscore.tasks.scores import Scores


class Receipt:
    """What one caller still waits for from one sink."""

    def __init__(self, outstanding: int) -> None:
        self.outstanding = outstanding
        """Scores not yet settled. Zero once the caller has stopped waiting."""
        self.issued_at = time.time()
        self.complete: asyncio.Future[None] = asyncio.get_running_loop().create_future()


class ExportChunk(Encoded):
    receipt: Receipt

    def halves(self, sink: Sink) -> list["ExportChunk"]:
        """Empty where it cannot be divided."""
        scores = self.scores
        if len(scores) > 1:
            return [self._of(half, sink) for half in slices(scores, (len(scores) + 1) // 2)]
        outcome = scores.outcomes[0]
        if len(outcome) == 1 or sink.keeps_outcomes_whole:
            return []
        halves = outcome[: len(outcome) // 2], outcome[len(outcome) // 2 :]
        return [self._of(Scores(scores.origin, scores.targets, [half]), sink) for half in halves]

    def fitted(self, sink: Sink) -> Iterator["ExportChunk"]:
        """Its parts, each within the sink's size limit or else indivisible."""
        if len(self.body) > sink.max_request_size and (halves := self.halves(sink)):
            for half in halves:
                yield from half.fitted(sink)
        else:
            yield self

    def only(self, wanted: Callable[[Target], bool], sink: Sink) -> list["ExportChunk"]:
        """The part whose targets are wanted, if there is one."""
        scores = self.scores
        kept = [wanted(target) for target in scores.targets]
        if all(kept):
            return [self]
        part = Scores(
            scores.origin, list(compress(scores.targets, kept)), list(compress(scores.outcomes, kept))
        )
        return [self._of(part, sink)] if part else []

    def _of(self, scores: Scores, sink: Sink) -> "ExportChunk":
        return ExportChunk(scores, sink.encoding(scores), self.receipt)


def slices(scores: Scores, size: int) -> list[Scores]:
    return [
        Scores(scores.origin, scores.targets[start : start + size], scores.outcomes[start : start + size])
        for start in range(0, len(scores), size)
    ]
