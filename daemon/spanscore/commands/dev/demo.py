"""`dev` with the sample config, fed by the sample app."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from spanscore.commands.dev.server import open_dev_server, open_ingest
from spanscore.commands.dev.settings import read_for_dev
from spanscore.evaluators.sandbox import kernel_jail_available
from spanscore.util.errors import Failed
from spanscore.util.waiting import within

SAMPLE_CONFIG = Path(__file__).parent / "sample" / "spanscore.yaml"

_APP = "spanscore.commands.dev.sample.app"
_APP_EXIT_SECONDS = 30


async def run_demo(duration: float | None) -> None:
    facts = {"Sample app": "a made-up bike shop's support agent, on two models", "Config": str(SAMPLE_CONFIG)}
    overrides = {}
    async with open_ingest(port=0) as ingest, _sample_app(ingest.url) as app:
        if not await asyncio.to_thread(kernel_jail_available):
            overrides["SPANSCORE_SANDBOX__ISOLATION"] = "language"
            facts["Sandbox"] = "no kernel jail here, so the sample evaluators run with `isolation: language`"
        read = partial(read_for_dev, SAMPLE_CONFIG, ingest.kafka, send=False, environment=overrides)
        async with open_dev_server(ingest, read, facts, max_calls=0) as server:
            ended = asyncio.create_task(app.wait())
            ended.add_done_callback(lambda _: server.asked_to_stop.set())
            await within(duration, server.asked_to_stop.wait())
            await _let_finish(app)
    if app.returncode:
        raise Failed(f"the sample app ended with status {app.returncode}")
    if not server.scored:
        raise Failed("nothing was scored")


@asynccontextmanager
async def _sample_app(url: str) -> AsyncIterator[asyncio.subprocess.Process]:
    """It has its own session, so Ctrl-C reaches us alone, and it ends when its standard input does."""
    app = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", _APP, url),
        stdin=asyncio.subprocess.PIPE,
        env=_app_environment(),
        start_new_session=True,
    )
    try:
        yield app
    finally:
        if app.returncode is None:
            app.kill()
            await app.wait()


async def _let_finish(app: asyncio.subprocess.Process) -> None:
    assert app.stdin
    app.stdin.close()
    await within(_APP_EXIT_SECONDS, app.wait())


def _app_environment() -> dict[str, str]:
    """The user's settings could redirect, sample or silence the app's spans."""
    theirs = [name for name in os.environ if "OTEL_" in name or name.lower().endswith("_proxy")]
    return {name: value for name, value in os.environ.items() if name not in theirs} | {"no_proxy": "*"}
