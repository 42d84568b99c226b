"""`spanscore backfill`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanscore.cli.common import ConfigOption, MaxCallsOption, TasksOption, reporting_errors, run_async
from spanscore.commands.defaults import DEFAULT_CONFIG, DEFAULT_MAX_CALLS

if TYPE_CHECKING:
    from spanscore.commands.backfill.run import BackfillRequest
    from spanscore.commands.options import PlanOptions


def backfill(
    since: Annotated[
        str,
        typer.Option(metavar="WHEN", help="How long ago, such as 24h, or a time such as 2027-01-02T09:30Z."),
    ],
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="The end of the topics by default.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
    tasks: TasksOption = None,
    limit: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most evaluations for each evaluator.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Estimate the work, and score nothing.")] = False,
    state: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where progress is kept: beside the config by default."),
    ] = None,
    max_calls: MaxCallsOption = DEFAULT_MAX_CALLS,
) -> None:
    """Score a past range of the topics. After an interruption, the same command resumes."""
    from spanscore.commands.backfill.run import BackfillRequest
    from spanscore.commands.options import PlanOptions

    with reporting_errors():
        request = BackfillRequest(since, until, limit, state)
    options = PlanOptions(config, tasks or (), sampled=True, max_calls=0 if dry_run else max_calls)
    run_async((_estimate if dry_run else _score)(options, request))


async def _score(options: "PlanOptions", request: "BackfillRequest") -> None:
    from spanscore.cli.display.progress import ProgressBar
    from spanscore.cli.display.summary import summary_of
    from spanscore.cli.display.text import console, show
    from spanscore.commands.backfill.run import open_backfill
    from spanscore.util.tuning import tune_for_throughput

    bar = ProgressBar("span")
    async with open_backfill(options, request, bar, delivers=True) as job:
        tune_for_throughput()
        evaluation = await bar.during(job.run())
    show(console(), summary_of(evaluation))
    evaluation.raise_for_failures()


async def _estimate(options: "PlanOptions", request: "BackfillRequest") -> None:
    from spanscore.cli.display.progress import ProgressBar
    from spanscore.commands.backfill.run import open_backfill
    from spanscore.util.wording import plural

    bar = ProgressBar("span")
    async with open_backfill(options, request, bar, delivers=False) as job:
        estimate = await bar.during(job.estimate())
    about = "" if estimate.is_exact else "about "
    spans, records = plural(estimate.spans, "span"), plural(estimate.records, "record")
    typer.echo(f"{estimate.period}: {about}{spans} in {records}")
    for title, count in estimate.evaluations.items():
        typer.echo(f"  {title}: {about}{plural(count, 'evaluation')}")
