"""Encoded scores on their way to one sink, and the ways to divide them."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeAlias

from spanscore.sinks.contract import Encoded, Sink
from spanscore.spans.subject import Target
from spanscore.tasks.scores import Scores


class Wait(Enum):
    """What a score in an outbox waits for."""

    TURN = auto()
    ANSWER = auto()
    RECOVERY = auto()
    """The end of the sink's outage."""
    RETRY = auto()
    """Its next attempt. It is parked, while other scores go on."""


TakesBack: TypeAlias = Callable[[Wait, float], bool]
"""Given what scores wait for and for how many seconds, says whether their caller takes them back to queue."""


@dataclass(eq=False)
class Receipt:
    """Tracks the scores that one caller has posted to one sink, until each is settled."""

    issued_at: float = field(default_factory=lambda: time.time())
    """When the scores were first offered to the sink."""
    takes_back: TakesBack | None = None
    posted_at: float = field(default_factory=lambda: time.monotonic())
    outstanding: int = 0
    """Scores not yet settled. Zero once the caller has stopped waiting."""
    rejected: int = 0
    """How many calls had a score that the sink rejected."""
    returned: list[Scores] = field(default_factory=list)
    complete: asyncio.Future[None] = field(default_factory=asyncio.Future)


class ExportChunk(Encoded):
    receipt: Receipt

    def cut(self, sink: Sink, first: int | None = None) -> list["ExportChunk"]:
        """Splits it in two, after `first` calls or else in the middle. Empty if it cannot be split."""
        scores, targets, outcomes = self.scores, self.scores.targets, self.scores.outcomes
        if len(scores) > 1:
            at = first or (len(scores) + 1) // 2
            parts = [(targets[:at], outcomes[:at]), (targets[at:], outcomes[at:])]
        elif (at := len(outcomes[0]) // 2) and not sink.keeps_outcomes_whole:
            parts = [(targets, [outcomes[0][:at]]), (targets, [outcomes[0][at:]])]
        else:
            parts = []
        return [self._of(scores.holding(*part), sink) for part in parts]

    def fitted(self, sink: Sink) -> Iterator["ExportChunk"]:
        """Splits it until each part is within the sink's size limit, or cannot be split further."""
        if len(self.body) > sink.max_request_size and (halves := self.cut(sink)):
            for half in halves:
                yield from half.fitted(sink)
        else:
            yield self

    def only(self, wanted: Callable[[Target], bool], sink: Sink) -> list["ExportChunk"]:
        """The part whose targets are wanted, if there is one."""
        part = self.scores.only(wanted)
        return [self] if len(part) == len(self.scores) else [self._of(part, sink)] if part else []

    def _of(self, scores: Scores, sink: Sink) -> "ExportChunk":
        return ExportChunk(scores, sink.encoding(scores), self.receipt)
