"""What can be wrong with OTLP input. No message quotes the input, so all are safe to log."""

from typing import Literal, TypeAlias, get_args

Reason: TypeAlias = Literal["empty", "not_otlp", "cut_short", "too_deep", "too_large"]
BAD_PAYLOAD_REASONS: tuple[Reason, ...] = get_args(Reason)


class BadPayload(Exception):
    """No span can be read from it: pass over the whole payload."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class BadSpan(Exception):
    """Pass over this span. Its neighbours are unharmed."""
