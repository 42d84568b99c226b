"""Runs Python evaluators in jailed worker processes. docs/sandbox.md has the threat model."""

import asyncio
from typing import Self

import structlog

from spanscore.config.sandbox import SandboxSettings
from spanscore.evaluators.environments import environment_for
from spanscore.evaluators.sandbox.capacity import container_capacity
from spanscore.evaluators.sandbox.evaluator import SandboxedEvaluator
from spanscore.evaluators.sandbox.pool import Pool
from spanscore.evaluators.sandbox.snapshot import take_snapshot
from spanscore.evaluators.sandbox.template import Template, kernel_jail_available, setup_for
from spanscore.evaluators.source import PythonSource
from spanscore_sandbox.jail import linux
from spanscore_sandbox.protocol import Setup

__all__ = ["Sandbox", "kernel_jail_available"]

log = structlog.get_logger()


class Sandbox:
    def __init__(
        self, settings: SandboxSettings, *, capture_prints: bool = False, language_policy: bool = True
    ) -> None:
        """No config reaches `language_policy`. Without it, the kernel's jail is tested alone."""
        self._settings = settings
        self._capture_prints = capture_prints
        self._language_policy = language_policy
        capacity = container_capacity()
        workers = capacity.workers(settings.memory) if settings.workers == "auto" else settings.workers
        self._pool = Pool(workers, capacity.cores)
        self._templates: dict[Setup, Template] = {}
        self._evaluators: set[SandboxedEvaluator] = set()

    async def __aenter__(self) -> Self:
        if self._settings.isolation == "language":
            linux.hide_memory()
            log.warning("evaluators run without the kernel's jail", setting="sandbox.isolation")
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.gather(*(evaluator.aclose() for evaluator in list(self._evaluators)))
        await asyncio.gather(*(template.aclose() for template in self._templates.values()))

    @property
    def workers_running(self) -> int:
        return self._pool.workers_running

    async def load(self, source: PythonSource) -> SandboxedEvaluator:
        """Raises CannotLoad. The evaluator keeps its files as they are now."""
        environment = environment_for(source)
        snapshot = take_snapshot(source, environment, self._capture_prints, self._language_policy)
        setup = setup_for(environment, snapshot.libraries, self._settings.isolation == "kernel")
        template = self._templates.setdefault(setup, Template(setup))
        evaluator = SandboxedEvaluator(snapshot, template, self._pool, self._settings, self._forget)
        self._evaluators.add(evaluator)
        try:
            await evaluator.load()
        except BaseException:
            await evaluator.aclose()
            raise
        return evaluator

    async def _forget(self, evaluator: SandboxedEvaluator) -> None:
        self._evaluators.discard(evaluator)
        if all(other.template is not evaluator.template for other in self._evaluators):
            await evaluator.template.aclose()
