"""Shows scores in the terminal as they arrive, at a pace that can be read."""

import asyncio
import time
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from spanscore.spans.subject import Target
from spanscore.tasks.evaluator import Evaluated
from spanscore.tasks.plan import Binding
from spanscore.tasks.selection import Calls
from spanscore.util.waiting import Throttle
from spanscore.util.wording import number, printable
from spanscore_sandbox.results import Outcome, Result

_TICK_SECONDS = 0.1
_MOST_WAITING = 400
_REMINDER_LINES = 40
_LONGEST = 300


class Screen(Console):
    """Standard output. Text is never markup, and a line is cut where it would wrap."""

    def __init__(self) -> None:
        super().__init__(markup=False, emoji=False, highlight=False)
        self.closed = False
        if not self.is_terminal:
            self.width = 2 * _LONGEST

    def show(self, lines: Sequence[Text]) -> None:
        text = Text("\n").join(lines)
        text.plain = text.plain.encode(self.encoding, "replace").decode(self.encoding)
        self.print(text, no_wrap=True, overflow="ellipsis" if self.encoding == "utf-8" else "crop")

    def on_broken_pipe(self) -> None:
        self.closed = True
        try:
            super().on_broken_pipe()
        except SystemExit:  # What was accepted is still to be delivered.
            return


class Ticker:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._lines: list[Text] = []
        self._hidden = 0
        self._name_width = 0
        self._since_reminder = 0
        # Apart, so that a flood of good scores cannot hide the rare bad one.
        self._good, self._bad, self._failed, self._printed = (Throttle(10, burst=100) for _ in range(4))
        self._notices = Throttle(per_second=1, burst=1)

    def make_room_for(self, bindings: Sequence[Binding]) -> None:
        names = (binding.origin.title for binding in bindings)
        self._name_width = max(map(len, names), default=0)

    def evaluated(self, evaluator: str, evaluated: Evaluated) -> None:
        for line in evaluated.printed.splitlines():
            if len(self._lines) < _MOST_WAITING and self._printed.allows():
                self._lines.append(
                    Text(f"{evaluator} | {printable(line[:_LONGEST], keep_lines=True)}", "dim")
                )
            else:
                self._hidden += 1

    def delivered(self, calls: Calls, outcomes: list[Outcome]) -> None:
        for target, outcome in zip(calls.targets, outcomes, strict=True):
            for result in outcome:
                is_bad = calls.binding.quality.is_bad(result.score, result.label)
                pace = self._failed if result.error else self._bad if is_bad else self._good
                if len(self._lines) < _MOST_WAITING and pace.allows():
                    self._lines.append(self._line(calls.binding, target, result, is_bad))
                else:
                    self._hidden += 1

    async def run(self, page: str, on_closed: Callable[[], None], done: asyncio.Event) -> None:
        """Writes from a thread, so that a paused terminal pauses nothing else."""
        last = False
        while not last and not self._screen.closed:
            await asyncio.sleep(_TICK_SECONDS)
            last = done.is_set()
            if lines := self._take(page, last):
                await asyncio.to_thread(self._screen.show, lines)
        if not last:
            on_closed()

    def _take(self, page: str, last: bool) -> list[Text]:
        lines, self._lines = self._lines, []
        self._since_reminder += len(lines)
        if self._hidden and (last or self._notices.allows()):
            lines.append(Text(f"... and {self._hidden:,} more, too fast to show; see {page}", "dim"))
            self._hidden = self._since_reminder = 0
        elif self._since_reminder >= _REMINDER_LINES and self._screen.is_terminal:
            lines.append(Text(f"Status page: {page}", "dim"))
            self._since_reminder = 0
        return lines

    def _line(self, binding: Binding, target: Target, result: Result, is_bad: bool) -> Text:
        name = printable(f"{binding.origin.task}/{binding.origin.score_name(result)}", width=60)
        if result.error:
            value, label, style = "error", result.error.type, "bold red"
            why = result.error.message.partition("\n")[0]  # The page has the traceback.
        else:
            value = "-" if result.score is None else number(result.score)
            label, why, style = result.label or "", result.explanation or "", "yellow" if is_bad else "green"
        line = Text("  ").join(
            [
                Text(time.strftime("%H:%M:%S"), "dim"),
                Text(name.ljust(self._name_width)),
                Text(f"{value:>5} {_short(label, 24):<11}", style),
                Text(_about(binding, target) + (" (always)" if target.forced else ""), "dim"),
                Text(_short(why, _LONGEST)),
            ]
        )
        line.rstrip()
        return line


def _about(binding: Binding, target: Target) -> str:
    if binding.origin.scope == "session":
        return f"session {_short(target.session_id or '', 24)}"
    named = target.span_id if binding.origin.scope == "span" else target.trace_id
    return f"{binding.origin.scope} {named.hex()[:8]}"


def _short(text: str, width: int) -> str:
    return printable(text[: 2 * width], width=width)
