"""The command line: one module per command. Each imports its work lazily, so that --help is quick."""

import gc
import os

import typer

from spanscore.cli import (
    backfill,
    calibrate,
    check,
    demo,
    dev,
    distill,
    evaluate,
    init,
    install,
    preview,
    report,
    run,
    schema,
)
from spanscore.cli.common import version_option

app = typer.Typer(
    help="Scores live LLM traffic: OTLP spans in from Kafka, sandboxed evaluations out.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,  # They would print local variables: span text and secrets.
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.callback()(version_option)
app.command()(demo.demo)
app.command()(init.init)
app.command()(check.check)
app.command()(install.install)
app.command()(preview.preview)
app.command("eval")(evaluate.evaluate)
app.command()(dev.dev)
app.command()(run.run)
app.command()(backfill.backfill)
app.command()(report.report)
app.command()(report.export)
app.command()(calibrate.calibrate)
app.command()(distill.distill)
app.command()(schema.schema)


def main() -> None:
    gc.set_threshold(50_000)  # Imports and batches make many objects and few cycles to collect.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Importing numpy would start a thread for each core.
    app(prog_name="spanscore")
