"""`dev` with the sample config, fed by the sample app."""

import asyncio
import os
import shlex
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from rich.text import Text

from spanscore.commands.dev.server import open_dev_server, open_ingest
from spanscore.commands.dev.settings import read_for_dev
from spanscore.commands.dev.ticker import Screen
from spanscore.evaluators.sandbox import kernel_jail_available
from spanscore.util.errors import Failed
from spanscore.util.waiting import in_background, within

SAMPLE_CONFIG = Path(__file__).parent / "sample" / "spanscore.yaml"
COMPARED_TASK, BASELINE = "answers", "pedal-2"

_FIRST_GUIDE_SECONDS, _GUIDE_SECONDS = 3, 10
_APP = "spanscore.commands.dev.sample.app"
_APP_EXIT_SECONDS = 30


async def run_demo(duration: float | None, folder: Path) -> None:
    """Runs the demo, and writes its scores to `folder`."""
    facts = {"Sample app": "a made-up bike shop's support agent, on two models", "Config": str(SAMPLE_CONFIG)}
    overrides = {"SPANSCORE_SINKS__FILE__PATH": str(folder / "scores.jsonl")}
    async with open_ingest(port=0) as ingest, _sample_app(ingest.url) as app:
        if not await asyncio.to_thread(kernel_jail_available):
            overrides["SPANSCORE_SANDBOX__ISOLATION"] = "language"
            facts["Sandbox"] = "no kernel jail here, so the sample evaluators run with `isolation: language`"
        read = partial(read_for_dev, SAMPLE_CONFIG, ingest.kafka, send=True, environment=overrides)
        async with open_dev_server(ingest, read, facts, max_calls=0) as server:
            ended = asyncio.create_task(app.wait())
            ended.add_done_callback(lambda _: server.asked_to_stop.set())
            async with in_background(_keep_guiding(server.daemon.addresses["page"], folder)):
                await within(duration, server.asked_to_stop.wait())
            await _let_finish(app)
    if app.returncode:
        raise Failed(f"the sample app ended with status {app.returncode}")
    if not server.scored:
        raise Failed("nothing was scored")


def report_command(folder: Path) -> str:
    return f"spanscore report {shlex.quote(str(folder))} --task {COMPARED_TASK} --baseline {BASELINE}"


async def _keep_guiding(page: str, folder: Path) -> None:
    """Prints the guide again and again, since the scores push it off the screen."""
    screen = Screen()
    steps = [
        "One of the two models makes things up. To find it:",
        f"  1. Open {page}, and follow the row that says `clearly worse`.",
        "  2. Open one of that task's bad results, to read the question and the answer.",
        "  3. Press Ctrl-C for the verdict, or ask for it in another terminal:",
        f"     {report_command(folder)}",
    ]
    await asyncio.sleep(_FIRST_GUIDE_SECONDS)
    while True:
        await asyncio.to_thread(screen.show, [Text(line, "bold") for line in ("", *steps, "")])
        await asyncio.sleep(_GUIDE_SECONDS)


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
