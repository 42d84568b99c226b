"""What can be wrong with OTLP input. No message quotes the input, so all are safe to log."""

from typing import Literal, TypeAlias, get_args

Reason: TypeAlias = Literal["empty", "not_otlp", "cut_short", "too_deep", "too_large"]
BAD_PAYLOAD_REASONS: tuple[Reason, ...] = get_args(Reason)


class BadPayload(Exception):
    """Nothing can be read from the payload: skip all of it."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class BadSpan(Exception):
    """Skip this span. The others in its payload can still be read."""


class UnfinishedSpan(BadSpan):
    """A span that was exported before it ended. The finished one comes later."""
