"""Names what a library was about to do for an evaluator, where the jail would only answer EPERM."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any

from spanscore_sandbox.refusals import RefusedMissingFile, refuse

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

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
_DEEDS = {event: deed for deed, events in _NEVER.items() for event in events.split()}
_WATCHED = frozenset({*_DEEDS, "open", "os.listdir", "os.scandir"})


def install(readable: Iterable[str]) -> None:
    sys.addaudithook(_hook(tuple(os.path.join(path, "") for path in readable)))


def _hook(roots: tuple[str, ...]) -> Callable[[str, tuple[Any, ...]], None]:
    def check(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _WATCHED:
            return
        if event in _DEEDS:
            refuse(f"{_DEEDS[event]} is not allowed ({event})")
        if isinstance(arguments[0], int):  # A descriptor, which was checked when it was opened.
            return
        path = os.fsdecode(arguments[0] or ".")
        message = f"file access is not allowed: {path}; pass data in `params`"
        if event == "open" and arguments[2] & _WRITING:
            refuse(message)
        if not os.path.join(os.path.abspath(path), "").startswith(roots):
            if not os.path.exists(path):
                raise RefusedMissingFile(message)
            refuse(message)

    return check
