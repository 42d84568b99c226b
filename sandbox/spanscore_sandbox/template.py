"""A template: a fresh interpreter that imports libraries once, jails itself and forks workers.

It never sees a secret, a span or an evaluator's code, so no worker inherits any.
"""

import gc
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from spanscore_sandbox import libraries
from spanscore_sandbox.jail import Jail, NoJail, linux
from spanscore_sandbox.mailbox import Mailbox
from spanscore_sandbox.protocol import FORK, NOT_FORKED, NUMBER, OUT_OF_MEMORY, Loaded, LoadProblem, Setup
from spanscore_sandbox.worker import Worker

_MAX_DESCRIPTORS = 256


def main(control_descriptor: str, setup_json: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # The daemon needs its workers while it drains.
    linux.die_with_parent()
    control = socket.socket(fileno=int(control_descriptor))
    setup = msgspec.json.decode(setup_json, type=Setup)
    jail = _preload_and_jail(setup)
    gc.freeze()  # Else each worker's collector would copy every shared page.
    with suppress(ConnectionError):
        os.write(control.fileno(), NUMBER.pack(0))
        while _serve(control, setup, jail):
            pass
    os.kill(0, signal.SIGKILL)  # Workers too, where they cannot ask to die with their parent.


def _preload_and_jail(setup: Setup) -> Jail | NoJail | None:
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # The kernel kills these before the daemon.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (_MAX_DESCRIPTORS, _MAX_DESCRIPTORS))
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # From here on, both lead nowhere.
    if not setup.site_packages:
        libraries.preload(setup)  # Our own packages, which may still write their bytecode caches.
    jail: Jail | NoJail | None
    try:
        jail = Jail([*setup.libraries, *setup.declared]) if setup.isolation == "kernel" else None
    except NoJail as reason:
        jail = reason
    sys.dont_write_bytecode = True
    sys.path[:] = [path for path in sys.path if path in setup.libraries]
    if isinstance(jail, Jail) and not jail.has_landlock:
        libraries.preload_late_imports()
    if setup.site_packages:
        libraries.put_packages_first(setup.site_packages)
        if isinstance(jail, Jail):
            libraries.provide_devnull()
            libraries.provide_find_library()
            libraries.skip_background_threads()
        if not _obstacle(setup, jail):
            libraries.preload(setup)
    return jail


def _obstacle(setup: Setup, jail: Jail | NoJail | None) -> str | None:
    """Why a user's evaluator cannot be jailed as its settings ask."""
    if isinstance(jail, NoJail):
        return str(jail)
    if jail and not jail.has_landlock and setup.declared:
        return "the kernel offers no Landlock, so its packages, nltk data or folders could not be kept apart"
    return None


def _serve(control: socket.socket, setup: Setup, jail: Jail | NoJail | None) -> bool:
    request, descriptors, _, _ = socket.recv_fds(control, NUMBER.size, 2)
    if not request:
        return False
    (subject,) = NUMBER.unpack(request)
    if subject != FORK:
        reply = os.waitstatus_to_exitcode(os.waitpid(subject, 0)[1])
    else:
        reply = NOT_FORKED
        with suppress(OSError):  # Out of processes. The workers that run are still needed.
            reply = os.fork() or _become_worker(setup, jail, *descriptors)
    for descriptor in descriptors:
        os.close(descriptor)
    os.write(control.fileno(), NUMBER.pack(reply))
    return True


def _become_worker(setup: Setup, jail: Jail | NoJail | None, doorbell: int, memory: int) -> NoReturn:
    code = 1
    try:
        linux.die_with_parent()
        worker = Worker(doorbell, Mailbox(memory))
        os.closerange(3, doorbell)
        os.closerange(doorbell + 1, _MAX_DESCRIPTORS)
        program = worker.program()
        try:
            if not program.is_builtin and (obstacle := _obstacle(setup, jail)):
                raise NoJail(obstacle)
            worker.prepare(program, setup, jail if isinstance(jail, Jail) else None)
        except NoJail as reason:
            worker.answer(Loaded(problems=(LoadProblem(_without_jail(reason)),)))
        else:
            worker.run(program)
    except MemoryError:
        code = OUT_OF_MEMORY
    finally:
        os._exit(code)


def _without_jail(reason: NoJail) -> str:
    return (
        f"it cannot be jailed on this system: {reason}. If you trust it, give it language-only isolation "
        "by adding `sandbox: {isolation: language}` to the evaluator, or to the config for all of them"
    )
