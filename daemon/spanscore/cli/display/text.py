"""The pieces that every report is made of. Users' text reaches the terminal only through `plain`."""

import math
from collections.abc import Mapping

import msgspec
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from spanscore.spans.subject import Value
from spanscore.util.wording import plural, printable

_PIPED_WIDTH = 200
_LONGEST = 1000


def console(*, stderr: bool = False) -> Console:
    """A pipe gets long lines, so that a log can be searched."""
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal:
        made.width = _PIPED_WIDTH
    return made


def show(on: Console, renderable: RenderableType) -> None:
    """Without the spaces that pad a table's rows, and with ? for what the locale cannot encode."""
    with on.capture() as captured:
        on.print(renderable)
    for line in captured.get().encode(on.encoding, "replace").decode(on.encoding).splitlines():
        print(line.rstrip(), file=on.file)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text[: 4 * _LONGEST], width=_LONGEST), style)


def one_line(*parts: Text | str) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def value_of(value: Value) -> Text:
    """As JSON, so that the text "6" and the number 6 look different."""
    return plain(msgspec.json.encode(value).decode())


def number(value: float) -> str:
    """A mean just under 1 is never rounded to a perfect one."""
    if 0.999 < value < 1:
        return f"{value:.15f}"[: 3 - math.floor(math.log10(1 - value))].rstrip("0")
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.{4 if abs(value) >= 1 else 3}g}"


def signed(value: float) -> str:
    return f"+{number(value)}" if value > 0 else number(value)


def between(interval: tuple[float, float], *, with_signs: bool = False) -> str:
    """With enough digits for the two ends to differ."""
    ends = [signed(end) if with_signs else number(end) for end in interval]
    for digits in range(5, 10):
        if ends[0] == ends[1]:
            ends = [f"{end:{'+' * with_signs}.{digits}g}" for end in interval]
    return " to ".join(ends)


def share(part: float) -> str:
    """Rounds nothing to none, and nothing to all."""
    return (
        "<0.1%" if 0 < part < 0.001 else ">99.9%" if 0.999 < part < 1 else f"{part:.1%}".replace(".0%", "%")
    )


def read_in_words(spans: int, rows: int, passed_over: Mapping[str, int]) -> Text:
    return with_passed_over(
        Text(f"Read {plural(rows, 'row') if rows else plural(spans, 'span')}", "dim"), passed_over
    )


def with_passed_over(text: Text, passed_over: Mapping[str, int]) -> Text:
    if passed_over:
        text.append(
            printable("; passed over " + ", ".join(f"{what}: {n:,}" for what, n in passed_over.items()))
        )
    return text


def facts(label_width: int = 9) -> Table:
    """Two columns: a short label, and what there is to say."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="dim", min_width=label_width, no_wrap=True)
    table.add_column(overflow="fold")
    return table


def indented(renderable: RenderableType) -> Padding:
    return Padding(renderable, (0, 0, 0, 2), expand=False)
