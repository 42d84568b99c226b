"""Notices a connection that answers and yet delivers nothing."""

_PATIENCE_SECONDS = 30


class Stall:
    def __init__(self) -> None:
        self._records = -1
        self._since = 0.0

    def has_lasted(self, now: float, records_read: int, *, could_read: bool) -> bool:
        """`could_read`: there are records beyond our position, and nothing of ours holds them back."""
        if records_read != self._records or not could_read:
            self._records, self._since = records_read, now
        return now - self._since > _PATIENCE_SECONDS
