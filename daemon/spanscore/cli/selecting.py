"""The options that `eval`, `preview` and `backfill` share."""

from enum import StrEnum
from typing import Annotated

import typer


class Format(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"


TasksOption = Annotated[
    list[str] | None, typer.Option("--task", metavar="NAME", help="Only this task. May be repeated.")
]
SampledOption = Annotated[
    bool, typer.Option("--sampled", help="Apply each task's sample, as the daemon does.")
]
FormatOption = Annotated[Format, typer.Option("--format", help="What goes to stdout.")]
