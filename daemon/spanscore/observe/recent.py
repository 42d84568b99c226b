"""The latest records, kept so that the status page can preview tasks on live spans."""

from collections import deque
from collections.abc import Iterator

_MOST_BYTES = 2 * 2**20
_MOST_RECORDS = 200


class RecentRecords:
    def __init__(self) -> None:
        self._payloads: deque[bytes] = deque()
        self._size = 0

    def add(self, payload: bytes) -> None:
        if len(payload) > _MOST_BYTES:
            return
        self._payloads.append(payload)
        self._size += len(payload)
        while self._size > _MOST_BYTES or len(self._payloads) > _MOST_RECORDS:
            self._size -= len(self._payloads.popleft())

    def __iter__(self) -> Iterator[bytes]:
        """Newest first."""
        return iter(list(reversed(self._payloads)))
