"""`spanscore eval`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from spanscore.cli.common import (
    FormatOption,
    MapOption,
    MaxCallsOption,
    OptionalConfigOption,
    OutputFormat,
    ParamOption,
    SampledOption,
    SendOption,
    TasksOption,
    end_with_gates,
    json_or_text,
    option,
    pairs,
    reporting_errors,
    run_async,
)
from spanscore.commands.defaults import DEFAULT_MAX_CALLS

if TYPE_CHECKING:
    from spanscore.analysis.gates import Gates
    from spanscore.commands.evaluate import Outputs
    from spanscore.commands.options import PlanOptions

_Pairs = list[str] | None


def evaluate(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="OTLP files or folders, or datasets.")
    ],
    config: OptionalConfigOption = None,
    tasks: TasksOption = None,
    sampled: SampledOption = False,
    evaluator: Annotated[
        str | None,
        option("--evaluator", "NAME", "Run one evaluator with no task: the config's, a built-in or FILE.py."),
    ] = None,
    maps: MapOption = None,
    params: ParamOption = None,
    shape: FormatOption = OutputFormat.TABLE,
    output: Annotated[
        Path | None, option("--output", "FILE", "Write each score to .jsonl or .csv.", "-o")
    ] = None,
    send: SendOption = False,
    fail_under: Annotated[
        _Pairs, option("--fail-under", "NAME=MEAN", "Fail if a score's mean is lower.")
    ] = None,
    fail_over: Annotated[
        _Pairs, option("--fail-over", "NAME=MEAN", "Fail if a score's mean is higher.")
    ] = None,
    max_unscored: Annotated[
        str,
        option(
            "--max-unscored", "N|N%", "The errors and missing variables that a gate allows: 0 by default."
        ),
    ] = "0",
    compare: Annotated[
        Path | None, option("--compare", "FILE", "Show the change from an earlier --output.")
    ] = None,
    key: Annotated[
        str | None, option("--key", "COLUMN", "Recorded with each score; --compare pairs on it.")
    ] = None,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Fail if a score is clearly worse than in --compare.")
    ] = False,
    with_columns: Annotated[
        bool, typer.Option("--with-columns", help="Write each row's own columns beside its scores.")
    ] = False,
    max_calls: MaxCallsOption = DEFAULT_MAX_CALLS,
    traceback: Annotated[bool, typer.Option("--traceback", help="Show errors' whole tracebacks.")] = False,
    debug: Annotated[
        bool,
        typer.Option("--debug", help="Run evaluators in this process, with no sandbox, for breakpoint()."),
    ] = False,
) -> None:
    """Score OTLP files or datasets offline."""
    from spanscore.analysis.gates import Gates
    from spanscore.commands.evaluate import Outputs
    from spanscore.commands.options import PlanOptions

    with reporting_errors():
        variables, values = pairs("--map", maps, str), pairs("--param", params, json_or_text)
        options = PlanOptions(
            config, tasks or (), sampled, evaluator, variables, values, max_calls, traceback, debug
        )
        under, over = pairs("--fail-under", fail_under, float), pairs("--fail-over", fail_over, float)
        outputs = Outputs(
            send,
            output,
            compare,
            key,
            with_columns,
            [sys.stdout.buffer.write] if shape is OutputFormat.JSONL else [],
        )
        _run(
            paths,
            options,
            outputs,
            Gates(under, over, max_unscored, fail_if_worse),
            shape is OutputFormat.JSONL,
        )


def _run(
    paths: list[Path], options: "PlanOptions", outputs: "Outputs", gates: "Gates", streams: bool
) -> None:
    from spanscore.cli.display.progress import ProgressBar
    from spanscore.cli.display.summary import summary_of
    from spanscore.cli.display.text import console, show
    from spanscore.commands.evaluate import run_evaluation
    from spanscore.sources.inputs import Inputs
    from spanscore.util.tuning import tune_for_throughput

    inputs = Inputs(paths)
    tune_for_throughput()
    bar = ProgressBar(
        "row" if inputs.are_rows else "span", hidden=options.debug or (streams and sys.stdout.isatty())
    )
    evaluation = run_async(bar.during(run_evaluation(inputs, options, outputs, gates, bar)))
    sys.stdout.flush()
    high_is_bad = gates.over.keys() - gates.under.keys()
    show(console(stderr=streams), summary_of(evaluation, high_is_bad, options.traceback or options.debug))
    end_with_gates(evaluation.failures, bool(gates.under or gates.over or gates.if_worse))
