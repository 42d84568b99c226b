"""Runs Python evaluators in jailed worker processes. docs/sandbox.md has the threat model."""

import asyncio
from typing import Self

import structlog

from spanscore.config.sandbox import SandboxSettings
from spanscore.evaluators.environments import environment_for
from spanscore.evaluators.params import resolve_params
from spanscore.evaluators.sandbox.capacity import container_capacity
from spanscore.evaluators.sandbox.evaluator import SandboxedEvaluator
from spanscore.evaluators.sandbox.pool import Pool
from spanscore.evaluators.sandbox.snapshot import EvaluatorSnapshot, RunOptions, take_snapshot
from spanscore.evaluators.sandbox.template import Template, TemplateSpec, kernel_jail_available
from spanscore.evaluators.source import PythonSource
from spanscore.tasks.evaluator import Evaluator
from spanscore_sandbox.jail import linux

__all__ = ["Sandbox", "kernel_jail_available"]

log = structlog.get_logger()


class Sandbox:
    def __init__(
        self,
        settings: SandboxSettings,
        *,
        capture_prints: bool = False,
        whole_tracebacks: bool = False,
        in_process: bool = False,
        language_policy: bool = True,
    ) -> None:
        """`in_process` is for a debugger. `language_policy` is off only to test the kernel's jail alone."""
        self._options = RunOptions(
            settings, capture_prints, whole_tracebacks, language_policy and not in_process
        )
        self._in_process = in_process
        self._capacity = container_capacity()
        workers = self._capacity.workers(settings.memory) if settings.workers == "auto" else settings.workers
        self._pool = Pool(workers, self._capacity.cores)
        self._templates: dict[TemplateSpec, Template] = {}
        self._evaluators: set[SandboxedEvaluator] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(evaluator.aclose() for evaluator in list(self._evaluators)))

    @property
    def workers_running(self) -> int:
        return self._pool.workers_running

    async def load(self, source: PythonSource, previous: Evaluator | None = None) -> Evaluator:
        """Gives `previous` if nothing has changed. The code is kept as it is now. Raises CannotLoad."""
        environment = environment_for(source)
        params = await asyncio.to_thread(resolve_params, source)  # There may be a model to hash.
        snapshot = take_snapshot(source, environment, params, self._options)
        if self._in_process:
            from spanscore.evaluators.sandbox.debugging import InProcessEvaluator, on_debugging_thread

            return await on_debugging_thread(lambda: InProcessEvaluator(snapshot))
        for running in self._evaluators:
            if running is previous and running.snapshot == snapshot:
                return running
        return await self._start(snapshot)

    async def _start(self, snapshot: EvaluatorSnapshot) -> SandboxedEvaluator:
        limits, settings = snapshot.limits, self._options.settings
        if limits.isolation != "kernel":
            log.warning(
                "an evaluator runs without the kernel's jail",
                evaluator=snapshot.source.name,
                isolation=limits.isolation,
            )
        if limits.isolation != "kernel" or not linux.has_landlock():
            linux.hide_memory()
        template = self._templates.setdefault(snapshot.template, Template(snapshot.template))
        weight = self._capacity.weight(limits.memory, settings.memory) if settings.workers == "auto" else 1
        evaluator = SandboxedEvaluator(snapshot, template, self._pool, weight, self._forget)
        self._evaluators.add(evaluator)
        try:
            await evaluator.load()
        except BaseException:
            await evaluator.aclose()
            raise
        return evaluator

    async def _forget(self, evaluator: SandboxedEvaluator) -> None:
        self._evaluators.discard(evaluator)
        spec = evaluator.snapshot.template
        if spec in self._templates and all(other.snapshot.template != spec for other in self._evaluators):
            await self._templates.pop(spec).aclose()
