"""`spanscore run`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanscore.cli.common import ConfigOption, run_async
from spanscore.commands.defaults import DEFAULT_CONFIG
from spanscore.util.errors import Failed

if TYPE_CHECKING:
    from spanscore.config.load import Config


def run(
    config: ConfigOption = DEFAULT_CONFIG,
    drain: Annotated[
        bool, typer.Option("--drain", help="Exit once all that was in the topics at start is delivered.")
    ] = False,
) -> None:
    """Score spans from Kafka until stopped."""
    run_async(_run(config, drain))


async def _run(path: Path, drain: bool) -> None:
    import structlog

    from spanscore.commands.run import open_daemon

    async with open_daemon(lambda: _read(path)) as daemon:
        if not daemon.status.sinks:
            structlog.get_logger().warning("there is no sink, so scores go only to the metrics; add `sinks`")
        await daemon.run(drain=drain)
    if drain and not daemon.drained:
        raise Failed("stopped before the topics were drained")


def _read(path: Path) -> "Config":
    from spanscore.config.load import load_config

    config = load_config(path)
    config.require_tasks()
    return config
