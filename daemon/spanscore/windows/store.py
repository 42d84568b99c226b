"""Holds the bodies of open windows: the first few megabytes in memory, the rest in a file with no name."""

import sqlite3
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from spanscore.util.errors import OutOfDisk

BODIES_IN_MEMORY = 16 * 2**20


class Store:
    def __init__(self, memory: int) -> None:
        self._room = memory
        self._in_memory: dict[int, bytes] = {}
        self._undropped: list[int] | None = None

    def put(self, ref: int, body: bytes) -> None:
        if len(body) <= self._room:
            self._in_memory[ref] = body
            self._room -= len(body)
            return
        self._execute("INSERT INTO bodies VALUES (?, ?)", ref, body)

    def get(self, ref: int) -> bytes:
        if (body := self._in_memory.get(ref)) is None:
            (body,) = self._execute("SELECT body FROM bodies WHERE ref = ?", ref)
        return body

    def drop(self, refs: Iterable[int]) -> None:
        if self._undropped is not None:
            self._undropped += refs
            return
        for ref in refs:
            if (body := self._in_memory.pop(ref, None)) is None:
                self._execute("DELETE FROM bodies WHERE ref = ?", ref)
            else:
                self._room += len(body)

    @property
    def pinned(self) -> bool:
        return self._undropped is not None

    def pin(self) -> None:
        """Until `unpin`, all that it holds now stays readable."""
        self._undropped = []

    def unpin(self) -> None:
        refs, self._undropped = self._undropped, None
        self.drop(refs or ())

    def close(self) -> None:
        if "_file" in vars(self):
            self._file.close()

    def _execute(self, statement: str, *values: object) -> Any:
        try:
            return self._file.execute(statement, values).fetchone()
        except sqlite3.DatabaseError as error:  # With no journal, a write that failed leaves it corrupt.
            raise OutOfDisk(
                f"open windows cannot be kept in the temporary folder ({error}); "
                "give TMPDIR more room, or lower windows.max_disk"
            ) from None

    @cached_property
    def _file(self) -> sqlite3.Connection:
        file = sqlite3.connect("")  # SQLite unlinks it at once, so not even kill -9 leaves prompts behind.
        file.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF;"
            "PRAGMA cache_size = -512; CREATE TABLE bodies (ref INTEGER PRIMARY KEY, body BLOB)"
        )
        return file
