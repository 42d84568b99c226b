"""A progress bar on stderr, with notes and evaluators' prints above it."""

from collections.abc import Awaitable
from contextlib import nullcontext
from typing import TypeVar

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from spanscore.cli.display.text import console, plain
from spanscore.commands.pipeline import Listener
from spanscore.util.wording import plural, printable

_T = TypeVar("_T")


class ProgressBar(Listener):
    def __init__(self, noun: str, *, hidden: bool = False, label: str = "") -> None:
        self._noun = noun
        self._console = console(stderr=True)
        self._progress = Progress(
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=hidden or not self._console.is_terminal,
        )
        self._task = self._progress.add_task(label, total=None)

    async def during(self, work: Awaitable[_T]) -> _T:
        with nullcontext() if self._progress.disable else self._progress:
            return await work

    def progressed(self, share: float | None, count: int) -> None:
        total = None if share is None else 1
        self._progress.update(self._task, total=total, completed=share, description=plural(count, self._noun))

    def printed(self, evaluator: str, text: str) -> None:
        lines = printable(text, keep_lines=True).splitlines()
        self._console.print(Text("\n".join(f"{evaluator} | {line}" for line in lines), "dim"), soft_wrap=True)

    def noted(self, message: str) -> None:
        self._console.print(plain(f"note: {message}", "yellow"), soft_wrap=True)
