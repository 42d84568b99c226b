"""The status page. It shows span text, so it is read-only and answers on loopback alone."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeAlias

from aiohttp import web
from aiohttp.typedefs import Handler

from spanscore.observe.page.exemplars import Exemplars
from spanscore.observe.page.figures import task_figures
from spanscore.observe.page.health import checks
from spanscore.observe.page.history import TrendSampler
from spanscore.observe.page.render import render
from spanscore.observe.server import LOOPBACK_NAMES, host_name
from spanscore.observe.status import DaemonStatus
from spanscore.tasks.plan import Plan
from spanscore.util.errors import BadInput

__all__ = ["Exemplars", "StatusPage"]

Preview: TypeAlias = Callable[[Plan, Sequence[bytes], str, Sequence[bytes]], object]
"""Takes records of spans, an id to explain if there is one, and records of logs. It runs in a thread."""

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class StatusPage:
    def __init__(self, status: DaemonStatus, exemplars: Exemplars, preview: Preview) -> None:
        self._make_preview = preview
        self._status = status
        self._exemplars = exemplars
        self._history = TrendSampler()
        self._previewing = asyncio.Lock()
        self._started = time.monotonic()

    def app(self) -> web.Application:
        app = web.Application(middlewares=[_guard])
        app.router.add_get("/", self._overview)
        app.router.add_get("/preview", self._preview)
        app.router.add_static("/static", Path(__file__).parent / "static")
        return app

    async def keep_sampling(self) -> None:
        """Samples the means for the trend charts, and drops the exemplars of removed bindings."""
        while True:
            self._history.add(time.monotonic(), self._status.intake.spans, task_figures(self._status))
            self._exemplars.keep_only(self._status.plans.current.bindings())
            await asyncio.sleep(self._history.step)

    async def _overview(self, _: web.Request) -> web.Response:
        status, now = self._status, time.monotonic()
        tasks = task_figures(status)
        trends = self._history.until(now, status.intake.spans, tasks)
        health = checks(status, trends.spans_per_second)
        return self._page(
            "overview.html", tasks=tasks, trends=trends, checks=health, uptime=now - self._started
        )

    async def _preview(self, request: web.Request) -> web.Response:
        wanted_id, found, mistake = request.query.get("id", "").strip(), None, None
        async with self._previewing:
            plan, intake = self._status.plans.current, self._status.intake
            spans, logs = list(intake.recent), list(intake.recent_logs)
            tasks = {figures.name: figures for figures in task_figures(self._status)}
            try:
                found = await asyncio.to_thread(self._make_preview, plan, spans, wanted_id, logs)
            except BadInput as error:
                mistake = str(error)
        return self._page("preview.html", tasks=tasks, wanted_id=wanted_id, found=found, mistake=mistake)

    def _page(self, template: str, **values: object) -> web.Response:
        return web.Response(
            text=render(template, exemplars=self._exemplars, **values), content_type="text/html"
        )


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Keeps other sites from reading the page through the user's browser."""
    # A site can point its own name at 127.0.0.1, but the browser still sends that name.
    if host_name(request) not in LOOPBACK_NAMES:
        raise web.HTTPForbidden(text="Open this page as localhost or 127.0.0.1.\n", headers=_HEADERS)
    response = await handler(request)
    response.headers.update(_HEADERS)
    return response
