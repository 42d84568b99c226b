"""`spanscore demo`"""

import math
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
    from spanscore.commands.dev.demo import run_demo

    run_async(run_demo(duration))
