"""A source partition's time, which comes from its records' timestamps and never runs backwards."""

from dataclasses import dataclass
from itertools import zip_longest

_SKEW_MS = 2000
_EARLIEST_MS = 10**11
"""In 1973. A timestamp before that is missing, or is in seconds."""
_IN_FLIGHT_MS = 500
"""How much older than its arrival at the broker a record's timestamp usually is, at most."""


@dataclass
class RecordTime:
    floor: int = 0
    """No record to come is stamped earlier."""
    previous: int = 0
    """The last timestamp that was believed."""

    def stamp_all(self, timestamps: list[int], now: int) -> list[int]:
        """The times of the next records. One whose timestamp is wrong takes a neighbour's."""
        possible = [t if _EARLIEST_MS < t <= now + _SKEW_MS else 0 for t in timestamps]
        return [
            self._stamp(this, following, now)
            for this, following in zip_longest(possible, possible[1:], fillvalue=0)
        ]

    def caught_up(self, at: int) -> None:
        """All that the partition held at that time has been stamped."""
        self.floor = max(self.floor, at - _IN_FLIGHT_MS)

    def _stamp(self, timestamp: int, following: int, now: int) -> int:
        if following and max(self.floor, self.previous) <= following < timestamp - _SKEW_MS:
            timestamp = following
        is_behind = timestamp < self.previous - _SKEW_MS and not 0 < following < self.previous - _SKEW_MS
        if is_behind or not timestamp:
            return max(self.floor, self.previous) or following or now
        # It takes two records to move the floor, so that one wrong timestamp misplaces no other record.
        self.floor = max(self.floor, min(self.previous, timestamp))
        self.previous = timestamp
        return max(self.floor, timestamp)
