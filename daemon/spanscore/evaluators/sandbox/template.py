"""The daemon's end of a template process. It starts on first use, and again after it dies."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from spanscore.evaluators.environments import Environment
from spanscore_sandbox.policy.approved import BUNDLED
from spanscore_sandbox.protocol import FORK, NUMBER, Setup

_OUR_PACKAGES = ("spanscore_sandbox", "msgspec", "RestrictedPython", *sorted(BUNDLED))
_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib"),
    *("/etc/ld.so.cache", "/etc/localtime", "/usr/share/zoneinfo"),
)
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE", "TZ")
_FIXED = {
    "HOME": "/nonexistent",
    "OMP_NUM_THREADS": "1",  # The jail allows no threads.
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",  # Every replica orders a set alike, so a replay gives the same score.
    "PYTHONUTF8": "1",
}


def setup_for(environment: Environment, libraries: Iterable[str], kernel_jail: bool) -> Setup:
    slow_to_import = {*BUNDLED, *environment.modules, "asyncio"}
    packages = [str(environment.site_packages)] if environment.site_packages else []
    data = tuple(map(str, environment.nltk_data))
    return Setup(
        kernel_jail,
        next(iter(packages), None),
        data,
        preload=tuple(sorted(slow_to_import & {name.partition(".")[0] for name in libraries})),
        readable=(*_library_folders(), *packages, *data),
    )


def start_interpreter(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Calls a module's `main`, in a session of its own that the terminal's signals do not reach."""
    # -S, since a .pth file can run anything. The packages are found where this process found them.
    search = list(dict.fromkeys([*_site_packages(), *(str(folder.parent) for folder in _package_folders())]))
    script = f"import sys; sys.path += {search!r}; from {module} import main; main(*sys.argv[1:])"
    return subprocess.Popen(
        [sys.executable, "-S", "-P", "-c", script, *arguments],
        env={name: os.environ[name] for name in _INHERITED if name in os.environ} | _FIXED,
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        **options,
    )


@cache
def kernel_jail_available() -> bool:
    return start_interpreter("spanscore_sandbox.jail", stderr=subprocess.DEVNULL).wait() == 0


@cache
def _library_folders() -> tuple[str, ...]:
    """Not all of sys.path: the working folder, or an editable install, may hold secrets."""
    standard = os.path.dirname(os.__file__)
    folders = [standard, *_SYSTEM]
    folders += [os.path.join(sys.base_exec_prefix, "lib"), *_site_packages(), *map(str, _package_folders())]
    folders += [path for path in sys.path if path.endswith("lib-dynload")]
    found = [folder for folder in folders if os.path.exists(folder)]
    return tuple(dict.fromkeys([*found, *map(os.path.realpath, found)]))


def _site_packages() -> list[str]:
    return [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]


@cache
def _package_folders() -> list[Path]:
    specs = filter(None, map(find_spec, _OUR_PACKAGES))
    return [Path(spec.origin).parent for spec in specs if spec.origin]


class TemplateProcess:
    """Answers come in the order of the questions, and are None once it has died."""

    def __init__(self, setup: Setup) -> None:
        self._loop = asyncio.get_running_loop()
        self._control, theirs = socket.socketpair()
        with theirs:
            arguments = str(theirs.fileno()), msgspec.json.encode(setup).decode()
            self._process = start_interpreter(
                "spanscore_sandbox.template", *arguments, pass_fds=[theirs.fileno()]
            )
        self._control.setblocking(False)
        self._questions: deque[asyncio.Future[int | None]] = deque()
        self._loop.add_reader(self._control.fileno(), self._read_answer)
        self.alive = True
        self.has_answered = False

    @property
    def pid(self) -> int:
        return self._process.pid

    def fork(self, doorbell: int, memory: int) -> asyncio.Future[int | None]:
        """The new worker's process id."""
        return self._ask(FORK, (doorbell, memory))

    def owns(self, pid: int) -> bool:
        """A template runs third-party code, so its word alone never makes us signal a process."""
        try:
            return self.alive and pid > 0 and pid != self.pid and os.getpgid(pid) == self.pid
        except (OSError, OverflowError):
            return False

    def end(self, pid: int) -> asyncio.Future[int | None]:
        """Kills a worker. Gives its exit code."""
        if self.owns(pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return self._ask(pid)

    def kill(self) -> None:
        """With all its workers."""
        if not self.alive:
            return
        self.alive = False
        self._loop.remove_reader(self._control.fileno())
        self._control.close()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.exited = self._loop.run_in_executor(None, self._process.wait)
        while self._questions:
            self._answer(None)

    def _ask(self, subject: int, descriptors: Sequence[int] = ()) -> asyncio.Future[int | None]:
        answer: asyncio.Future[int | None] = self._loop.create_future()
        if not self.alive:
            answer.set_result(None)
            return answer
        self._questions.append(answer)
        try:
            if descriptors:
                socket.send_fds(self._control, [NUMBER.pack(subject)], descriptors)
            else:
                self._control.send(NUMBER.pack(subject))
        except OSError:
            self.kill()
        return answer

    def _read_answer(self) -> None:
        try:
            answer = self._control.recv(NUMBER.size)
        except BlockingIOError:
            return
        except OSError:
            answer = b""
        if len(answer) == NUMBER.size and self._questions:
            self.has_answered = True
            self._answer(*NUMBER.unpack(answer))
        else:
            self.kill()

    def _answer(self, number: int | None) -> None:
        if not (question := self._questions.popleft()).done():
            question.set_result(number)


class Template:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._process: TemplateProcess | None = None

    def process(self) -> TemplateProcess:
        if not (self._process and self._process.alive):
            self._process = TemplateProcess(self._setup)
        return self._process

    @property
    def running(self) -> bool:
        return bool(self._process and self._process.alive and self._process.has_answered)

    async def aclose(self) -> None:
        if process := self._process:
            process.kill()
            await asyncio.shield(process.exited)
