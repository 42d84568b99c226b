"""`spanscore calibrate`"""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from spanscore.cli.common import (
    MapOption,
    MaxCallsOption,
    OptionalConfigOption,
    ParamOption,
    end_with_gates,
    json_or_text,
    option,
    pairs,
    reporting_errors,
    run_async,
    write_json,
)
from spanscore.commands.defaults import DEFAULT_MAX_CALLS


class CalibrationFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


def calibrate(
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="Rows that people have labelled.")],
    evaluator: Annotated[str, option("--evaluator", "NAME", "The config's, a built-in or FILE.py.")],
    label: Annotated[
        str, option("--label", "COLUMN", "Where people's labels are. Empty cells are left out.")
    ],
    config: OptionalConfigOption = None,
    bad: Annotated[
        list[str] | None, option("--bad", "LABEL", "A label of people's that means bad. May be repeated.")
    ] = None,
    score: Annotated[
        str | None, option("--score", "NAME", "Which score, if the evaluator gives several.")
    ] = None,
    maps: MapOption = None,
    params: ParamOption = None,
    shape: Annotated[
        CalibrationFormat, typer.Option("--format", help="What goes to stdout.")
    ] = CalibrationFormat.TABLE,
    fail_under: Annotated[
        list[str] | None,
        option(
            "--fail-under",
            "FIGURE=LEAST",
            "Fail if agreement, kappa, correlation, LABEL.precision or LABEL.recall is lower.",
        ),
    ] = None,
    max_unscored: Annotated[
        str, option("--max-unscored", "N|N%", "The labelled rows that may go unscored: 0 by default.")
    ] = "0",
    max_calls: MaxCallsOption = DEFAULT_MAX_CALLS,
) -> None:
    """Measure how far an evaluator agrees with people's labels."""
    from spanscore.analysis.gates import UnscoredLimit
    from spanscore.cli.display.calibration import calibration_of
    from spanscore.cli.display.progress import ProgressBar
    from spanscore.cli.display.text import console, show
    from spanscore.commands.calibrate import Labelling, run_calibration
    from spanscore.commands.options import PlanOptions

    with reporting_errors():
        variables, values = pairs("--map", maps, str), pairs("--param", params, json_or_text)
        gates, limit = pairs("--fail-under", fail_under, float), UnscoredLimit(max_unscored)
    options = PlanOptions(
        config, evaluator=evaluator, variables=variables, params=values, max_calls=max_calls
    )
    labelling, bar = Labelling(label, bad or (), score, may_guess=not gates), ProgressBar("row")
    found = run_async(bar.during(run_calibration(dataset, options, labelling, bar)))
    if shape is CalibrationFormat.JSON:
        write_json(found)
    else:
        show(console(), calibration_of(found))
    sys.stdout.flush()
    failures, labelled = list(found.misses(gates)), found.count + found.unscored
    if limit.is_exceeded_by(found.unscored, found.unscored / labelled):
        failures.append(
            f"{found.unscored:,} of {labelled:,} labelled rows were not scored, and --max-unscored is "
            f"{max_unscored}; {found.why_unscored}"
        )
    end_with_gates(failures, bool(gates))
