"""The daemon's end of a template process: how its interpreter is started, and what it may read."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import zoneinfo
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from spanscore.evaluators.environments import Environment
from spanscore.util.waiting import within
from spanscore_sandbox import libraries
from spanscore_sandbox.policy.approved import BUNDLED
from spanscore_sandbox.protocol import FORK, NOT_FORKED, NUMBER, Isolation, Setup

_OUR_PACKAGES = ("spanscore_sandbox", "msgspec", "RestrictedPython", *sorted(BUNDLED))
_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/dev/urandom", "/etc/localtime", *zoneinfo.TZPATH),
    *("/proc/cpuinfo", "/sys/devices/system/cpu"),  # Libraries choose their instructions by these.
)
_INHERITED = (
    *("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE"),
    *("PYTHONTZPATH", "TZ"),
)
_FIXED = {
    "PYTHONHASHSEED": "0",  # Every replica orders a set alike, so a replay gives the same score.
    "PYTHONUTF8": "1",
}
IMPORT_SECONDS = 120


@dataclass(frozen=True)
class TemplateSpec:
    setup: Setup
    inodes: tuple[int, ...]
    """Its folders' inodes, since Landlock's rules do not pass to a new folder at the same path."""
    submodules: tuple[str, ...] = field(compare=False)
    """Preloaded too if this evaluator starts the template. Others import theirs in each worker."""


def template_spec(
    environment: Environment,
    imported: Collection[str],
    folders: tuple[str, ...],
    isolation: Isolation,
    env: Collection[str],
) -> TemplateSpec:
    preload = {*BUNDLED, *environment.modules, "asyncio"} & {name.partition(".")[0] for name in imported}
    submodules = sorted(name for name in imported if name.partition(".")[0] in environment.modules)
    packages = str(environment.site_packages) if environment.site_packages else None
    setup = Setup(
        isolation,
        packages,
        tuple(map(str, environment.nltk_data)),
        folders,
        tuple(sorted(preload | ({"asyncio"} if packages else set()))),  # A package may import it late.
        _library_folders(),
        tuple(sorted(env)),
    )
    return TemplateSpec(setup, tuple(os.stat(folder).st_ino for folder in folders), tuple(submodules))


def _variables(setup: Setup) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in (*_INHERITED, *setup.env) if name in os.environ}
    return (
        _FIXED | libraries.ENVIRONMENT | ({} if setup.isolation == "none" else libraries.OFFLINE) | inherited
    )


def _start_interpreter(module: str, setup: Setup, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Calls a module's `main`, in a session of its own that the terminal's signals do not reach."""
    # -S, since a .pth file can run anything. The packages are found where this process found them.
    search = list(dict.fromkeys([*_site_packages(), *(str(folder.parent) for folder in _package_folders())]))
    script = f"import sys; sys.path += {search!r}; from {module} import main; main(*sys.argv[1:])"
    return subprocess.Popen(
        [sys.executable, "-S", "-P", "-c", script, *arguments],
        env=_variables(setup),
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        **options,
    )


@cache
def kernel_jail_available() -> bool:
    setup = template_spec(Environment(), (), (), "kernel", ()).setup
    return _start_interpreter("spanscore_sandbox.jail", setup, stderr=subprocess.DEVNULL).wait() == 0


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
    """A process that forks and reaps workers on request. It answers in order, or with None once dead."""

    def __init__(self, setup: Setup) -> None:
        self._loop = asyncio.get_running_loop()
        self._control, theirs = socket.socketpair()
        with theirs:
            arguments = str(theirs.fileno()), msgspec.json.encode(setup).decode()
            self._process = _start_interpreter(
                "spanscore_sandbox.template", setup, *arguments, pass_fds=[theirs.fileno()]
            )
        self._control.setblocking(False)
        self.ready: asyncio.Future[int | None] = self._loop.create_future()
        self._questions = deque([self.ready])
        self._loop.add_reader(self._control.fileno(), self._read_answer)
        self.alive = True

    @property
    def pid(self) -> int:
        return self._process.pid

    def fork(self, doorbell: int, memory: int) -> asyncio.Future[int | None]:
        """Starts a worker, and gives its process id."""
        return self._ask(self._loop.create_future(), FORK, (doorbell, memory))

    def owns(self, pid: int) -> bool:
        """Whether the process is its worker. A template runs third-party code, so it is not trusted."""
        try:
            return self.alive and pid > 0 and pid != self.pid and os.getpgid(pid) == self.pid
        except (OSError, OverflowError):
            return False

    def end(self, forked: asyncio.Future[int | None]) -> asyncio.Future[int | None]:
        """Kills a worker as soon as its process id is known. Gives its exit code."""
        exited: asyncio.Future[int | None] = self._loop.create_future()

        def kill(_: object = None) -> None:
            if (pid := forked.result()) is None or pid == NOT_FORKED:
                exited.set_result(None)
                return
            if self.owns(pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self._ask(exited, pid)

        kill() if forked.done() else forked.add_done_callback(kill)
        return exited

    def kill(self) -> None:
        """Kills the template and all its workers."""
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

    def _ask(
        self, answer: asyncio.Future[int | None], subject: int, descriptors: Sequence[int] = ()
    ) -> asyncio.Future[int | None]:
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
            self._answer(*NUMBER.unpack(answer))
        else:
            self.kill()

    def _answer(self, number: int | None) -> None:
        if not (question := self._questions.popleft()).done():
            question.set_result(number)


class Template:
    """Starts its process on first use, and again after it dies."""

    def __init__(self, spec: TemplateSpec) -> None:
        self._setup = msgspec.structs.replace(spec.setup, preload=(*spec.setup.preload, *spec.submodules))
        self._process: TemplateProcess | None = None

    async def process(self) -> TemplateProcess:
        """The template's process, once it has imported its libraries or died trying."""
        if not (self._process and self._process.alive):
            self._process = TemplateProcess(self._setup)
        process = self._process
        if await within(IMPORT_SECONDS, asyncio.shield(process.ready)) is None:
            process.kill()
        return process

    async def aclose(self) -> None:
        if process := self._process:
            process.kill()
            await asyncio.shield(process.exited)
