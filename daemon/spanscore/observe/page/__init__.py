"""The status page. It shows span text, so it is read-only and answers on loopback alone."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from aiohttp import web

from spanscore.observe.page.examples import Exemplars
from spanscore.observe.page.figures import task_figures
from spanscore.observe.page.guard import guard
from spanscore.observe.page.health import checks
from spanscore.observe.page.history import TrendSampler
from spanscore.observe.page.render import render, render_preview
from spanscore.observe.status import DaemonStatus
from spanscore.tasks.plan import Plan

Preview: TypeAlias = Callable[[Plan, Sequence[bytes]], object]
"""Gives the report of `spanscore preview` on some records. It runs in a thread."""


class StatusPage:
    def __init__(self, status: DaemonStatus, exemplars: Exemplars, preview: Preview) -> None:
        self._make_preview = preview
        self._status = status
        self._examples = exemplars
        self._history = TrendSampler()
        self._previewing = asyncio.Lock()
        self._started = time.monotonic()

    def app(self) -> web.Application:
        app = web.Application(middlewares=[guard])
        app.router.add_get("/", self._overview)
        app.router.add_get("/preview", self._preview)
        app.router.add_static("/static", Path(__file__).parent / "static")
        return app

    async def _overview(self, _: web.Request) -> web.Response:
        status, now = self._status, time.monotonic()
        tasks = list(task_figures(status))
        trends = self._history.until(now, status.intake.spans, tasks)
        page = render(
            "overview.html",
            tasks=tasks,
            trends=trends,
            examples=self._examples,
            checks=checks(status, trends.spans_per_second),
            uptime=now - self._started,
        )
        return web.Response(text=page, content_type="text/html")

    async def _preview(self, _: web.Request) -> web.Response:
        async with self._previewing:
            plan, payloads = self._status.plans.current, list(self._status.intake.recent)
            page = await asyncio.to_thread(lambda: render_preview(plan, self._make_preview(plan, payloads)))
        return web.Response(text=page, content_type="text/html")

    async def keep_sampling(self) -> None:
        """Gives the trends their points."""
        while True:
            self._sample()
            await asyncio.sleep(self._history.step)

    def _sample(self) -> None:
        self._history.add(time.monotonic(), self._status.intake.spans, task_figures(self._status))
        self._examples.keep_only(self._status.plans.current.bindings())
