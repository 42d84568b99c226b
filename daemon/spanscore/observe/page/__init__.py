"""The status page. It shows span text, so it is read-only and answers on loopback alone."""

import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import web

from spanscore.config.page import Page
from spanscore.config.windows import Windows
from spanscore.observe.page.examples import Exemplars
from spanscore.observe.page.figures import task_figures
from spanscore.observe.page.guard import guard
from spanscore.observe.page.health import checks
from spanscore.observe.page.history import TrendSampler
from spanscore.observe.page.preview import render_preview
from spanscore.observe.page.render import render
from spanscore.observe.status import DaemonStatus
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.selection import Calls
from spanscore_sandbox.results import Outcome


class StatusPage:
    def __init__(self, status: DaemonStatus, settings: Page, windows: Windows) -> None:
        self._windows = windows
        self._status = status
        self._examples = Exemplars(settings.trace_url)
        self._history = TrendSampler()
        self._previewing = asyncio.Lock()
        self._started = time.monotonic()

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        pass

    def delivered(self, calls: Calls, outcomes: list[Outcome]) -> None:
        self._examples.add(calls, outcomes)

    def app(self) -> web.Application:
        app = web.Application(middlewares=[guard])
        app.router.add_get("/", self._overview)
        app.router.add_get("/preview", self._preview)
        app.router.add_static("/static", Path(__file__).parent / "static")
        app.cleanup_ctx.append(self._sampling)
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
            page = await asyncio.to_thread(render_preview, plan, payloads, self._windows)
        return web.Response(text=page, content_type="text/html")

    async def _sampling(self, _: web.Application) -> AsyncIterator[None]:
        self._sample()
        task = asyncio.create_task(self._keep_sampling())
        yield
        task.cancel()

    async def _keep_sampling(self) -> None:
        while True:
            await asyncio.sleep(self._history.step)
            self._sample()

    def _sample(self) -> None:
        self._history.add(time.monotonic(), self._status.intake.spans, task_figures(self._status))
        self._examples.keep_only(self._status.plans.current.bindings())
