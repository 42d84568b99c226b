"""The summary of a run."""

from collections.abc import Collection, Iterator
from itertools import islice

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from spanscore.analysis.results import Bin, Case, Change, Evaluation, Summary
from spanscore.cli.display.text import (
    facts,
    indented,
    number,
    one_line,
    plain,
    read_in_words,
    value_of,
)
from spanscore.util.wording import plural

_BAR_WIDTH = 24
_LABELS_SHOWN = 8


def summary_of(evaluation: Evaluation, high_is_bad: Collection[str] = ()) -> Group:
    parts: list[RenderableType] = [read_in_words(evaluation.spans, evaluation.rows, evaluation.passed_over)]
    for summary in evaluation.summaries:
        table = facts()
        for label, fact in _facts(summary, summary.name in high_is_bad or summary.full_name in high_is_bad):
            table.add_row(label, fact)
        task = "" if summary.task == summary.name else f"{summary.task} / "
        parts += ["", Text.assemble(task, plain(summary.name, "bold")), indented(table)]
    return Group(*parts)


def _facts(summary: Summary, high_is_bad: bool) -> Iterator[tuple[str, RenderableType]]:
    always = f", and {summary.always:,} let in by `always` and kept apart" if summary.always else ""
    yield "scored", Text(f"{summary.count:,}{always}", "" if summary.count or always else "red")
    if summary.mean is not None:
        yield "mean", Text.assemble((number(summary.mean), "bold"), (_interval(summary.interval), "dim"))
    if summary.change and summary.mean is not None:
        yield "change", _change(summary.change)
    if summary.all_same:
        yield "note", Text("every score is the same; check that the evaluator gets what it expects", "yellow")
    if len(summary.histogram) > 1:
        yield "scores", _bars({_range(each): each.count for each in summary.histogram})
    if summary.labels:
        yield "labels", _labels(summary.labels)
    if summary.errors:
        yield (
            "errors",
            Group(*(_error(kind, n, summary.first_errors[kind]) for kind, n in summary.errors.items())),
        )
    if summary.skipped:
        yield "skipped", Group(*(_skip(reason, count, summary) for reason, count in summary.skipped.items()))
    if cases := summary.highest if high_is_bad else summary.lowest:
        yield "highest" if high_is_bad else "lowest", Group(*(line for case in cases for line in _case(case)))


def _interval(interval: tuple[float, float] | None, sign: bool = False) -> str:
    show = _signed if sign else number
    return f"  95% CI {show(interval[0])} to {show(interval[1])}" if interval else ""


def _signed(value: float) -> str:
    return f"+{number(value)}" if value > 0 else number(value)


def _change(change: Change) -> Text:
    if change.difference is None or change.earlier_mean is None:
        return Text("no score pairs with one of the earlier run", "yellow")
    is_clear = change.interval is not None and not change.interval[0] <= 0 <= change.interval[1]
    moves = f"{plural(change.pairs, 'pair')}: {change.higher:,} higher, {change.lower:,} lower"
    return Text.assemble(
        (_signed(change.difference), "bold"),
        f" from {number(change.earlier_mean)}",
        (_interval(change.interval, sign=True), "dim"),
        f"\n{moves}",
        f"; {change.unpaired:,} unpaired" if change.unpaired else "",
        "; within chance" if change.difference and not is_clear else "",
    )


def _range(each: Bin) -> str:
    return number(each.low) if each.low == each.high else f"{number(each.low)} to {number(each.high)}"


def _bars(counts: dict[str, int]) -> Table:
    table, most = Table.grid(padding=(0, 1)), max(counts.values())
    for justify in ("right", "left", "right"):
        table.add_column(justify=justify)
    for name, count in counts.items():
        bar = "█" * round(_BAR_WIDTH * count / most) or ("▏" if count else "")
        table.add_row(name, Text(bar, "cyan"), f"{count:,}")
    return table


def _labels(labels: dict[str, int]) -> Text:
    shown = [
        Text.assemble(plain(label[:40]), (f" {n:,}", "dim"))
        for label, n in islice(labels.items(), _LABELS_SHOWN)
    ]
    return Text(", ").join([*shown, Text("…")] if len(labels) > _LABELS_SHOWN else shown)


def _error(kind: str, count: int, first: Case) -> Text:
    return Text.assemble(
        (f"{count:,} {kind}", "red"),
        f", first at {first.where}: ",
        plain((first.explanation or "").partition("\n")[0]),
    )


def _skip(reason: str, count: int, summary: Summary) -> Text:
    words = f"{count:,} {reason.replace('_', ' ')}"
    if reason != "missing_variable":
        return Text(words)
    return Text.assemble(
        (words, "yellow"), "; for one, " if count > 1 else ": ", plain(summary.why_missing or "")
    )


def _case(case: Case) -> Iterator[Text]:
    said = "  ".join(filter(None, [case.label, case.explanation]))
    yield one_line((Text(number(case.score or 0), "bold")), f"  {case.where}  ", plain(said))
    # What was answered tells more than what was asked.
    for name in ["output"] if "output" in case.variables else list(case.variables)[:2]:
        yield one_line(Text.assemble("   ", plain(name), ": ", value_of(case.variables[name]), style="dim"))
