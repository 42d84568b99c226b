"""A worker: one evaluator in one jailed process, answering batches until it is killed."""

import inspect
import io
import os
import sys
from collections.abc import Awaitable, Callable
from importlib import import_module
from time import perf_counter
from types import CoroutineType
from typing import Any

import msgspec
from msgspec.structs import replace

from spanscore_sandbox import libraries
from spanscore_sandbox.conventions import bind_evaluator, words_of_metrics
from spanscore_sandbox.conventions.convention import BoundEvaluator, CannotBind
from spanscore_sandbox.failures import failure_of, problem_of
from spanscore_sandbox.importer import Importer
from spanscore_sandbox.jail import Jail
from spanscore_sandbox.mailbox import CUT_SHORT, REPLY_END, REPLY_FULL, Mailbox
from spanscore_sandbox.normalise import encode_outcome, encode_value
from spanscore_sandbox.param_values import FolderPath, read_only
from spanscore_sandbox.policy import audit
from spanscore_sandbox.policy.approved import TO_CALL_OUT
from spanscore_sandbox.policy.syntax import PolicyBroken
from spanscore_sandbox.protocol import READY, SPENT, TURN_SECONDS, Loaded, LoadProblem, Program, Setup
from spanscore_sandbox.refusals import unreported
from spanscore_sandbox.results import Outcome, Result

_MAX_PROBLEMS = 20
_SHORTEST_SECRET = 8
_NEVER_AWAITABLE = frozenset({dict, float, int, bool, str, list, type(None)})


class Worker:
    def __init__(self, doorbell: int, mailbox: Mailbox) -> None:
        self._doorbell = doorbell
        self._mailbox = mailbox
        self._finish: Callable[[Awaitable[Any]], Any] = _finish_without_loop
        self._whole_tracebacks = False
        self._secrets: dict[str, str] | None = None

    def program(self) -> Program:
        return msgspec.msgpack.decode(self._mailbox.request(), type=Program)

    def prepare(self, program: Program, setup: Setup, jail: Jail | None) -> None:
        """Imports the evaluator's libraries, and then gives up all that it can. Raises NoJail."""
        sys.stdout = sys.stderr = _Output(None)
        libraries.import_all(program.libraries)
        may_open = jail is None or jail.has_landlock or program.is_builtin
        if not may_open:
            libraries.preload_late_imports()
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()  # Every fork inherits the template's state.
        if setup.isolation == "none":
            given = [(name, os.environ[name]) for name in setup.env if name in os.environ]
            self._secrets = dict(sorted(given, key=lambda item: -len(item[1])))  # One may contain another.
            self._finish = import_module("asyncio").new_event_loop().run_until_complete
            return
        if "asyncio" in sys.modules:
            self._finish = import_module("spanscore_sandbox.event_loop").install()
        libraries.keep_to_one_thread()
        if jail:
            jail.confine_worker(program.is_builtin)
        if program.language_policy:
            audit.install(
                {*setup.libraries, *setup.declared} - {*setup.folders},
                setup.folders,
                may_open,
                bool(setup.site_packages),
            )

    def run(self, program: Program) -> None:
        self.answer(Loaded())  # The daemon now sets the memory limit and starts the clock.
        sys.stdout = sys.stderr = _Output(self._mailbox if program.capture_prints else None)
        evaluator, loaded = self.load(program)
        self.answer(loaded)
        while evaluator:
            self._ring(self.run_batch(evaluator))

    def load(self, program: Program) -> tuple[BoundEvaluator | None, Loaded]:
        self._whole_tracebacks = program.whole_tracebacks
        unreported.clear()
        try:
            module = Importer(program).own_module(program.main)
            params = {name: read_only(value) for name, value in program.params.items()}
            params |= {name: FolderPath(params[name]) for name in program.folder_params}
            bound = bind_evaluator(module, program.entry, program.convention, params)
            words = words_of_metrics(module)
            if unreported:
                raise unreported[0]
        except PolicyBroken as broken:
            return None, Loaded(problems=tuple(broken.problems[:_MAX_PROBLEMS]))
        except CannotBind as error:
            return None, Loaded(problems=(LoadProblem(str(error)),))
        except BaseException as error:
            problem = problem_of(self.cause_of(error), self._whole_tracebacks)
            return None, Loaded(problems=(replace(problem, text=self._about_keys(problem.text)),))
        parameters = tuple((each.name, each.required, each.paths) for each in bound.parameters)
        revision = 0 if program.is_builtin else bound.revision  # A built-in's version follows its code alone.
        return bound, Loaded(parameters, bound.takes_any, revision=revision, words=words)

    def cause_of(self, error: BaseException) -> BaseException:
        """A refusal comes first, since what the evaluator raised may only follow from it."""
        return unreported.pop() if unreported else error

    def answer(self, loaded: Loaded) -> None:
        self._mailbox.put_reply(msgspec.json.encode(loaded))
        self._ring(READY)

    def _ring(self, signal: bytes) -> None:
        """Returns when the daemon rings back."""
        os.write(self._doorbell, signal)
        if not os.read(self._doorbell, 1):
            os._exit(0)

    def _masked(self, result: Result) -> Result:
        if not (error := result.error):
            return result
        return replace(result, error=replace(error, message=self._about_keys(error.message)))

    def _about_keys(self, message: str) -> str:
        """Masks an unjailed evaluator's secrets, and tells a jailed one why it has none."""
        if self._secrets is None:
            first, line_break, rest = message.partition("\n")
            return f"{first} ({TO_CALL_OUT}){line_break}{rest}" if "_API_KEY" in first else message
        for name, value in self._secrets.items():
            if len(value) >= _SHORTEST_SECRET and value[:_SHORTEST_SECRET] in message:
                message = message.replace(value, f"${name}")
                for end in range(len(value), _SHORTEST_SECRET - 1, -1):  # A long message is cut with "…".
                    message = message.replace(f"{value[:end]}…", f"${name}…")
        return message

    def run_batch(self, evaluator: BoundEvaluator) -> bytes:
        """The hot loop. Each outcome is published at once, so that it outlives a later call's crash."""
        call, translate, secrets = evaluator.call, evaluator.translate, self._secrets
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
                if secrets and b'"message"' in line:  # A metric may return its error.
                    line = encode_outcome(tuple(map(self._masked, msgspec.json.decode(line, type=Outcome))))
            except BaseException as error:
                failure = failure_of(self.cause_of(error), self._whole_tracebacks)
                unreported.clear()  # Describing it may have tried to read a library's source.
                line, spent = encode_outcome((self._masked(Result(error=failure)),)), failure.type == "memory"
            end += memory.write(line + b"\n")
            now = perf_counter()
            seconds[index] = now - last
            header[REPLY_END] = end
            if now > deadline or end >= REPLY_FULL or spent or header[CUT_SHORT]:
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


def _finish_without_loop(awaitable: Awaitable[Any]) -> Any:
    """Code that never imports asyncio has nothing to wait for."""
    steps = awaitable if isinstance(awaitable, CoroutineType) else awaitable.__await__()
    try:
        while True:
            steps.send(None)
    except StopIteration as stop:
        return stop.value
