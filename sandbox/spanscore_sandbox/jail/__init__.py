"""The kernel's jail, which is the boundary. It takes no privilege and cannot be undone."""

import os
import socket
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from spanscore_sandbox.jail import linux, seccomp


class NoJail(Exception):
    """This system cannot confine a process. The message says why."""


class Jail:
    """Made in a template, which it confines at once. A worker then gives up what only templates need."""

    def __init__(self, readable: Iterable[str]) -> None:
        if sys.platform != "linux":
            raise NoJail("the jail needs Linux")
        try:
            for_templates, self._for_workers, self._without_files = seccomp.filters()
        except (RuntimeError, OSError) as error:
            raise NoJail(f"libseccomp is unusable ({error}); install libseccomp2") from None
        try:
            linux.restrict_to_reading(readable)
            self.has_landlock = True
        except OSError:
            self.has_landlock = False
        _load(for_templates)
        _prove(_CANARIES | (_READING if self.has_landlock else {}))

    def confine_worker(self, is_builtin: bool) -> None:
        """Without Landlock to tell files apart, only our own code may go on opening them."""
        keeps_files = self.has_landlock or is_builtin
        _load(self._for_workers if keeps_files else self._without_files)
        _prove(_CANARIES | {"start a process": _fork} | ({} if keeps_files else _READING))


def _load(rules: Any) -> None:
    try:
        rules.load()
    except OSError as error:
        raise NoJail(f"the kernel offers no seccomp ({error.strerror})") from None


def _fork() -> None:
    if not os.fork():
        os._exit(0)


_READING: dict[str, Callable[[], object]] = {"read outside its libraries": lambda: os.listdir("/")}
_CANARIES: dict[str, Callable[[], object]] = {
    "write a file": partial(os.open, os.devnull, os.O_WRONLY),
    "open a socket": lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM),
    "send a signal": lambda: os.kill(os.getpid(), 0),
}


def _prove(canaries: dict[str, Callable[[], object]]) -> None:
    """Raises NoJail unless the kernel refuses each of these."""
    for action, attempt in canaries.items():
        try:
            attempt()
        except PermissionError:
            continue
        raise NoJail(f"a jailed process could still {action}")


def main() -> None:
    """Run in a process of its own, it exits with 0 if this system can jail a worker."""
    Jail(readable=()).confine_worker(is_builtin=False)
