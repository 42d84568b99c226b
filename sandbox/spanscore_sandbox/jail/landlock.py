"""Landlock: which files a process may open. ABI 1 (Linux 5.13) is enough, as seccomp forbids the rest."""

import os
import struct
from collections.abc import Iterable

from spanscore_sandbox.jail import libc

# The same on every architecture that Python wheels are built for.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PATH_BENEATH = 1
_READ_FILE, _READ_FOLDER = 1 << 2, 1 << 3
_EVERY_ACCESS = (1 << 13) - 1


def restrict_to_reading(paths: Iterable[str]) -> None:
    handled = struct.pack("=Q", _EVERY_ACCESS)
    ruleset = libc.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    try:
        for path in filter(os.path.exists, paths):
            _allow(ruleset, path)
        libc.forgo_new_privileges()
        libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


def _allow(ruleset: int, path: str) -> None:
    access = _READ_FILE | _READ_FOLDER if os.path.isdir(path) else _READ_FILE
    descriptor = os.open(path, os.O_PATH)
    try:
        libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0)
    finally:
        os.close(descriptor)
