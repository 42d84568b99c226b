"""The Linux calls that the standard library lacks: memfd, prctl and Landlock."""

import ctypes
import fcntl
import os
import signal
import struct
import sys
from collections.abc import Iterable

_SET_PARENT_DEATH_SIGNAL = 1
_SET_DUMPABLE = 4
_SET_NO_NEW_PRIVILEGES = 38

# A Python that was built for an old glibc, as conda-forge's is, has none of these.
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}
_CLOSE_ON_EXEC, _ALLOW_SEALING = 1, 2
_ADD_SEALS, _SEAL_SHRINK, _SEAL_GROW = 1033, 2, 4

# Landlock's are the same on every architecture that Python wheels are built for.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_READ_FILE, _READ_FOLDER = 1 << 2, 1 << 3
_EVERY_ACCESS = (1 << 13) - 1

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def sealed_memory(name: str, size: int) -> int | None:
    """A file in memory that cannot be resized, if this system has them."""
    if sys.platform != "linux" or (number := _MEMFD_CREATE.get(os.uname().machine)) is None:
        return None
    descriptor = _call("syscall", number, name.encode(), _CLOSE_ON_EXEC | _ALLOW_SEALING)
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, _ADD_SEALS, _SEAL_SHRINK | _SEAL_GROW)
    return descriptor


def die_with_parent() -> None:
    _set(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def hide_memory() -> None:
    """Other processes of the same user can then read neither its memory nor its environment."""
    _set(_SET_DUMPABLE, 0)


def _set(option: int, value: int) -> None:
    if sys.platform == "linux":
        _call("prctl", option, value, 0, 0, 0)


def has_landlock() -> bool:
    try:
        return sys.platform == "linux" and _call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION) > 0
    except OSError:
        return False


def restrict_to_reading(paths: Iterable[str]) -> None:
    """Landlock ABI 1 (Linux 5.13) is enough, as seccomp forbids the rest."""
    handled = struct.pack("=Q", _EVERY_ACCESS)
    ruleset = _call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in filter(os.path.exists, paths):
            _allow(ruleset, path)
        _set(_SET_NO_NEW_PRIVILEGES, 1)
        _call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str) -> None:
    access = _READ_FILE | _READ_FOLDER if os.path.isdir(path) else _READ_FILE
    descriptor = os.open(path, os.O_PATH)
    try:
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0)
    finally:
        os.close(descriptor)
