"""Names what a library was about to do for an evaluator, where the jail would only answer EPERM."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from spanscore_sandbox.libraries import HOME, is_importing
from spanscore_sandbox.policy.approved import TO_CALL_OUT
from spanscore_sandbox.refusals import RefusedMissingFile, refuse

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

_ABOUT_THE_SYSTEM = ("/proc/", "/sys/")
"""Libraries look there for limits, and cope where there is nothing, as on macOS."""
_PASS_IT = "pass data in `params`, as a `file` or a `folder`"
_NO_LANDLOCK = "this host has no Landlock, so import what is needed at the top of the evaluator's file"

_NEVER = {
    "network access": "socket.__new__ socket.getaddrinfo socket.gethostbyname socket.gethostbyaddr "
    "socket.getnameinfo urllib.Request http.client.connect",
    "starting a process": "subprocess.Popen os.system os.exec os.fork os.forkpty os.posix_spawn",
    "sending a signal": "os.kill os.killpg",
    "starting a thread": "_thread.start_new_thread _thread.start_joinable_thread",
    "loading native code": "ctypes.dlopen ctypes.dlsym",
    "changing files": "os.remove os.rename os.mkdir os.rmdir os.link os.symlink os.chmod os.chown "
    "os.truncate os.utime os.setxattr os.removexattr os.chdir sqlite3.connect",
    "changing a limit": "resource.setrlimit resource.prlimit",
}
_ACTIONS = {event: action for action, events in _NEVER.items() for event in events.split()}
_WATCHED = frozenset({*_ACTIONS, "open", "os.listdir", "os.scandir"})


def install(libraries: Iterable[str], folders: Iterable[str], may_open: bool, has_packages: bool) -> None:
    in_libraries, in_folders = _within(libraries), _within(folders)

    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event in ("open", "os.mkdir") and _in_home(arguments[0]):
            raise RefusedMissingFile(f"file access is not allowed: {arguments[0]}; an evaluator has no home")
        if event in _ACTIONS:
            action = _ACTIONS[event]
            if has_packages and (action == "loading native code" or is_importing()):
                return
            refuse(f"{action} is not allowed ({event}){_detail(action, arguments)}")
        if isinstance(arguments[0], int):  # A descriptor, which was checked when it was opened.
            return
        if (path := os.fsdecode(arguments[0] or ".")) == os.devnull:
            return
        if event == "open" and arguments[2] & _WRITING:
            refuse(f"file access is not allowed: {path}; an evaluator can write no file")
        if in_folders(real := os.path.realpath(path)) or (may_open and in_libraries(path)):
            return
        if in_folders(path):
            refuse(f"file access is not allowed: {path} is a link that leaves its folder; copy the file in")
        message = f"file access is not allowed: {path}; {_NO_LANDLOCK if in_libraries(path) else _PASS_IT}"
        if real.startswith(_ABOUT_THE_SYSTEM):
            raise RefusedMissingFile(f"file access is not allowed: {path}; the jail hides the system's state")
        if not os.path.exists(path):
            raise RefusedMissingFile(message)
        refuse(message)

    sys.addaudithook(check)


def _in_home(path: object) -> bool:
    """Libraries keep caches and ids there, and do without them on a read-only system."""
    return isinstance(path, str | os.PathLike) and os.fsdecode(path).startswith(HOME)


def _detail(action: str, arguments: tuple[Any, ...]) -> str:
    if action == "network access":
        return f"; {TO_CALL_OUT}"
    return f": {arguments[0]}" if action in ("changing files", "loading native code") else ""


def _within(folders: Iterable[str]) -> Callable[[str], bool]:
    roots = tuple(os.path.join(folder, "") for folder in folders)
    return lambda path: os.path.join(os.path.abspath(path), "").startswith(roots)
