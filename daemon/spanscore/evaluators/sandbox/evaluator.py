"""One Python evaluator: feeds its calls to workers in batches, and finds the call behind each fault."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any

import structlog

from spanscore.evaluators.sandbox.backlog import Backlog, CallRequest, CallSlice
from spanscore.evaluators.sandbox.pool import PATIENCE, Pool, Seat, Tenant
from spanscore.evaluators.sandbox.snapshot import EvaluatorSnapshot
from spanscore.evaluators.sandbox.template import Template, TemplateProcess
from spanscore.evaluators.sandbox.worker import CannotStart, TurnResult, WorkerHandle
from spanscore.tasks.evaluator import Arguments, CannotLoad, Evaluated, Signature
from spanscore.util.errors import Failed
from spanscore_sandbox.mailbox import MAX_CALLS, MAX_REQUEST_BYTES, RequestTooLarge
from spanscore_sandbox.protocol import TURN_SECONDS, Loaded, LoadProblem
from spanscore_sandbox.results import Failure, Result, failed

_BATCH_SECONDS = TURN_SECONDS / 2
_BATCH_BYTES = 2**20
_FIRST_BATCH = 64
_RUN_TO_START_RATIO = 10
"""A worker that others wait for runs this many times as long as it took to start, up to PATIENCE."""
_MOST_CALLING_OUT = 16
_KEPT_PER_TURN = 0.9
"""The weight that earlier turns keep in the mean time of a call."""

# Time lost to faults since a call last finished, in multiples of the timeout.
_SUSPEND_AFTER = 10
_GIVE_UP_AFTER = 100
_IF_NEVER_ANSWERED = 5

_TOO_LARGE = failed("refused", f"the call's variables are over {MAX_REQUEST_BYTES // 2**20} MB; pass less")

log = structlog.get_logger()


class SandboxedEvaluator(Tenant):
    signature: Signature

    def __init__(
        self,
        snapshot: EvaluatorSnapshot,
        template: Template,
        pool: Pool,
        weight: float,
        on_close: Callable[["SandboxedEvaluator"], Awaitable[None]],
    ) -> None:
        self.snapshot = snapshot
        self.weight = weight
        self.needs_core = snapshot.limits.isolation != "none"
        self._template = template
        self._pool = pool
        self._on_close = on_close
        self._requests: set[CallRequest] = set()
        self._backlog = Backlog()
        self._batch_size = _FIRST_BATCH
        self._starting = 0
        """Turns that have yet to take their batch."""
        self._overdue: set[CallSlice] = set()
        self._recent_seconds = self._recent_calls = self._seconds_to_start = 0.0
        self._has_answered = False
        self._timeouts_lost = 0.0
        self._rest: asyncio.TimerHandle | None = None
        self._loaded: Loaded | None = None
        self._printed_at_load = ""
        self._closed = False

    @property
    def suspended(self) -> bool:
        """It keeps timing out. Until a call finishes it has one worker, and rests after each timeout."""
        return self._timeouts_lost >= (_SUSPEND_AFTER if self._has_answered else _IF_NEVER_ANSWERED)

    @property
    def seconds_per_call(self) -> float:
        """A recent mean, timeouts included."""
        return self._recent_seconds / self._recent_calls if self._recent_calls else 0.0

    async def load(self) -> None:
        try:
            await self._template_process()  # Outside the pool, so that slow imports hold up no worker.
        except CannotStart as error:
            raise CannotLoad(self.snapshot.describe(error.problems)) from None
        await self._submit(CallRequest(()))
        self.signature = self.snapshot.signature(self._loaded or Loaded())

    async def evaluate(self, calls: Sequence[Arguments], /, wait: float | None = None) -> Evaluated:
        """Calls that have not started after `wait` seconds come back as NOT_STARTED.

        Without `wait`, raises Failed if the evaluator does nothing but time out.
        """
        if not calls:
            return Evaluated([], ())
        request, self._printed_at_load = CallRequest(calls, self._printed_at_load, wait is not None), ""
        return await self._submit(request, wait)

    async def aclose(self) -> None:
        """Calls that are still running are abandoned: their `evaluate` raises."""
        self._closed = True
        self._abandon(self._requests, self._closed_error())
        await self._pool.evict(self)
        self._end_rest()
        await self._on_close(self)

    def has_work(self) -> bool:
        return bool(self._backlog) and not self._rest

    def could_use_more_workers(self, core_is_idle: Callable[[], bool]) -> bool:
        unclaimed = self._backlog.calls - self._starting * self._batch_size
        if unclaimed <= 0 or self.suspended:
            return False
        all_overdue = len(self._overdue) == self.turns
        if all_overdue and self.turns == 1:
            return True  # One call that hangs must not stop the others, even on one core.
        has_room = core_is_idle() if self.needs_core else self.turns < _MOST_CALLING_OUT
        is_behind = all_overdue or unclaimed * self.seconds_per_call > _BATCH_SECONDS
        return has_room and is_behind and self._has_answered

    def next_turn(self, seat: Seat) -> Coroutine[Any, Any, None]:
        self._starting += 1
        return self._take_turn(seat)

    async def _submit(self, request: CallRequest, wait: float | None = None) -> Evaluated:
        if self._closed:
            raise self._closed_error()
        self._backlog.add(request)
        self._pool.wake(self)
        self._requests.add(request)
        loop = asyncio.get_running_loop()
        deadline = None if wait is None else loop.call_later(wait, self._backlog.expire, request)
        try:
            return await request.answer
        finally:
            self._requests.remove(request)
            if deadline:
                deadline.cancel()

    async def _take_turn(self, seat: Seat) -> None:
        try:
            try:
                worker = await self._worker_at(seat)
            finally:
                self._starting -= 1
            if self._timeouts_lost >= 1 and not self._backlog.needs_fresh_worker:
                self._backlog.skip_ahead()
            if self._backlog:
                await self._run(self._backlog.take(self._batch_size), worker)
        except CannotStart as error:
            self._could_not_start(error)
        except Exception as error:
            self._abandon(self._requests, error)

    async def _worker_at(self, seat: Seat) -> WorkerHandle:
        if worker := seat.worker:
            if worker.alive and not (worker.used and self._backlog.needs_fresh_worker):
                return worker
            worker.stop()
        process, started = await self._template_process(), monotonic()
        with _starting_a_process():
            worker = seat.worker = WorkerHandle(process, self.snapshot.limits, self.snapshot.program)
        try:
            loaded, printed = await worker.start()
        finally:
            self._seconds_to_start = monotonic() - started
        self.head_start = min(_RUN_TO_START_RATIO * self._seconds_to_start, PATIENCE)
        if self._loaded is None:
            self._loaded, self._printed_at_load = loaded, printed
        return worker

    async def _template_process(self) -> TemplateProcess:
        with _starting_a_process():
            return await self._template.process()

    async def _run(self, batch: CallSlice, worker: WorkerHandle) -> None:
        if not batch.size:
            batch.request.finish(0, [], ())
            return
        started = monotonic()
        timer = asyncio.get_running_loop().call_later(PATIENCE, self._release_rest, batch, worker)
        try:
            report = await worker.run(batch.calls())
        except RequestTooLarge:
            self._split(batch)
            return
        finally:
            timer.cancel()
            self._overdue.discard(batch)
        batch.request.finish(batch.start, report.outcomes, report.seconds, report.printed)
        self._learn_from(report)
        rest = batch.after(len(report.outcomes))
        if report.fault:
            self._blame(rest, report.fault, monotonic() - started - sum(report.seconds))
        else:
            self._backlog.put_back(rest)

    def _release_rest(self, batch: CallSlice, worker: WorkerHandle) -> None:
        """A call is taking long, so those behind it in the batch go back to the queue."""
        started = worker.cut_short()
        self._backlog.put_back(batch.after(started))
        batch.stop = batch.start + started
        self._overdue.add(batch)
        if started > 1:
            self._answered()
        self._pool.wake(self)

    def _learn_from(self, report: TurnResult) -> None:
        if report.outcomes:
            seconds, count = max(sum(report.seconds), 1e-9), len(report.seconds)
            self._answered()
            self._record(seconds, count)
            most = min(_BATCH_SECONDS * count / seconds, _BATCH_BYTES / report.bytes_per_call, MAX_CALLS)
            self._batch_size = max(1, int(most))

    def _answered(self) -> None:
        self._has_answered, self._timeouts_lost = True, 0

    def _record(self, seconds: float, calls: int) -> None:
        self._recent_seconds = self._recent_seconds * _KEPT_PER_TURN + seconds
        self._recent_calls = self._recent_calls * _KEPT_PER_TURN + calls

    def _split(self, batch: CallSlice) -> None:
        if batch.size == 1:
            batch.finish_all(_TOO_LARGE)
        else:
            self._batch_size = batch.size // 2
            self._backlog.put_back(batch)

    def _could_not_start(self, error: CannotStart) -> None:
        if self._loaded is None:
            self._abandon(self._requests, CannotLoad(self.snapshot.describe(error.problems)))
        elif self._backlog:
            fault = Failure(error.failure_type, f"it could not be loaded again: {error.problems[0].text}")
            self._blame(self._backlog.take(1), fault, 0)

    def _blame(self, batch: CallSlice, fault: Failure, seconds: float) -> None:
        """Fails the running call, after one retry where an earlier leak or a kill may be the cause."""
        self._backlog.put_back(batch.after(1))
        # An unjailed evaluator gets no retry: it may have made a call to another system, and paid for it.
        if fault.type != "timeout" and not batch.last_chance and self.needs_core:
            self._backlog.put_back(CallSlice(batch.request, batch.start, batch.start + 1, last_chance=True))
            return
        batch.request.finish(batch.start, [(Result(error=fault),)], [seconds])
        self._record(seconds, 1)
        self._count_loss(fault, seconds)

    def _count_loss(self, fault: Failure, seconds: float) -> None:
        name, timeout, was_suspended = self.snapshot.source.name, self.snapshot.limits.timeout, self.suspended
        if fault.type == "timeout":
            self._timeouts_lost += 1
        else:
            self._timeouts_lost += min(2 * (seconds + self._seconds_to_start) / timeout, 1)  # Two tries.
        if not self.suspended:
            return
        if not was_suspended:
            log.warning("evaluator suspended", evaluator=name, cause=fault.type)
        if fault.type == "timeout" and not self._rest:
            self._rest = asyncio.get_running_loop().call_later(timeout, self._end_rest)
        if not self._has_answered or self._timeouts_lost >= _GIVE_UP_AFTER:
            history = "has stopped finishing calls" if self._has_answered else "has not finished one call"
            error = Failed(f"the evaluator {name} {history}: {fault.message}")
            self._abandon([request for request in self._requests if not request.has_deadline], error)

    def _end_rest(self) -> None:
        if self._rest:
            self._rest.cancel()
            self._rest = None
            self._pool.wake(self)

    def _abandon(self, requests: Iterable[CallRequest], error: Exception) -> None:
        for request in requests:
            request.abandon(error)

    def _closed_error(self) -> Exception:
        return RuntimeError(f"the evaluator {self.snapshot.source.name} is closed")


@contextmanager
def _starting_a_process() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotStart([LoadProblem(f"cannot start a process: {error.strerror}")], "crash") from error
