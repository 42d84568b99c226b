"""Swaps in a new plan when the config or an evaluator changes, or on SIGHUP."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import structlog

from spanscore.config.load import Config
from spanscore.config.problems import BadConfig
from spanscore.config.restart import needing_restart, startable
from spanscore.evaluators.loading import close_all
from spanscore.observe.status import Reloads
from spanscore.tasks.live import LivePlan
from spanscore.tasks.plan import Plan
from spanscore.windows.scopes import assembled_for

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
        load: Callable[[Config], Awaitable[Plan]],
        plans: LivePlan,
        status: Reloads,
    ) -> None:
        """The `stamps` are from before the first plan was loaded."""
        self._started_with = self._latest = config
        self._awaited: Collection[Path] = ()
        self._stamps = stamps
        self._read = read
        self._load = load
        self._plans = plans
        self._assembled = assembled_for(plans.current.tasks)
        self._status = status
        self._asked = asyncio.Event()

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
        while not self._asked.is_set() and (latest := self._look()) == stamps:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), _POLL_SECONDS)
        while not self._asked.is_set() and latest != stamps:  # Half a file may be a valid config.
            await asyncio.sleep(_SETTLE_SECONDS)
            stamps, latest = latest, self._look()
        self._asked.clear()

    async def _reload(self) -> Stamps:
        stamps = self._look()
        try:
            self._latest = await asyncio.to_thread(self._read)
            stamps = {path: stamps.get(path, stamp) for path, stamp in self._look().items()}
            plan = await self._load(self._latest)
        except BadConfig as error:
            self._awaited = error.missing_files
            self._status.failed += 1
            self._status.last_failed = True
            log.error(
                "the change is refused; the old plan still runs", problems=list(map(str, error.problems))
            )
            return stamps
        self._plans.current, unstarted = startable(plan, self._assembled)
        self._status.succeeded += 1
        self._status.last_failed = False
        changed = needing_restart(self._started_with.settings, self._latest.settings)
        self._status.needs_restart = (*changed, *unstarted)
        log.info("reloaded", tasks=len(self._plans.current.tasks))
        if self._status.needs_restart:
            log.warning(
                "these settings take effect only after a restart", settings=self._status.needs_restart
            )
        return stamps

    def _look(self) -> Stamps:
        return stamps_of(self._latest, self._awaited)

    async def _retire(self, plan: Plan) -> None:
        while True:
            await asyncio.sleep(_SETTLE_SECONDS)
            if not self._plans.in_use(plan):
                return await close_all(plan.evaluators.values())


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
        yield from folder.glob("*.py")
