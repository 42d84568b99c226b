"""`spanscore eval`"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from spanscore.cli.common import (
    DEFAULT_MAX_CALLS,
    FAILED,
    FormatOption,
    MaxCallsOption,
    OutputFormat,
    SampledOption,
    SendOption,
    TasksOption,
    give_up,
    reporting_errors,
    run_async,
)
from spanscore.util.errors import BadInput

if TYPE_CHECKING:
    from spanscore.analysis.gates import Gates
    from spanscore.commands.choice import Choice
    from spanscore.commands.evaluate import Ends

_T = TypeVar("_T")
_Pairs = list[str] | None


def _option(name: str, metavar: str, words: str, *aliases: str) -> Any:
    return typer.Option(name, *aliases, metavar=metavar, help=words, show_default=False)


def evaluate(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="OTLP files or folders, or datasets.")
    ],
    config: Annotated[
        Path | None, _option("--config", "FILE", "The config: spanscore.yaml by default.", "-c")
    ] = None,
    tasks: TasksOption = None,
    sampled: SampledOption = False,
    evaluator: Annotated[
        str | None,
        _option(
            "--evaluator", "NAME", "Run one evaluator with no task: the config's, a built-in or FILE.py."
        ),
    ] = None,
    maps: Annotated[
        _Pairs, _option("--map", "VARIABLE=COLUMN", "Where --evaluator finds a variable.")
    ] = None,
    params: Annotated[
        _Pairs, _option("--param", "NAME=VALUE", "A param of --evaluator, in JSON or as text.")
    ] = None,
    shape: FormatOption = OutputFormat.TABLE,
    output: Annotated[
        Path | None, _option("--output", "FILE", "Write each score to .jsonl or .csv.", "-o")
    ] = None,
    send: SendOption = False,
    fail_under: Annotated[
        _Pairs, _option("--fail-under", "NAME=MEAN", "Fail if a score's mean is lower.")
    ] = None,
    fail_over: Annotated[
        _Pairs, _option("--fail-over", "NAME=MEAN", "Fail if a score's mean is higher.")
    ] = None,
    max_unscored: Annotated[
        str,
        _option(
            "--max-unscored", "N|N%", "The errors and missing variables that a gate allows: 0 by default."
        ),
    ] = "0",
    compare: Annotated[
        Path | None, _option("--compare", "FILE", "Show the change from an earlier --output.")
    ] = None,
    key: Annotated[
        str | None, _option("--key", "COLUMN", "Recorded with each score; --compare pairs on it.")
    ] = None,
    max_calls: MaxCallsOption = DEFAULT_MAX_CALLS,
) -> None:
    """Score OTLP files or datasets offline."""
    from spanscore.analysis.gates import Gates
    from spanscore.commands.choice import Choice
    from spanscore.commands.evaluate import Ends

    with reporting_errors():
        variables, values = _pairs("--map", maps, str), _pairs("--param", params, _json_or_text)
        choice = Choice(config, tasks or (), sampled, evaluator, variables, values, max_calls)
        under, over = _pairs("--fail-under", fail_under, float), _pairs("--fail-over", fail_over, float)
        ends = Ends(
            send, output, compare, key, [sys.stdout.buffer.write] if shape is OutputFormat.JSONL else []
        )
        _run(paths, choice, ends, Gates(under, over, max_unscored), shape is OutputFormat.JSONL)


def _run(paths: list[Path], choice: "Choice", ends: "Ends", gates: "Gates", streams: bool) -> None:
    from spanscore.cli.display.progress import ProgressBar
    from spanscore.cli.display.summary import summary_of
    from spanscore.cli.display.text import console, show
    from spanscore.commands.evaluate import run_evaluation
    from spanscore.sources.inputs import Inputs
    from spanscore.util.tuning import tune_for_throughput

    inputs = Inputs(paths)
    tune_for_throughput()
    bar = ProgressBar("row" if inputs.are_rows else "span", hidden=streams and sys.stdout.isatty())
    evaluation = run_async(bar.during(run_evaluation(inputs, choice, ends, gates, bar)))
    sys.stdout.flush()
    show(console(stderr=streams), summary_of(evaluation, gates.over.keys() - gates.under.keys()))
    if evaluation.failures:
        give_up("".join(f"\nFAIL  {failure}" for failure in evaluation.failures), FAILED)
    if gates.under or gates.over:
        typer.echo("\nPASS  every gate is met", err=True)


def _pairs(option: str, written: _Pairs, parse: Callable[[str], _T]) -> dict[str, _T]:
    examples = {"--map": "output=answer", "--param": "ignore_case=true"}
    pairs = {}
    for pair in written or ():
        name, _, value = (part.strip() for part in pair.partition("="))
        if name in pairs:
            raise BadInput(f"{option} names {name} twice; keep one")
        try:
            if not name or not value:
                raise ValueError
            pairs[name] = parse(value)
        except ValueError:
            raise BadInput(
                f"{option} is {pair}; write it like {examples.get(option, 'policy=0.9')}"
            ) from None
    return pairs


def _json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text
