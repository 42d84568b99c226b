"""What every sink does, and the ways in which it can fail."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from msgspec import Struct

from spanscore.spans.subject import Scope, Target
from spanscore.tasks.scores import Scores
from spanscore.util.errors import BadInput

Encoding: TypeAlias = Callable[[Scores], bytes]
"""A pure function whose results can be joined end to end. Sinks that share one share its work."""


class Encoded(Struct):
    scores: Scores
    body: bytes

    @property
    def count(self) -> int:
        return sum(map(len, self.scores.outcomes))


class SinkUnusable(BadInput):
    """No retry will help: stop, and show the user the message."""


class TryLater(Exception):
    """The same request may succeed: back off. The reason is logged, so it holds no secret or content."""

    def __init__(self, reason: str, retry_after: float = 0.0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


class Crashed(TryLater):
    """One score may have caused the sink's internal error: send it in smaller parts, and drop none."""


class Rejected(Exception):
    """The sink blames the data: send it in smaller parts, and pass over what alone is still refused."""


class TooEarly(Exception):
    """Some targets have not reached the sink: send the rest now, and those for up to `patience` seconds."""

    def __init__(self, is_missing: Callable[[Scope, Target], bool], patience: float) -> None:
        self.is_missing = is_missing
        self.patience = patience


class Sink(ABC):
    """Makes one attempt at a time. Its outbox batches, retries and counts."""

    encoding: Encoding
    max_request_size: int
    concurrency = 1
    keeps_outcomes_whole = False
    """One call's scores travel as a unit, so a rejected request is split no further than that."""
    is_digest = False
    """A request becomes one message for people, so it is never split, and no score is sent as a probe."""
    linger = (0.0, 0.0)
    """The least and the most seconds between requests that are not full. It doubles while scores come."""

    def select(self, scores: Scores) -> Scores:
        """The scores that it wants. A sink that leaves some out must not share its encoding."""
        return scores

    @abstractmethod
    async def send(self, request: Sequence[Encoded]) -> int:
        """Returns once the sink has the request, with the number of scores that it says it dropped."""

    async def aclose(self) -> None:  # noqa: B027  Most sinks hold a connection, but not all.
        """Lets go of connections without waiting for the other end."""


def joined(request: Sequence[Encoded]) -> bytes:
    return b"".join([part.body for part in request])
