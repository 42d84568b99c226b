"""The kernel's jail, which is the boundary. It takes no privilege and cannot be undone."""

import os
import socket
import sys
from collections.abc import Callable, Iterable

from spanscore_sandbox.jail import linux, seccomp


class NoJail(Exception):
    """This system cannot confine a process. The message says why."""


class Jail:
    """Made in a template, which it confines at once. A worker then gives up what only templates need."""

    def __init__(self, readable: Iterable[str]) -> None:
        if sys.platform != "linux":
            raise NoJail("the jail needs Linux")
        try:
            for_templates, self._for_workers = seccomp.filters()
        except (RuntimeError, OSError) as error:
            raise NoJail(f"libseccomp is unusable ({error}); install libseccomp2") from None
        _apply("Landlock", lambda: linux.restrict_to_reading(readable))
        _apply("seccomp", for_templates.load)
        _prove(_TEMPLATE_CANARIES)

    def confine_worker(self) -> None:
        _apply("seccomp", self._for_workers.load)
        _prove(_TEMPLATE_CANARIES | {"start a process": _fork})


def _apply(layer: str, restrict: Callable[[], None]) -> None:
    try:
        restrict()
    except OSError as error:
        raise NoJail(f"the kernel offers no {layer} ({error.strerror})") from None


def _fork() -> None:
    if not os.fork():
        os._exit(0)


_TEMPLATE_CANARIES: dict[str, Callable[[], object]] = {
    "read outside its libraries": lambda: os.listdir("/"),
    "write a file": lambda: os.open(os.devnull, os.O_WRONLY),
    "open a socket": lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM),
    "send a signal": lambda: os.kill(os.getpid(), 0),
}


def _prove(canaries: dict[str, Callable[[], object]]) -> None:
    for deed, attempt in canaries.items():
        try:
            attempt()
        except PermissionError:
            continue
        raise NoJail(f"a jailed process could still {deed}")


def main() -> None:
    """Run in a process of its own, it exits with 0 if this system can jail a worker."""
    Jail(readable=()).confine_worker()
