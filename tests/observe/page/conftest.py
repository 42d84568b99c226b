"""The tests of a module share one event loop, and so one browser with one tab."""

import json
import os
import shutil
from contextlib import AsyncExitStack

import aiohttp
import pytest
import pytest_asyncio

from spanscore.commands import preview
from spanscore.config.compile import compile_plan
from spanscore.config.settings import Address
from spanscore.observe.page import Exemplars, StatusPage
from spanscore.observe.server import serving
from spanscore.runtime.scorer import Scorer
from spanscore.spans.otlp import shallow_decode
from spanscore.tasks.span_selection import SpanSelection
from spanscore.util.waiting import in_background
from spanscore_sandbox.results import Result, failed
from tests.support.daemon import answer
from tests.support.otlp import make_request
from tests.support.plans import InProcess, config_from, status_of

TASKS = "support: {sample: 100%, group_by: attributes.release, evaluators: [quality]}"
TRACE_URL = "https://traces.example/trace/{trace_id}?span={span_id}"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
HASTE = "{ const wait = setTimeout; window.setTimeout = (work, ms) => wait(work, ms / 10); }"


def quality(output, verdict="[]", **_):
    """Returns whatever the span's `verdict` attribute says."""
    said = json.loads(verdict)
    return tuple(
        failed("exception", each["error"])[0] if "error" in each else Result(**each) for each in said
    )


def previewed(plan, payloads, wanted_id, logs):
    if wanted_id:
        return preview.explain_payloads(plan, payloads, wanted_id, logs=logs)
    return preview.preview_payloads(plan, payloads, logs=logs)


class Site:
    """The page on a real port, over the daemon's own selection, scoring and counters."""

    def __init__(self, folder, tasks, **settings):
        self._folder = folder
        self.status, self.exemplars = status_of(self._plan(tasks, **settings)), Exemplars(TRACE_URL)
        self.page = StatusPage(self.status, self.exemplars, previewed)
        self.url = None

    def reload(self, tasks=TASKS, **settings):
        self.status.plans.current = plan = self._plan(tasks, **settings)
        self.status.tallies.follow(plan, self.status.funnels)

    async def score(self, output="hello", times=1, attributes=None, results=None, **result):
        """Each span's call returns the `results`, or else the one `result`."""
        attributes = {"verdict": json.dumps([result] if results is None else results)} | (attributes or {})
        spans = [answer(output, attributes) for _ in range(times)]
        payload, status = make_request(spans), self.status
        selection = SpanSelection(status.plans.current.tasks)
        selection.add(shallow_decode(payload))
        status.intake.recent.add(payload)
        status.intake.spans += times
        scorer = Scorer(self._deliver, status.funnels, [status.tallies, self.exemplars])
        await scorer.score(selection.finish(status.funnels))
        return spans[-1]

    async def request(self, path="/", method="GET", **headers):
        async with aiohttp.request(method, self.url + path, headers=headers) as response:
            return response, await response.text()

    async def _deliver(self, scores):
        pass

    def _plan(self, tasks, code="first", **settings):
        """The evaluator `quality` has the `settings`. `toxicity` is the same, where lower is better."""
        usual = {"builtin": "json_parseable"}
        evaluators = {"quality": usual | settings, "toxicity": usual | {"better": "lower", "threshold": 0.3}}
        config = config_from(self._folder, f"evaluators: {json.dumps(evaluators)}\ntasks: {{{tasks}}}")
        evaluator = InProcess(quality, code, literals=["pass", "fail", "tone", "facts"])
        return compile_plan(config, dict.fromkeys(evaluators, evaluator))


@pytest_asyncio.fixture(loop_scope="module")
async def open_site(tmp_path):
    async with AsyncExitStack() as stack:

        async def opened(tasks=TASKS, **settings):
            site = Site(tmp_path, tasks, **settings)
            site.running = await stack.enter_async_context(AsyncExitStack())
            address = await site.running.enter_async_context(
                serving(site.page.app(), Address("127.0.0.1", 0))
            )
            await site.running.enter_async_context(in_background(site.page.keep_sampling()))
            site.url = address.url
            return site

        yield opened


@pytest_asyncio.fixture(loop_scope="module")
async def site(open_site):
    return await open_site()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def _shared_tab():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing = pytest.fail if os.environ.get("TEST_REQUIRE_TOOLS") == "1" else pytest.skip
        missing("chromium is not on PATH")
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=60_000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=chromium, args=QUIET, chromium_sandbox=os.geteuid() != 0
        )
        page = await browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        await page.add_init_script(HASTE)
        page.on("pageerror", lambda error: page.complaints.append(str(error)))
        page.on("console", lambda said: "ERR_" in said.text or page.complaints.append(said.text))
        yield page
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def tab(_shared_tab):
    """A page in Chromium that refreshes ten times as often. A script error or a refusal fails the test."""
    _shared_tab.complaints = []
    await _shared_tab.set_viewport_size({"width": 1100, "height": 900})
    await _shared_tab.emulate_media(color_scheme="light")
    await _shared_tab.mouse.move(0, 0)
    yield _shared_tab
    assert _shared_tab.complaints == []
