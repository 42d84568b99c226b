"""`spanscore preview`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanscore.cli.common import (
    ConfigOption,
    FormatOption,
    OutputFormat,
    SampledOption,
    TasksOption,
    run_async,
    write_json,
)
from spanscore.commands.defaults import DEFAULT_CONFIG

if TYPE_CHECKING:
    from spanscore.commands.options import PlanOptions


def preview(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH...]", help="OTLP files or folders, or datasets. Recent Kafka records by default."
        ),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    tasks: TasksOption = None,
    sampled: SampledOption = False,
    shape: FormatOption = OutputFormat.TABLE,
    fields: Annotated[bool, typer.Option("--fields", help="List the paths in the data instead.")] = False,
    wanted_id: Annotated[
        str | None,
        typer.Option("--id", metavar="ID", help="Say what each task makes of this trace or span instead."),
    ] = None,
    records: Annotated[int, typer.Option(min=1, metavar="N", help="How many Kafka records to read.")] = 500,
    examples: Annotated[
        int, typer.Option("--show", min=0, metavar="N", help="Matches to show for each evaluator.")
    ] = 3,
) -> None:
    """Show what each task matches, and why anything is skipped. Runs no evaluator."""
    from spanscore.commands.options import PlanOptions

    options = PlanOptions(config, tasks or (), sampled)
    if fields and wanted_id is not None:
        raise typer.BadParameter("give --fields or --id, not both")
    streams = shape is OutputFormat.JSONL
    if wanted_id is not None:
        run_async(_explain(options, paths or [], records, wanted_id, streams))
    elif fields:
        run_async(_list_fields(options, paths or [], records, streams))
    else:
        run_async(_preview(options, paths or [], records, examples, streams))


async def _preview(
    options: "PlanOptions", paths: list[Path], records: int, examples: int, streams: bool
) -> None:
    from spanscore.cli.display.preview import preview_of
    from spanscore.cli.display.text import console, show
    from spanscore.commands.preview.run import preview_data

    report = await preview_data(
        options, paths, records, 0 if streams else examples, write_json if streams else None
    )
    sys.stdout.flush()
    show(console(stderr=streams), preview_of(report))


async def _explain(
    options: "PlanOptions", paths: list[Path], records: int, wanted_id: str, streams: bool
) -> None:
    from spanscore.cli.display.preview import explanations_of
    from spanscore.cli.display.text import console, show
    from spanscore.commands.preview.run import explain_id

    explanations = await explain_id(options, paths, records, wanted_id)
    if streams:
        for explanation in explanations:
            write_json(explanation)
    else:
        show(console(), explanations_of(explanations))


async def _list_fields(options: "PlanOptions", paths: list[Path], records: int, streams: bool) -> None:
    from spanscore.cli.display.preview import fields_of
    from spanscore.cli.display.text import console, show
    from spanscore.commands.preview.run import take_census

    census = await take_census(options, paths, records)
    if streams:
        for field in census.report():
            write_json(field)
    else:
        terminal = console()
        show(terminal, fields_of(census.report(), census.subjects, terminal.width))
