"""`spanscore dev`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from spanscore.cli.common import ConfigOption, MaxCallsOption, SendOption, run_async
from spanscore.commands.defaults import DEFAULT_CONFIG, DEFAULT_MAX_CALLS

PortOption = Annotated[
    int, typer.Option(min=0, max=65535, metavar="PORT", help="The receiver's port. 0 picks a free one.")
]


def dev(
    config: ConfigOption = DEFAULT_CONFIG,
    port: PortOption = 4318,
    send: SendOption = False,
    max_calls: MaxCallsOption = DEFAULT_MAX_CALLS,
) -> None:
    """Score a local app's spans, sent over OTLP/HTTP. Needs no Kafka."""
    run_async(_dev(config, port, send, max_calls))


async def _dev(path: Path, port: int, send: bool, max_calls: int) -> None:
    from spanscore.commands.dev.server import open_dev_server, open_ingest
    from spanscore.commands.dev.settings import read_for_dev

    async with open_ingest(port) as ingest:
        endpoint = f"OTEL_EXPORTER_OTLP_ENDPOINT={ingest.url}"
        facts = {
            "In your app": f"{endpoint} OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf",
            "Scores": "go to the config's sinks too" if send else "go to no sink; --send delivers them",
        }
        read = partial(read_for_dev, path, ingest.kafka, send=send)
        async with open_dev_server(ingest, read, facts, max_calls) as server:
            await server.asked_to_stop.wait()
