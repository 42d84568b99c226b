"""One Python evaluator: feeds its calls to workers in batches, and gives each fault to the call at fault."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic

import structlog

from spanscore.config.sandbox import SandboxSettings
from spanscore.evaluators.sandbox.backlog import CallQueue, CallRequest, CallSlice
from spanscore.evaluators.sandbox.pool import Pool, Seat, Tenant
from spanscore.evaluators.sandbox.snapshot import Snapshot
from spanscore.evaluators.sandbox.template import Template
from spanscore.evaluators.sandbox.worker import CannotStart, TurnResult, WorkerHandle
from spanscore.tasks.evaluator import Arguments, CannotLoad, Evaluated, Parameter, Signature
from spanscore_sandbox.mailbox import MAX_CALLS, MAX_REQUEST_BYTES, RequestTooLarge
from spanscore_sandbox.protocol import TURN_SECONDS, Loaded, LoadProblem
from spanscore_sandbox.results import Failure, Result, failed

_IN_A_ROW_IF_UNPROVEN = 3
_IN_A_ROW = 5
_ALLOWANCE = 10
_TOLERATED_SHARE = 0.1
_FIRST_PAUSE = 6
_LONGEST_PAUSE = 60


class Suspension:
    """It is suspended after a run of timeouts, or when its faults take up over a tenth of the time."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._run_limit = _IN_A_ROW_IF_UNPROVEN
        self._pause = _FIRST_PAUSE * timeout
        self._wasted = 0.0
        self._wasted_at = 0.0
        self.in_a_row = 0
        self.until = float("-inf")

    def succeeded(self, now: float) -> None:
        if now >= self.until:
            self.in_a_row = 0
            self._run_limit = _IN_A_ROW
            self._pause = _FIRST_PAUSE * self._timeout

    def timed_out(self, now: float) -> None:
        self.in_a_row += 1
        self.wasted(self._timeout, now)

    def wasted(self, seconds: float, now: float) -> None:
        if now < self.until:
            return
        forgiven = (now - self._wasted_at) * _TOLERATED_SHARE
        self._wasted, self._wasted_at = max(self._wasted - forgiven, 0) + seconds, now
        if self.in_a_row >= self._run_limit or self._wasted > _ALLOWANCE * self._timeout:
            self.until = now + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE * self._timeout)


_BATCH_SECONDS = TURN_SECONDS / 2
_BATCH_BYTES = 2**20
_FIRST_BATCH = 64
_STARTS_PER_STAY = 10
"""A contested worker runs this many times as long as it took to start."""
_LONGEST_STAY = 2.0

_SUSPENDED = failed("suspended", "the evaluator keeps timing out or crashing; it will be tried again later")
_TOO_LARGE = failed("refused", f"the call's variables are over {MAX_REQUEST_BYTES // 2**20} MB; pass less")

log = structlog.get_logger()


