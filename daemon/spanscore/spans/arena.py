"""Decodes messages into memory that neighbours share.

Protobuf gives each new message an arena of several blocks. After every 10,000 that it frees, it hands the
heap's free pages back to the kernel, and the next fetch has to fault them in again.
"""

from typing import Any

from spanscore.spans import wire

_SHARED_BYTES = 128 * 2**10
"""As encoded. One message that is still in use keeps the memory of them all."""
_MESSAGE_BYTES = 200


class _Arena:
    def __init__(self, field: str) -> None:
        self._field = field
        self._renew()

    def decode(self, encoded: bytes) -> Any:
        """Raises DecodeError."""
        message = self._add()
        self._room -= len(encoded) + _MESSAGE_BYTES
        if self._room <= 0:
            self._renew()
        message.MergeFromString(encoded)
        return message

    def _renew(self) -> None:
        self._add, self._room = getattr(wire.Shared(), self._field).add, _SHARED_BYTES


decode_request = _Arena("requests").decode
decode_span = _Arena("spans").decode
