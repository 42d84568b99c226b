"""`spanscore demo`"""

import math
import os
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from spanscore.cli.common import run_async


def _above_zero(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds < math.inf:
        raise typer.BadParameter("write a number of seconds above zero")
    return seconds


DurationOption = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", callback=_above_zero, help="Stop after this long, not at Ctrl-C."),
]


def demo(duration: DurationOption = None) -> None:
    """Watch a sample app's spans being scored. Needs no network, key or service."""
    from spanscore.cli.report import report
    from spanscore.commands.dev import demo

    for variable in [name for name in os.environ if name.upper().startswith("SPANSCORE_")]:
        del os.environ[variable]  # They are meant for the user's own config.
    with TemporaryDirectory(prefix="demo-") as name:
        run_async(demo.run_demo(duration, folder := Path(name)))
        with suppress(BrokenPipeError):
            typer.echo(f"\n$ {demo.report_command(folder)}")
            report([folder], demo.SAMPLE_CONFIG, tasks=[demo.COMPARED_TASK], baseline=demo.BASELINE)
