"""The daemon's end of a template process. It starts on first use, and again after it dies."""

import asyncio
import os
import signal
import socket
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from spanscore.evaluators.sandbox.launch import start_interpreter
from spanscore_sandbox.protocol import FORK, NUMBER, Setup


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
