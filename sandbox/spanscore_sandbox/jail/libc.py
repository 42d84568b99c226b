"""The Linux calls that the standard library lacks."""

import ctypes
import os
import signal
import sys

_SET_PARENT_DEATH_SIGNAL = 1
_SET_DUMPABLE = 4
_SET_NO_NEW_PRIVILEGES = 38

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(argument) if isinstance(argument, int) else argument for argument in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def die_with_parent() -> None:
    _set(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def hide_memory() -> None:
    """Other processes of the same user can then read neither its memory nor its environment."""
    _set(_SET_DUMPABLE, 0)


def forgo_new_privileges() -> None:
    _set(_SET_NO_NEW_PRIVILEGES, 1)


def _set(option: int, value: int) -> None:
    if sys.platform == "linux":
        call("prctl", option, value, 0, 0, 0)
