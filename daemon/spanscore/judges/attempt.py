"""What can come of one call to a provider."""

from dataclasses import dataclass
from typing import TypeAlias

from spanscore.tasks.scores import Judged

Tokens: TypeAlias = tuple[int, int] | None
"""In and out. None if what was billed is unknown, and so has to be taken at its most."""

UNBILLED = (0, 0)


class BadAnswer(Exception):
    """There is no score, and asking again would cost as much for no better odds."""


class RequestRefused(BadAnswer):
    """The provider turned the request down before any model saw it."""


class Unavailable(Exception):
    """The same call may succeed later. The reason is logged, so it holds nothing that the provider said."""

    def __init__(self, reason: str, tokens: Tokens, *, wait: float = 0.0, is_overload: bool = False) -> None:
        super().__init__(reason)
        self.tokens = tokens
        self.wait = wait
        self.is_overload = is_overload


@dataclass(frozen=True)
class Attempt:
    result: Judged | Unavailable
    tokens: Tokens

    @property
    def kind(self) -> str:
        if isinstance(self.result, Unavailable):
            return "unavailable"
        return "bad_answer" if self.result.error else "answered"