class SandboxedEvaluator(Tenant):
    signature: Signature

    def __init__(
        self,
        snapshot: Snapshot,
        template: Template,
        pool: Pool,
        settings: SandboxSettings,
        on_close: Callable[["SandboxedEvaluator"], Awaitable[None]],
    ) -> None:
        self.template = template
        self._snapshot = snapshot
        self._pool = pool
        self._settings = settings
        self._on_close = on_close
        self._requests: set[CallRequest] = set()
        self._backlog = CallQueue()
        self._suspension = Suspension(settings.timeout)
        self._batch_size = _FIRST_BATCH
        self._seconds_per_call = 0.0
        self._seconds_to_start = 0.0
        self._loaded: Loaded | None = None
        self._printed_at_load = ""
        self._closed = False

    @property
    def suspended(self) -> bool:
        return monotonic() < self._suspension.until

    async def load(self) -> None:
        await self._submit(CallRequest(()))
        loaded = self._loaded or Loaded()
        parameters = tuple(Parameter(*parameter) for parameter in loaded.parameters)
        self.signature = Signature(
            parameters, loaded.takes_any, self._snapshot.digest, self._snapshot.literals, self._snapshot.files
        )

    async def evaluate(self, calls: Sequence[Arguments], /) -> Evaluated:
        if not calls or self.suspended:
            return Evaluated([_SUSPENDED] * len(calls), ())
        request, self._printed_at_load = CallRequest(calls, self._printed_at_load), ""
        return await self._submit(request)

    async def aclose(self) -> None:
        """Calls that are still running are abandoned: their `evaluate` raises."""
        self._closed = True
        for request in self._requests:
            request.abandon(self._closed_error())
        await self._pool.evict(self)
        await self._on_close(self)

    def has_work(self) -> bool:
        return bool(self._backlog)

    def could_use_more_workers(self) -> bool:
        waiting_seconds = self._backlog.calls * self._seconds_per_call if self._backlog else 0
        return waiting_seconds > _BATCH_SECONDS and not self._suspension.in_a_row

    def next_turn(self) -> Callable[[Seat], Awaitable[None]]:
        return partial(self._take_turn, self._backlog.take(self._batch_size))

    async def _submit(self, request: CallRequest) -> Evaluated:
        if self._closed:
            raise self._closed_error()
        self._backlog.add(request)
        self._pool.wake(self)
        self._requests.add(request)
        try:
            return await request.answer
        finally:
            self._requests.remove(request)

    async def _take_turn(self, batch: CallSlice, seat: Seat) -> None:
        try:
            await self._run(batch, seat)
        except CannotStart as error:
            self._could_not_start(batch, error)
        except Exception as error:
            batch.request.abandon(error)
        if self.suspended:
            for waiting in self._backlog.take_all():
                waiting.fail(_SUSPENDED)

    async def _run(self, batch: CallSlice, seat: Seat) -> None:
        worker = seat.worker
        if not (worker and worker.alive) or (batch.last_chance and worker.used):
            worker = await self._start_worker(seat)
        if not batch.size:
            batch.request.finish(0, [], ())
            return
        started = monotonic()
        try:
            report = await worker.run(batch.calls())
        except RequestTooLarge:
            self._split(batch)
            return
        batch.request.finish(batch.start, report.outcomes, report.seconds, report.printed)
        self._learn_from(report, batch.size)
        rest = batch.after(len(report.outcomes))
        if report.fault:
            self._blame(rest, report.fault, monotonic() - started - sum(report.seconds))
        else:
            self._backlog.put_back(rest)

    async def _start_worker(self, seat: Seat) -> WorkerHandle:
        await seat.vacate()
        template_was_up, started = self.template.running, monotonic()
        try:
            worker = seat.worker = WorkerHandle(
                self.template.process(), self._settings, self._snapshot.program
            )
        except OSError as error:
            raise CannotStart([LoadProblem(f"cannot start a process: {error.strerror}")], "crash") from error
        loaded, printed = await worker.start()
        if template_was_up:
            self._seconds_to_start = monotonic() - started
            self.head_start = min(_STARTS_PER_STAY * self._seconds_to_start, _LONGEST_STAY)
        if self._loaded is None:
            self._loaded, self._printed_at_load = loaded, printed
        return worker

    def _learn_from(self, report: TurnResult, sent: int) -> None:
        if report.outcomes:
            self._suspension.succeeded(monotonic())
            self._seconds_per_call = max(sum(report.seconds) / len(report.seconds), 1e-9)
            in_time = _BATCH_SECONDS / self._seconds_per_call
            self._batch_size = max(
                1, int(min(in_time, sent * _BATCH_BYTES / report.request_bytes, MAX_CALLS))
            )

    def _split(self, batch: CallSlice) -> None:
        if batch.size == 1:
            batch.fail(_TOO_LARGE)
        else:
            self._batch_size = batch.size // 2
            self._backlog.put_back(batch)

    def _blame(self, batch: CallSlice, fault: Failure, seconds: float) -> None:
        """The batch's first call was running, but an earlier call's leak or a kill may be the cause."""
        self._backlog.put_back(batch.after(1))
        if fault.type != "timeout" and not batch.last_chance:
            self._backlog.put_back(CallSlice(batch.request, batch.start, batch.start + 1, last_chance=True))
            return
        batch.request.finish(batch.start, [(Result(error=fault),)], [seconds])
        self._strike(fault, seconds)

    def _could_not_start(self, batch: CallSlice, error: CannotStart) -> None:
        if self._loaded is None:
            batch.request.abandon(CannotLoad(self._snapshot.describe(error.problems)))
        else:
            fault = Failure(error.failure_type, f"it could not be loaded again: {error.problems[0].text}")
            self._blame(batch, fault, self._settings.timeout)

    def _strike(self, fault: Failure, seconds: float) -> None:
        now, was_suspended = monotonic(), self.suspended
        if fault.type == "timeout":
            self._suspension.timed_out(now)
            self._backlog.skip_ahead()
        else:
            self._suspension.wasted(2 * (seconds + self._seconds_to_start), now)  # It was tried twice.
        if self.suspended and not was_suspended:
            pause = round(self._suspension.until - now, 1)
            log.warning("evaluator suspended", evaluator=self._snapshot.source.name, retry_in_seconds=pause)

    def _closed_error(self) -> Exception:
        return RuntimeError(f"the evaluator {self._snapshot.source.name} is closed")
