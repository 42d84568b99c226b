import json
import os
import shutil
from contextlib import AsyncExitStack

import aiohttp
import pytest

from spanscore.commands import preview
from spanscore.config.settings import Address
from spanscore.config.windows import Windows
from spanscore.observe.page import StatusPage
from spanscore.observe.page.examples import Exemplars
from spanscore.observe.server import serving
from spanscore.runtime.scorer import Scorer
from spanscore.spans.otlp import shallow_decode
from spanscore.tasks.span_selection import SpanSelection
from spanscore.util.waiting import in_background
from spanscore_sandbox.results import Result, failed
from tests.support.daemon import answer
from tests.support.otlp import make_request
from tests.support.plans import InProcess, plan_from, status_of

TASKS = "support: {sample: 100%, group_by: attributes.release, evaluators: [quality]}"
TRACE_URL = "https://traces.example/trace/{trace_id}?span={span_id}"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def quality(output, verdict="{}"):
    """Returns whatever the span's `verdict` attribute says."""
    fields = json.loads(verdict)
    return failed("exception", fields["error"]) if "error" in fields else (Result(**fields),)


class Site:
    """The page on a real port, over the daemon's own selection, scoring and counters."""

    def __init__(self, folder, tasks):
        plan = plan_from(folder, tasks, quality=InProcess(quality, literals=["pass", "fail"]))
        self.status, self.exemplars = status_of(plan), Exemplars(TRACE_URL)
        self.page = StatusPage(
            self.status, self.exemplars, lambda *given: preview.preview_payloads(*given, windows=Windows())
        )
        self.url = None

    async def score(self, output="hello", times=1, attributes=None, **verdict):
        attributes = {"verdict": json.dumps(verdict)} | (attributes or {})
        spans = [answer(output, attributes) for _ in range(times)]
        payload, status = make_request(spans), self.status
        selection = SpanSelection(status.plans.current.tasks)
        selection.add(shallow_decode(payload))
        status.intake.recent.add(payload)
        status.intake.spans += times
        scorer = Scorer(self._deliver, status.funnels, [status.tallies, self.exemplars])
        await scorer.score(selection.finish(status.funnels))
        return spans[-1]

    async def _deliver(self, scores):
        pass

    async def request(self, path="/", method="GET", **headers):
        async with aiohttp.request(method, self.url + path, headers=headers) as response:
            return response, await response.text()


@pytest.fixture
async def open_site(tmp_path):
    async with AsyncExitStack() as stack:

        async def opened(tasks=TASKS):
            site = Site(tmp_path, tasks)
            site.running = await stack.enter_async_context(AsyncExitStack())
            address = await site.running.enter_async_context(
                serving(site.page.app(), Address("127.0.0.1", 0))
            )
            await site.running.enter_async_context(in_background(site.page.keep_sampling()))
            site.url = address.url
            return site

        yield opened


@pytest.fixture
async def site(open_site):
    return await open_site()


@pytest.fixture
async def tab():
    """A page in Chromium. Its `complaints` are its script errors and what the browser refused."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing = pytest.fail if os.environ.get("TEST_REQUIRE_TOOLS") == "1" else pytest.skip
        missing("chromium is not on PATH")
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        page = await browser.new_page()
        page.complaints = []
        page.on("pageerror", lambda error: page.complaints.append(str(error)))
        page.on("console", lambda message: page.complaints.append(message.text))
        yield page
        await browser.close()
