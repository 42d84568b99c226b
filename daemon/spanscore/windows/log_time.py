"""A source partition's time, which comes from its records' timestamps and never runs backwards."""

from itertools import zip_longest

from msgspec import Struct

_SKEW_MS = 2000
_IN_FLIGHT_MS = 500
"""How much older than its arrival at the broker a record's timestamp usually is, at most."""


class LogTime(Struct):
    floor: int = 0
    """No record to come is stamped earlier."""
    previous: int = 0

    def stamp_all(self, timestamps: list[int], now: int) -> list[int]:
        """The times of the next records."""
        return [
            self._stamp(this, following, now) for this, following in zip_longest(timestamps, timestamps[1:])
        ]

    def caught_up(self, at: int) -> None:
        """All that the partition held at that time has been stamped."""
        self.floor = max(self.floor, at - _IN_FLIGHT_MS)

    def _stamp(self, timestamp: int, following: int | None, now: int) -> int:
        if following is not None and self.floor <= following < timestamp - _SKEW_MS:
            timestamp = following
        if timestamp > now + _SKEW_MS:
            return self.floor
        # It takes two records to move the floor, so that one wrong timestamp misplaces no other record.
        self.floor = max(self.floor, min(self.previous, timestamp))
        self.previous = timestamp
        return max(self.floor, timestamp)
