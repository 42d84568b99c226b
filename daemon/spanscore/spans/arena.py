"""Decodes spans into memory that neighbours share.

Protobuf gives each new message an arena of several blocks. After every 10,000 that it frees, it hands the
heap's free pages back to the kernel, and the next fetch has to fault them in again.
"""

from typing import Any

from spanscore.spans import wire

_SHARED_BYTES = 128 * 2**10
"""Of encoded spans. One span that is still in use keeps the memory of them all."""


class _Arena:
    def __init__(self) -> None:
        self._room = 0

    def decode(self, encoded: bytes) -> Any:
        """Raises DecodeError."""
        if self._room <= 0:
            self._new_span, self._room = wire.Spans().spans.add, _SHARED_BYTES
        self._room -= len(encoded)
        span = self._new_span()
        span.MergeFromString(encoded)
        return span


decode_span = _Arena().decode
