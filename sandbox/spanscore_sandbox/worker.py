"""A worker: one evaluator in one jailed process, answering batches until it is killed."""

import inspect
import io
import os
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import import_module
from time import perf_counter
from types import CoroutineType
from typing import Any

import msgspec

from spanscore_sandbox.conventions import BoundEvaluator, CannotBind, bind_evaluator
from spanscore_sandbox.failures import failure_of, problem_of
from spanscore_sandbox.importer import Importer
from spanscore_sandbox.mailbox import REPLY_END, REPLY_FULL, Mailbox
from spanscore_sandbox.normalise import encode_outcome, encode_value
from spanscore_sandbox.policy import audit
from spanscore_sandbox.policy.syntax import PolicyBroken
from spanscore_sandbox.protocol import READY, SPENT, TURN_SECONDS, Loaded, LoadProblem, Program, Setup
from spanscore_sandbox.read_only import read_only
from spanscore_sandbox.refusals import unreported
from spanscore_sandbox.results import Result

_MAX_PROBLEMS = 20
_NEVER_AWAITABLE = frozenset({dict, float, int, bool, str, list, type(None)})


class Worker:
    def __init__(self, doorbell: int, mailbox: Mailbox) -> None:
        self._doorbell = doorbell
        self._mailbox = mailbox
        self._finish: Callable[[Awaitable[Any]], Any] = _finish_without_loop

    def run(self, setup: Setup) -> None:
        program = msgspec.msgpack.decode(self._mailbox.request(), type=Program)
        sys.stdout = sys.stderr = _Output(None)
        self._prepare(program, setup)
        self.answer(Loaded())  # The daemon now sets the memory limit and starts the clock.
        sys.stdout = sys.stderr = _Output(self._mailbox if program.capture_prints else None)
        scorer = _load(program)
        if not isinstance(scorer, BoundEvaluator):
            self.answer(Loaded(problems=tuple(scorer[:_MAX_PROBLEMS])))
            return
        self.answer(Loaded(tuple((p.name, p.required, p.paths) for p in scorer.parameters), scorer.takes_any))
        while True:
            self._ring(self._run_batch(scorer))

    def answer(self, loaded: Loaded) -> None:
        self._mailbox.put_reply(msgspec.json.encode(loaded))
        self._ring(READY)

    def _ring(self, signal: bytes) -> None:
        """Returns when the daemon rings back."""
        os.write(self._doorbell, signal)
        if not os.read(self._doorbell, 1):
            os._exit(0)

    def _prepare(self, program: Program, setup: Setup) -> None:
        tempfile.tempdir = "/tmp"  # Else nltk looks for one by writing files.
        for library in program.libraries:
            with suppress(Exception):  # The evaluator's own import fails again, at its line.
                import_module(library)
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()  # Every fork inherits the template's state.
        if "asyncio" in sys.modules:
            self._finish = import_module("spanscore_sandbox.event_loop").install()
        if program.language_policy:
            audit.install(setup.readable)

    def _run_batch(self, scorer: BoundEvaluator) -> bytes:
        """The hot loop. Each outcome is published at once, so that it outlives a later call's crash."""
        call, translate = scorer.call, scorer.translate
        memory, header, seconds = self._mailbox.memory, self._mailbox.header, self._mailbox.seconds
        calls = self._mailbox.value()
        memory.seek(0)
        end, spent = 0, False
        last = perf_counter()
        deadline = last + TURN_SECONDS
        for index, arguments in enumerate(calls):
            try:
                value: Any = call(arguments)
                if type(value) not in _NEVER_AWAITABLE and inspect.isawaitable(value):
                    value = self._finish(value)
                line = encode_value(translate(value) if translate else value)
                if unreported:
                    raise unreported[0]
            except BaseException as error:
                failure = failure_of(unreported.pop() if unreported else error)
                line, spent = encode_outcome((Result(error=failure),)), failure.type == "memory"
            end += memory.write(line + b"\n")
            now = perf_counter()
            seconds[index] = now - last
            header[REPLY_END] = end
            if now > deadline or end >= REPLY_FULL or spent:
                break
            last = now
        return SPENT if spent else READY


class _Output(io.TextIOBase):
    def __init__(self, mailbox: Mailbox | None) -> None:
        self._mailbox = mailbox

    def write(self, text: str, /) -> int:
        if self._mailbox:
            self._mailbox.print(text)
        return len(text)


def _load(program: Program) -> BoundEvaluator | list[LoadProblem]:
    try:
        module = Importer(program).own_module(program.main)
        params = {name: read_only(value) for name, value in program.params.items()}
        scorer = bind_evaluator(module, program.entry, program.convention, params)
    except PolicyBroken as broken:
        return broken.problems
    except CannotBind as error:
        return [LoadProblem(str(error))]
    except BaseException as error:
        return [problem_of(unreported.pop() if unreported else error)]
    return [problem_of(unreported.pop())] if unreported else scorer


def _finish_without_loop(awaitable: Awaitable[Any]) -> Any:
    """Code that never imports asyncio has nothing to wait for."""
    steps = awaitable if isinstance(awaitable, CoroutineType) else awaitable.__await__()
    try:
        while True:
            steps.send(None)
    except StopIteration as stop:
        return stop.value
