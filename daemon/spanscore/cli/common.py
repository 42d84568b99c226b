"""What the commands share: options, exit statuses and the way they end."""

import json
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, NoReturn, TypeVar

import typer

from spanscore.util.errors import BadInput, Failed, first_of
from spanscore.util.wording import printable

_T = TypeVar("_T")

FAILED = 1
BAD_INPUT = 2

ConfigOption = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The config file.")]
MaxCallsOption = Annotated[
    int, typer.Option("--max-calls", min=0, metavar="N", help="The most calls that LLM judges may make.")
]
SendOption = Annotated[bool, typer.Option("--send", help="Deliver the scores to the config's sinks too.")]


def option(name: str, metavar: str, words: str, *aliases: str, **checks: Any) -> Any:
    return typer.Option(name, *aliases, metavar=metavar, help=words, show_default=False, **checks)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"spanscore {version('spanscore')}")
        raise typer.Exit


def version_option(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def give_up(message: object, status: int = BAD_INPUT) -> NoReturn:
    typer.echo(printable(str(message), keep_lines=True), err=True)
    raise typer.Exit(status)


def end_with_gates(failures: Sequence[str], has_gates: bool) -> None:
    if failures:
        give_up("".join(f"\nFAIL  {printable(failure)}" for failure in failures), FAILED)
    if has_gates:
        typer.echo("\nPASS  every gate is met", err=True)


@contextmanager
def reporting_errors() -> Iterator[None]:
    """Ends with a message and a status, not a traceback, for what the user can mend."""
    try:
        yield
    except* (BadInput, Failed) as errors:
        error = first_of(errors)
    else:
        return
    give_up(error, BAD_INPUT if isinstance(error, BadInput) else FAILED)


def run_async(work: Coroutine[Any, Any, _T]) -> _T:
    import uvloop

    from spanscore.util.logs import configure_logs

    configure_logs()
    with reporting_errors():
        return uvloop.run(work)


class OutputFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"


TasksOption = Annotated[
    list[str] | None, typer.Option("--task", metavar="NAME", help="Only this task. May be repeated.")
]
SampledOption = Annotated[
    bool, typer.Option("--sampled", help="Apply each task's sample, as the daemon does.")
]
FormatOption = Annotated[OutputFormat, typer.Option("--format", help="What goes to stdout.")]
OptionalConfigOption = Annotated[
    Path | None, option("--config", "FILE", "The config: spanscore.yaml by default.", "-c")
]
MapOption = Annotated[
    list[str] | None, option("--map", "VARIABLE=COLUMN", "Where --evaluator finds a variable.")
]
ParamOption = Annotated[
    list[str] | None, option("--param", "NAME=VALUE", "A param of --evaluator, in JSON or as text.")
]


def write_json(value: object) -> None:
    """Writes it to stdout as one line."""
    import msgspec

    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def pairs(option: str, written: list[str] | None, parse: Callable[[str], _T]) -> dict[str, _T]:
    """Reads a repeated option that is written NAME=VALUE."""
    examples = {"--map": "output=answer", "--param": "ignore_case=true"}
    found = {}
    for pair in written or ():
        name, _, value = (part.strip() for part in pair.partition("="))
        if name in found:
            raise BadInput(f"{option} names {name} twice; keep one")
        try:
            if not name or not value:
                raise ValueError
            found[name] = parse(value)
        except ValueError:
            raise BadInput(
                f"{option} is {pair}; write it like {examples.get(option, 'policy=0.9')}"
            ) from None
    return found


def json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text
