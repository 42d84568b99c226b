"""Swaps in a new plan when the config or an evaluator changes, or on SIGHUP."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import structlog

from spanscore.config.load import Config
from spanscore.config.problems import BadConfig
from spanscore.config.settings import Settings
from spanscore.config.values import Section
from spanscore.evaluators.examples import verify_examples
from spanscore.evaluators.loading import close_all
from spanscore.runtime.status import Reloads
from spanscore.spans.subject import Scope
from spanscore.tasks.evaluator import Evaluator
from spanscore.tasks.plan import LivePlan, Plan, assembled_for
from spanscore.util.waiting import within

_POLL_SECONDS = 1.0
_SETTLE_SECONDS = 0.2

Stamps: TypeAlias = dict[Path, tuple[int, int, int]]

log = structlog.get_logger()


class Reloader:
    """Polls, because Kubernetes swaps a symlink above the files and network mounts send no events."""

    def __init__(
        self,
        config: Config,
        stamps: Stamps,
        read: Callable[[], Config],
        load: Callable[..., Awaitable[Plan]],
        plans: LivePlan,
        on_swap: Callable[[Plan], None],
    ) -> None:
        """The `stamps` are from before the first plan was loaded."""
        self._started_with = self._running = self._latest = config
        self._awaited: Collection[Path] = ()
        self._read = read
        self._load = load
        self._plans = plans
        self._on_swap = on_swap
        self._assembled = assembled_for(plans.current.tasks)
        self.status = Reloads()
        self._asked = asyncio.Event()
        self._stamps = self._look() | stamps

    def ask(self) -> None:
        self._asked.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as retiring:
            while True:
                await self._wait_for_change(self._stamps)
                old = self._plans.current
                self._stamps = await self._reload()
                if self._plans.current is not old:
                    retiring.create_task(self._retire(old))

    async def _wait_for_change(self, stamps: Stamps) -> None:
        while not self._asked.is_set() and (latest := await asyncio.to_thread(self._look)) == stamps:
            await within(_POLL_SECONDS, self._asked.wait())
        while not self._asked.is_set() and latest != stamps:  # Half a file may be a valid config.
            await asyncio.sleep(_SETTLE_SECONDS)
            stamps, latest = latest, self._look()
        self._asked.clear()

    async def _reload(self) -> Stamps:
        stamps = self._look()
        try:
            self._latest = await asyncio.to_thread(self._read)
            stamps = self._look_keeping(stamps)
            plan = await self._load_and_verify(self._latest)
        except Exception as error:  # Whatever is wrong with the new plan, the old one still works.
            self._refuse(error)
            return stamps
        self._plans.current, unstarted = startable(
            _with_minimums_of(self._plans.current, plan), self._assembled
        )
        self._on_swap(self._plans.current)
        self._running, self._awaited = self._latest, ()
        self.status.succeeded += 1
        self.status.problems = ()
        changed = needing_restart(self._started_with.settings, self._latest.settings)
        self.status.needs_restart = (*changed, *unstarted)
        log.info("reloaded", tasks=len(self._plans.current.tasks))
        if self.status.needs_restart:
            log.warning("these settings take effect only after a restart", settings=self.status.needs_restart)
        return self._look_keeping(stamps)

    async def _load_and_verify(self, config: Config) -> Plan:
        running = self._plans.current
        if not self._started_with.settings.has_budgets and any(
            e.budget for e in config.settings.evaluators.values()
        ):
            raise config.refuse(
                ("evaluators",), "the first budget takes a restart, to be shared among replicas"
            )
        plan = await self._load(config, previous=running)
        try:
            await verify_examples(config, plan, running=(self._running, running))
        except BaseException:
            await close_all(_unshared(plan, running))
            raise
        return plan

    def _refuse(self, error: Exception) -> None:
        self.status.failed += 1
        problems = [type(error).__name__]
        if isinstance(error, BadConfig):
            problems, self._awaited = list(map(str, error.problems)), error.missing_files
        self.status.problems = tuple(problems)
        log.error("the change is refused; the old plan still runs", problems=problems)

    def _look(self) -> Stamps:
        read = [
            path
            for evaluator in self._plans.current.evaluators.values()
            for path in evaluator.signature.files
        ]
        return stamps_of(self._latest, [*read, *self._awaited])

    def _look_keeping(self, earlier: Stamps) -> Stamps:
        """The files that matter now. Each keeps its earlier stamp, so that a change meanwhile is noticed."""
        return {path: earlier.get(path, stamp) for path, stamp in self._look().items()}

    async def _retire(self, plan: Plan) -> None:
        """Closes the evaluators that the new plan does not share, once their work is done."""
        retired = _unshared(plan, self._plans.current)
        while any(map(self._plans.uses, retired)):  # noqa: ASYNC110
            await asyncio.sleep(_SETTLE_SECONDS)
        await close_all(retired)


def _unshared(plan: Plan, other: Plan) -> list[Evaluator]:
    return [
        evaluator
        for name, evaluator in plan.evaluators.items()
        if other.evaluators.get(name) is not evaluator
    ]


def stamps_of(config: Config, also: Collection[Path] = ()) -> Stamps:
    stamps = {}
    for path in [*_watched(config), *also]:
        with suppress(OSError):
            status = os.stat(path)
            stamps[path] = (status.st_ino, status.st_mtime_ns, status.st_size)
    return stamps


def _watched(config: Config) -> Iterator[Path]:
    yield config.document.path
    for folder in {e.python.path.parent for e in config.settings.evaluators.values() if e.python}:
        yield from folder.glob("*.py")  # Also those that a plan which was refused would need.


_RELOADED = frozenset({"evaluators", "fields", "tasks", "windows.root"})


def needing_restart(running: Settings, written: Settings) -> tuple[str, ...]:
    return tuple(key for key in _differences(running, written) if key not in _RELOADED)


def startable(plan: Plan, assembled: Collection[Scope]) -> tuple[Plan, tuple[str, ...]]:
    """The plan without the tasks whose stages are not running, and the keys of those tasks."""
    tasks = tuple(task for task in plan.tasks if set(assembled_for([task])) <= set(assembled))
    return replace(plan, tasks=tasks), tuple(f"tasks.{task.name}" for task in plan.tasks if task not in tasks)


def _with_minimums_of(old: Plan, new: Plan) -> Plan:
    """An `at_least` that is unchanged goes on counting, so that a reload adds no scores."""
    earlier = {task.name: task.at_least for task in old.tasks}
    tasks = (
        replace(t, at_least=earlier.get(t.name)) if earlier.get(t.name) == t.at_least else t
        for t in new.tasks
    )
    return replace(new, tasks=tuple(tasks))


def _differences(old: Section, new: Section) -> Iterator[str]:
    for name in type(old).model_fields:
        before, after = getattr(old, name), getattr(new, name)
        if isinstance(before, Section) and isinstance(after, Section):
            yield from (f"{name}.{inner}" for inner in _differences(before, after))
        elif before != after:
            yield name
