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
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import msgspec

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
    jail = _settle(setup)
    gc.freeze()  # Else each worker's collector would copy every shared page.
    with suppress(ConnectionError):
        while _serve(control, setup, jail):
            pass
    os.kill(0, signal.SIGKILL)  # Workers too, where they cannot ask to die with their parent.


def _settle(setup: Setup) -> Jail | NoJail | None:
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")  # The kernel kills these before the daemon.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (_MAX_DESCRIPTORS, _MAX_DESCRIPTORS))
    os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # From here on, both lead nowhere.
    if not setup.site_packages:
        _preload(setup)  # Our own packages, which may still write their bytecode caches.
    try:
        jail = Jail(setup.readable) if setup.kernel_jail else None
    except NoJail as reason:
        return reason
    sys.dont_write_bytecode = True
    sys.path[:] = [path for path in sys.path if path in setup.readable]
    if setup.site_packages:
        standard = sum(not path.endswith("-packages") for path in sys.path)
        sys.path.insert(standard, setup.site_packages)
        sys.modules.pop("typing_extensions", None)  # msgspec imported ours, and a package may need its own.
        _preload(setup)
    return jail


def _preload(setup: Setup) -> None:
    for name in setup.preload:
        with suppress(Exception):  # The evaluator's own import fails again, at its line.
            import_module(name)
    if nltk := sys.modules.get("nltk"):
        nltk.data.path[:] = setup.nltk_data
    if sys.platform == "linux" and (numpy := sys.modules.get("numpy")):
        square = numpy.ones((128, 128))
        square @ square  # OpenBLAS maps its buffer on first use, and exits if it cannot.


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
        try:
            if isinstance(jail, NoJail):
                raise jail
            if jail:
                jail.confine_worker()
        except NoJail as reason:
            worker.answer(Loaded(problems=(LoadProblem(_without_jail(reason)),)))
        else:
            worker.run(setup)
    except MemoryError:
        code = OUT_OF_MEMORY
    finally:
        os._exit(code)


def _without_jail(reason: NoJail) -> str:
    return (
        f"Python evaluators cannot be jailed on this system: {reason}. To run evaluators that you trust "
        "with language-only isolation, add this line to the config: `sandbox: {isolation: language}`"
    )
