"""Runs an evaluator in this process, with no jail and no limits, so that a debugger can stop in it."""

import asyncio
import sys
import threading
from bdb import BdbQuit
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from time import perf_counter
from types import ModuleType
from typing import Any, TypeVar

from spanscore.evaluators.sandbox.replies import read_outcomes
from spanscore.evaluators.sandbox.snapshot import EvaluatorSnapshot
from spanscore.tasks.evaluator import Arguments, CannotLoad, Evaluated
from spanscore.util.errors import Failed
from spanscore_sandbox import libraries
from spanscore_sandbox.mailbox import Mailbox, new_memory
from spanscore_sandbox.protocol import PACKAGE
from spanscore_sandbox.results import Outcome
from spanscore_sandbox.worker import Worker

_T = TypeVar("_T")


class InProcessEvaluator(Worker):
    """A worker that is called directly, so that it scores exactly as one in the sandbox does."""

    suspended = False
    seconds_per_call = 0.0

    def __init__(self, snapshot: EvaluatorSnapshot) -> None:
        with open(new_memory(), "rb", buffering=0) as memory:
            super().__init__(-1, Mailbox(memory.fileno()))
        self._mailbox.put_request(snapshot.program)
        self._finish = _event_loop().run_until_complete
        self._secrets = {}
        self._modules: dict[str, ModuleType] = {}
        setup = snapshot.template.setup
        if setup.site_packages:
            libraries.put_packages_first(setup.site_packages)
        with self._own_modules():
            libraries.preload(setup)
            bound, loaded = self.load(self.program())
        if bound is None:
            raise CannotLoad(snapshot.describe(loaded.problems))
        self._bound, self.signature = bound, snapshot.signature(loaded)

    async def evaluate(self, calls: Sequence[Arguments], /, wait: float | None = None) -> Evaluated:
        return await on_debugging_thread(lambda: self._evaluate(calls))

    async def aclose(self) -> None:
        pass

    def cause_of(self, error: BaseException) -> BaseException:
        if isinstance(error, BdbQuit | SystemExit):
            raise Failed("stopped while debugging")
        return super().cause_of(error)

    def _evaluate(self, calls: Sequence[Arguments]) -> Evaluated:
        outcomes: list[Outcome] = []
        seconds = []
        with self._own_modules():
            for call in calls:
                started = perf_counter()
                self._mailbox.put_value([call])
                self.run_batch(self._bound)
                outcomes += read_outcomes(self._mailbox, 1)
                seconds.append(perf_counter() - started)
        return Evaluated(outcomes, seconds)

    @contextmanager
    def _own_modules(self) -> Iterator[None]:
        """Every evaluator's files are imported under the same package's name."""
        sys.modules.update(self._modules)
        try:
            yield
        finally:
            own = [name for name in list(sys.modules) if name.partition(".")[0] == PACKAGE]
            self._modules = {name: sys.modules.pop(name) for name in own}


async def on_debugging_thread(work: Callable[[], _T]) -> _T:
    """Evaluators take turns on one thread, where each may run an event loop of its own."""
    future: Future[_T] = Future()
    _thread_queue().put((work, future))
    return await asyncio.wrap_future(future)


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop()


@cache
def _thread_queue() -> SimpleQueue[tuple[Callable[[], Any], Future[Any]]]:
    def serve() -> None:
        while True:
            work, future = queue.get()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except Exception as error:
                    future.set_exception(error)

    queue: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = SimpleQueue()
    threading.Thread(target=serve, daemon=True).start()  # So that Ctrl-C ends a call that never returns.
    return queue
