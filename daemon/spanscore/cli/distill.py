"""`spanscore distill`"""

from pathlib import Path
from typing import Annotated

import typer

from spanscore.cli.common import (
    MapOption,
    MaxCallsOption,
    OptionalConfigOption,
    option,
    pairs,
    reporting_errors,
    run_async,
)
from spanscore.commands.defaults import DEFAULT_MAX_CALLS


def distill(
    dataset: Annotated[
        Path, typer.Argument(metavar="DATASET", help="Rows such as `export --random` writes.")
    ],
    evaluator: Annotated[str, option("--evaluator", "JUDGE", "A judge in the config.")],
    output: Annotated[Path, option("--output", "FILE", "Where to write the student.", "-o")],
    config: OptionalConfigOption = None,
    label: Annotated[
        str | None, option("--label", "COLUMN", "Train on this column, and call no judge.")
    ] = None,
    maps: MapOption = None,
    max_calls: MaxCallsOption = DEFAULT_MAX_CALLS,
) -> None:
    """Train a student that answers a judge's easy cases without a call."""
    from spanscore.cli.display.calibration import distillation_of
    from spanscore.cli.display.progress import ProgressBar
    from spanscore.cli.display.text import console, show
    from spanscore.commands.distill import run_distillation
    from spanscore.commands.options import PlanOptions

    with reporting_errors():
        options = PlanOptions(
            config, evaluator=evaluator, variables=pairs("--map", maps, str), max_calls=max_calls
        )
    bar = ProgressBar("row")
    done = run_async(bar.during(run_distillation(dataset, options, label, output, bar)))
    show(console(), distillation_of(done, output))
