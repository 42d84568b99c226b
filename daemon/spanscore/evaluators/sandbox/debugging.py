"""Runs an evaluator in this process, with no jail and no limits, so that a debugger can stop in it."""

import asyncio
import signal
import sys
from bdb import BdbQuit
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from time import perf_counter
from types import ModuleType

from spanscore.evaluators.sandbox.replies import read_outcomes
from spanscore.evaluators.sandbox.snapshot import Snapshot
from spanscore.tasks.evaluator import Arguments, CannotLoad, Evaluated
from spanscore.util.errors import Failed
from spanscore_sandbox import libraries
from spanscore_sandbox.mailbox import Mailbox, new_memory
from spanscore_sandbox.protocol import PACKAGE
from spanscore_sandbox.results import Outcome
from spanscore_sandbox.worker import Worker


class InProcessEvaluator(Worker):
    """A worker that is called directly, so that it scores exactly as one in the sandbox does."""

    suspended = False
    seconds_per_call = 0.0

    def __init__(self, snapshot: Snapshot) -> None:
        with open(new_memory(), "rb", buffering=0) as memory:
            super().__init__(-1, Mailbox(memory.fileno()))
        self._mailbox.put_request(snapshot.program)
        self._loop = asyncio.SelectorEventLoop()
        self._finish = self._loop.run_until_complete
        self._modules: dict[str, ModuleType] = {}
        setup = snapshot.template.setup
        if setup.site_packages:
            libraries.put_packages_first(setup.site_packages)
        with self._running():
            libraries.preload(setup)
            self._bound, loaded = self.load(self.program())
        if loaded.problems:
            self._loop.close()
            raise CannotLoad(snapshot.describe(loaded.problems))
        self.signature = snapshot.signature(loaded)

    async def evaluate(self, calls: Sequence[Arguments], /, wait: float | None = None) -> Evaluated:
        assert self._bound
        outcomes: list[Outcome] = []
        seconds = []
        with self._running():
            for call in calls:
                started = perf_counter()
                self._mailbox.put_value([call])
                self.run_batch(self._bound)
                outcomes += read_outcomes(self._mailbox, 1)
                seconds.append(perf_counter() - started)
        return Evaluated(outcomes, seconds)

    async def aclose(self) -> None:
        self._loop.close()

    def cause_of(self, error: BaseException) -> BaseException:
        if isinstance(error, BdbQuit | KeyboardInterrupt | SystemExit):
            raise Failed("stopped while debugging")
        return super().cause_of(error)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """Gives the evaluator its own modules, the right to run an event loop, and Ctrl-C."""
        with ExitStack() as stack:
            stack.callback(asyncio._set_running_loop, asyncio.get_running_loop())
            asyncio._set_running_loop(None)
            with suppress(ValueError):  # Only the main thread gets signals.
                handler = signal.signal(signal.SIGINT, signal.default_int_handler)
                stack.callback(signal.signal, signal.SIGINT, handler)
            sys.modules.update(self._modules)
            try:
                yield
            finally:
                own = [name for name in sys.modules if name.partition(".")[0] == PACKAGE]
                self._modules = {name: sys.modules.pop(name) for name in own}
