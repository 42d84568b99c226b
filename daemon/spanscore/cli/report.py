"""`spanscore report` and `spanscore export`"""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanscore.cli.common import (
    OptionalConfigOption,
    TasksOption,
    end_with_gates,
    option,
    reporting_errors,
    run_async,
)
from spanscore.util.errors import BadInput
from spanscore.util.wording import plural

if TYPE_CHECKING:
    from spanscore.analysis.results import ScoreReport
    from spanscore.commands.score_source import ScoreSource

_Paths = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[PATH...]", help="Files or folders of scores. The config's file or Kafka sink by default."
    ),
]
_Since = Annotated[
    str | None, option("--since", "WHEN", "How long ago, such as 24h, or a time such as 2027-01-02T09:30Z.")
]
_Until = Annotated[str | None, option("--until", "WHEN", "The end of the scores by default.")]


class ReportFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    HTML = "html"


def report(
    paths: _Paths = None,
    config: OptionalConfigOption = None,
    since: _Since = None,
    until: _Until = None,
    tasks: TasksOption = None,
    names: Annotated[list[str] | None, option("--score", "NAME", "Only this score. May be repeated.")] = None,
    baseline: Annotated[
        str | None, option("--baseline", "GROUP", "Compare the other groups with this one.")
    ] = None,
    groups: Annotated[
        list[str] | None, option("--group", "GROUP", "Compare only this group. May be repeated.")
    ] = None,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Fail if a group is worse, or has too few scores to tell.")
    ] = False,
    min_scores: Annotated[
        int,
        option("--min-scores", "N", "The scores that the gate needs of each group: 100 by default.", min=0),
    ] = 100,
    max_unscored: Annotated[
        str, option("--max-unscored", "N|N%", "The errors that the gate allows in a group: 5% by default.")
    ] = "5%",
    labels: Annotated[
        Path | None, option("--labels", "FILE", "An `export --random` whose `human` column is filled in.")
    ] = None,
    shape: Annotated[
        ReportFormat, typer.Option("--format", help="What goes to stdout.")
    ] = ReportFormat.TABLE,
) -> None:
    """Show means, intervals and verdicts from stored scores."""
    from spanscore.analysis.gates import ReleaseGate, UnscoredLimit
    from spanscore.analysis.statistics import Baseline
    from spanscore.commands.report import make_report

    with reporting_errors():
        if baseline is None and (fail_if_worse or groups):
            raise BadInput("--fail-if-worse and --group compare with a group; name it with --baseline")
        compared = None if baseline is None else Baseline(baseline, groups or ())
        gate = (
            ReleaseGate(compared, min_scores, UnscoredLimit(max_unscored))
            if compared and fail_if_worse
            else None
        )
        source = _source(paths, config, since, until, tasks, names)
    made = run_async(make_report(source, compared, gate, trends=shape is ReportFormat.HTML, labels=labels))
    _show(made, shape)
    end_with_gates(made.failures, fail_if_worse)


def export(
    name: Annotated[str, option("--score", "NAME", "The score whose cases to export, as NAME or TASK/NAME.")],
    output: Annotated[Path, option("--output", "FILE", "The dataset to write: .csv or .jsonl.", "-o")],
    paths: _Paths = None,
    config: OptionalConfigOption = None,
    worst: Annotated[int | None, option("--worst", "N", "The N worst cases.", min=1)] = None,
    random: Annotated[int | None, option("--random", "N", "N cases at random.", min=1)] = None,
    seed: Annotated[
        int, option("--seed", "N", "Another seed gives another random sample.", min=0, max=2**32)
    ] = 0,
    since: _Since = None,
    until: _Until = None,
    tasks: TasksOption = None,
    version: Annotated[
        str | None, option("--version", "VERSION", "Of the evaluator. The latest by default.")
    ] = None,
    spans: Annotated[
        list[Path] | None,
        option("--spans", "PATH", "OTLP files to read in place of the topics. May be repeated."),
    ] = None,
) -> None:
    """Write the worst cases, or a random sample, as a dataset to label or to run again."""
    from spanscore.cli.display.progress import ProgressBar
    from spanscore.commands.export.run import export_cases
    from spanscore.commands.export.sample import SampleRequest

    with reporting_errors():
        if (worst is None) == (random is None):
            raise BadInput("give one of --worst N and --random N")
        request = SampleRequest("worst" if worst else "random", worst or random or 0, seed, version)
        source = _source(paths, config, since, until, tasks, [name])
    bar = ProgressBar("case", label="finding the cases")
    count = run_async(bar.during(export_cases(source, request, spans or (), output, bar.noted)))
    typer.echo(f"Wrote {plural(count, 'case')} to {output}")


def _source(
    paths: list[Path] | None,
    config: Path | None,
    since: str | None,
    until: str | None,
    tasks: list[str] | None,
    names: list[str] | None,
) -> "ScoreSource":
    import time

    from spanscore.commands.score_source import ScoreSource
    from spanscore.sources.period import parse_period
    from spanscore.util.tuning import tune_for_throughput

    tune_for_throughput()
    period = parse_period(since or "1970-01-01", until, time.time()) if since or until else None
    return ScoreSource(paths or (), config, period, tasks or (), names or ())


def _show(report: "ScoreReport", shape: ReportFormat) -> None:
    if shape is ReportFormat.JSON:
        import msgspec

        sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    elif shape is ReportFormat.HTML:
        from spanscore.cli.display.html import page_of

        sys.stdout.buffer.write(page_of(report).encode())
    else:
        from spanscore.cli.display.summary import report_of
        from spanscore.cli.display.text import console, show

        show(console(), report_of(report))
    sys.stdout.flush()
