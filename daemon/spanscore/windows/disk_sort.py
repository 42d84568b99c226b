"""Sorts any number of items by key and time: a few megabytes in memory, the rest in a temporary file."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec

from spanscore.util.errors import Failed
from spanscore.windows.records import Item
from spanscore.windows.store import BODIES_IN_MEMORY

_ITEMS_AT_ONCE = 32

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Item).decode


class DiskSort:
    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF;"
            f"PRAGMA cache_size = -{BODIES_IN_MEMORY >> 10};"
            "CREATE TABLE items (key BLOB, time INTEGER, item BLOB)"
        )

    def add(self, items: Iterable[Item]) -> None:
        with _needing_room():
            rows = ((item.key, item.time, _encode(item)) for item in items)
            self._file.executemany("INSERT INTO items VALUES (?, ?, ?)", rows)

    def keys_in_order(self) -> Iterator[bytes]:
        """In the order in which they first came. Nothing may be added afterwards."""
        with _needing_room():
            self._file.execute("CREATE INDEX by_key ON items (key, time)")
            found = self._file.execute("SELECT key FROM items GROUP BY key ORDER BY min(rowid)")
        return (key for (key,) in found)

    def items_of(self, key: bytes) -> Iterator[list[Item]]:
        """In order of time, a few at once."""
        found = self._file.execute("SELECT item FROM items WHERE key = ? ORDER BY time, rowid", (key,))
        while rows := found.fetchmany(_ITEMS_AT_ONCE):
            yield [_decode(item) for (item,) in rows]

    def close(self) -> None:
        self._file.close()


@contextmanager
def _needing_room() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise Failed(
            f"the input's spans cannot be kept in the temporary folder ({error}); give TMPDIR more room"
        ) from None
