"""The file sink."""

import asyncio
import fcntl
import mmap
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from spanscore.config.sinks import FileSink
from spanscore.sinks.contract import Encoded, Sink, SinkUnusable, TryLater, joined
from spanscore.sinks.lines import LINE_START, encode_lines
from spanscore.util.waiting import within

_READER_SECONDS = 2


class File(Sink):
    """Opens the file for each write, so that it can be rotated, and locks it, so that it can be shared."""

    max_request_size = 4 * 2**20

    def __init__(self, settings: FileSink) -> None:
        self.encoding = encode_lines
        self._path = settings.path
        self._stream = _Stream(self._path)
        try:
            if self._is_stream():
                os.close(os.open(self._path, os.O_WRONLY | os.O_NONBLOCK))
            else:
                _append(self._path, b"")
        except OSError as error:
            cause = (
                error.strerror if self._path.parent.exists() else f"there is no folder {self._path.parent}"
            )
            raise SinkUnusable(f"sinks.file.path is {self._path}; it cannot be written: {cause}") from error

    async def send(self, request: Sequence[Encoded]) -> int:
        try:
            if self._is_stream():
                await self._stream.write(joined(request))
            else:
                await asyncio.to_thread(_append, self._path, joined(request))
        except OSError as error:
            raise TryLater(error.strerror or type(error).__name__) from error
        return 0

    def _is_stream(self) -> bool:
        return self._path.exists() and not self._path.is_file()


def _append(path: Path, lines: bytes) -> None:
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if file.seek(0, os.SEEK_END):
            _end_last_line(file)
        else:
            _sync_folder(path.resolve().parent)
        file.write(lines)
        file.flush()
        os.fsync(file.fileno())


def _end_last_line(file: BinaryIO) -> None:
    """Removes a cut-off line of ours, which will be sent again. Any other last line gets its newline."""
    file.seek(-1, os.SEEK_END)
    if file.read(1) == b"\n":
        return
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start = content.rfind(b"\n") + 1
        opening = content[start : start + len(LINE_START)].rstrip(b"\0")  # A power cut can leave zeros.
        is_cut_short = LINE_START.startswith(opening) and not _is_json(content[start:])
    if is_cut_short:
        file.truncate(start)
    else:
        file.write(b"\n")


def _is_json(line: bytes) -> bool:
    try:
        msgspec.json.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Stream:
    """For /dev/stdout and the like. It never blocks, so a pipe that nobody reads is a failure and no hang."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._rest_of_line = b""
        """The rest of a line that was only partly written. The next write starts with it."""

    async def write(self, lines: bytes) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK)
        unwritten = memoryview(lines := self._rest_of_line + lines)
        try:
            while unwritten:
                try:
                    unwritten = unwritten[os.write(descriptor, unwritten) :]
                except BlockingIOError:
                    await _writable(descriptor)
        finally:
            os.close(descriptor)
            if written := len(lines) - len(unwritten):
                self._rest_of_line = lines[written : lines.index(b"\n", written - 1) + 1]


async def _writable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(descriptor, ready.set)
    try:
        if not await within(_READER_SECONDS, ready.wait()):
            raise TryLater("nothing reads from the pipe")
    finally:
        loop.remove_writer(descriptor)
