"""The terminal's view of a run's summary and of a report."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.table import Table
from rich.text import Text

from spanscore.analysis.estimates import Interval
from spanscore.analysis.results import (
    Bin,
    Case,
    Change,
    Evaluation,
    GroupStatistics,
    ScoreReport,
    ScoreStatistics,
    Summary,
)
from spanscore.cli.display.text import (
    between,
    facts,
    indented,
    number,
    one_line,
    plain,
    read_in_words,
    share,
    signed,
    value_of,
    with_passed_over,
)
from spanscore.util.wording import plural, printable

_Facts: TypeAlias = Iterator[tuple[str, RenderableType]]

_BAR_WIDTH = 24
_LABELS_SHOWN = 8
_GROUPS_SHOWN = 20
_LONGEST_GROUP = 40
_VERDICT_STYLES = {"worse": "bold red", "better": "bold green", "undecided": ""}


def groups_to_show(score: ScoreStatistics, baseline: str | None, most: int) -> list[GroupStatistics]:
    """The baseline, each group that clearly differs from it, and the largest others."""
    ranks = {"worse": 1, "better": 2}
    ranked = sorted(score.groups, key=lambda g: 0 if g.group == baseline else ranks.get(g.verdict or "", 3))
    return [group for index, group in enumerate(ranked) if index < most or group.verdict in ranks]


@dataclass
class _GroupTable:
    """In a narrow terminal it leaves out its lesser columns, instead of folding every cell."""

    paths: str
    names: list[Text]
    columns: dict[str, list[Text | str]]

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[Table]:
        widths = {title: 2 + max(map(len, [title, *cells])) for title, cells in self.columns.items()}
        room = options.max_width - min(_LONGEST_GROUP, max(map(len, self.names)))
        fits_paths = sum(widths.values()) + len(self.paths) <= options.max_width
        for title in ("unscored", "bad", "95% CI"):
            if sum(widths.values()) > room:
                widths.pop(title, None)
        table = Table(box=None, padding=(0, 1), pad_edge=False, header_style="dim")
        table.add_column(plain(self.paths) if fits_paths else "", overflow="fold", max_width=_LONGEST_GROUP)
        for title in widths:
            table.add_column(title, justify="left" if title == "verdict" else "right", overflow="fold")
        for row in zip(self.names, *(self.columns[title] for title in widths), strict=True):
            table.add_row(*row)
        yield table


def summary_of(evaluation: Evaluation, high_is_bad: Collection[str] = (), tracebacks: bool = False) -> Group:
    parts: list[RenderableType] = [read_in_words(evaluation.spans, evaluation.rows, evaluation.passed_over)]
    for summary in evaluation.summaries:
        shows_highest = summary.better == "lower" or not {summary.name, summary.full_name}.isdisjoint(
            high_is_bad
        )
        parts += _section(summary, "", _run_facts(summary, shows_highest, tracebacks))
    return Group(*parts)


def report_of(report: ScoreReport) -> Group:
    heading = Text(
        f"Read {report.source}" + (f", from {report.first} to {report.last}" if report.first else ""), "dim"
    )
    parts: list[RenderableType] = [with_passed_over(heading, report.passed_over)]
    versions = Counter(score.full_name for score in report.scores)
    for score in report.scores:
        version = f"version {score.version}" if versions[score.full_name] > 1 else ""
        parts += _section(score, version, _report_facts(score, report.baseline))
    return Group(*parts)


def _section(score: ScoreStatistics, remark: str, rows: _Facts) -> list[RenderableType]:
    table = facts()
    for label, fact in rows:
        table.add_row(label, fact)
    task = "" if score.task == score.name else f"{score.task} / "
    return [
        "",
        Text.assemble(
            plain(task) + (" " if task else ""),
            plain(score.name, "bold"),
            (remark and f"  {printable(remark)}", "dim"),
        ),
        indented(table),
    ]


def _headline(score: ScoreStatistics) -> _Facts:
    of_all = f" of {score.count + score.unscored:,}" if score.unscored else ""
    units = (
        f" in {plural(score.units, score.unit)}"
        if score.units and (score.unit, score.units) != ("row", score.count)
        else ""
    )
    always = f", and {score.always:,} let in by `always` and kept apart" if score.always else ""
    yield "scored", Text(f"{score.count:,}{of_all}{units}{always}", "" if score.count or always else "red")
    if score.mean is not None:
        direction = "; lower is better" if score.better == "lower" else ""
        yield (
            "mean",
            Text.assemble((number(score.mean), "bold"), (_interval(score.interval) + direction, "dim")),
        )


def _run_facts(summary: Summary, shows_highest: bool, tracebacks: bool) -> _Facts:
    yield from _headline(summary)
    if summary.student_share:
        part = share(summary.student_share)
        yield "note", Text(f"a student gave {part} of the scores; `report` corrects their mean", "yellow")
    if summary.change and summary.mean is not None:
        yield "change", _change(summary.change)
    if summary.all_same:
        yield "note", Text("every score is the same; check that the evaluator gets what it expects", "yellow")
    if len(summary.histogram) > 1:
        yield "scores", _bars({_range(each): each.count for each in summary.histogram})
    if summary.labels:
        yield "labels", _labels({label: f"{count:,}" for label, count in summary.labels.items()})
    if summary.groups:
        yield "groups", _groups(summary, None)
    if summary.errors:
        errors = summary.errors.items()
        yield (
            "errors",
            Group(*(_error(kind, n, summary.first_errors[kind], tracebacks) for kind, n in errors)),
        )
    if summary.skipped:
        yield "skipped", Group(*(_skip(reason, count, summary) for reason, count in summary.skipped.items()))
    if cases := summary.highest if shows_highest else summary.lowest:
        yield "highest" if shows_highest else "lowest", Group(*(line for c in cases for line in _case(c)))


def _report_facts(score: ScoreStatistics, baseline: str | None) -> _Facts:
    yield from _headline(score)
    if human := score.human:
        basis = f"{_interval(human.interval)}; estimated from {plural(human.count, 'label')}"
        yield "people", Text.assemble((number(human.mean), "bold"), (basis, "dim"))
    if score.bad_share is not None:
        yield "bad", Text(share(score.bad_share))
    if score.labels:
        yield "labels", _labels({label: share(part) for label, part in score.label_shares.items()})
    if score.errors:
        errors = ", ".join(f"{count:,} {kind}" for kind, count in score.errors.items())
        yield "unscored", plain(f"{share(score.unscored_share)}: {errors}", "red")
    if score.groups:
        yield "groups", _groups(score, baseline)
    yield from (("note", plain(note, "yellow")) for note in score.notes)


def _groups(score: ScoreStatistics, baseline: str | None) -> RenderableType:
    shown = groups_to_show(score, baseline, _GROUPS_SHOWN)
    columns: dict[str, Callable[[GroupStatistics], Text | str | None]] = {
        "scored": lambda g: f"{g.count:,}",
        "mean": lambda g: None if g.mean is None else Text(number(g.mean), "bold"),
        "95% CI": lambda g: g.interval and between(g.interval),
        "bad": lambda g: None if g.bad_share is None else share(g.bad_share),
        "unscored": lambda g: share(g.unscored_share) if g.unscored else None,
        "difference": _difference,
        "verdict": lambda g: (
            Text(g.verdict, _VERDICT_STYLES[g.verdict])
            if g.verdict
            else "baseline"
            if g.group == baseline
            else None
        ),
    }
    cells = {title: [read(group) or "" for group in shown] for title, read in columns.items()}
    names = [plain(group.group) for group in shown]
    table = _GroupTable(
        ", ".join(score.group_by), names, {title: of for title, of in cells.items() if any(of)}
    )
    hidden = len(score.groups) - len(shown)
    return (
        Group(table, Text(f"and {hidden:,} smaller groups, which --format json lists", "dim"))
        if hidden
        else table
    )


def _interval(interval: Interval | None, *, with_signs: bool = False) -> str:
    return f"  95% CI {between(interval, with_signs=with_signs)}" if interval else ""


def _difference(group: GroupStatistics) -> str | None:
    interval = (
        f" ({between(group.difference_interval, with_signs=True)})" if group.difference_interval else ""
    )
    return None if group.difference is None else signed(group.difference) + interval


def _change(change: Change) -> Text:
    if change.difference is None or change.earlier_mean is None:
        return Text("no score pairs with one of the earlier run", "yellow")
    moves = f"{plural(change.pairs, 'pair')}: {change.higher:,} higher, {change.lower:,} lower"
    is_clear = change.verdict != "undecided"
    return Text.assemble(
        (signed(change.difference), "bold"),
        f" from {number(change.earlier_mean)}",
        (_interval(change.interval, with_signs=True), "dim"),
        (f"  {change.verdict}" if is_clear else "", _VERDICT_STYLES[change.verdict]),
        f"\n{moves}",
        f"; {change.unpaired:,} unpaired" if change.unpaired else "",
        "; within chance" if change.difference and not is_clear else "",
        ("; the earlier run had another version of the evaluator" if change.other_version else "", "yellow"),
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


def _labels(labels: dict[str, str]) -> Text:
    shown = [
        Text.assemble(plain(label[:40]), (f" {amount}", "dim"))
        for label, amount in islice(labels.items(), _LABELS_SHOWN)
    ]
    return Text(", ").join([*shown, Text("…")] if len(labels) > _LABELS_SHOWN else shown)


def _error(kind: str, count: int, first: Case, tracebacks: bool) -> Text:
    message, _, rest = (first.explanation or "").partition("\n")
    traceback = "\n" + printable(rest, keep_lines=True) if tracebacks and rest else ""
    return Text.assemble(
        (f"{count:,} {kind}", "red"),
        f", first at {printable(first.where)}: ",
        plain(message),
        (traceback, "dim"),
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
    yield one_line((Text(number(case.score or 0), "bold")), f"  {printable(case.where)}  ", plain(said))
    # What was answered tells more than what was asked.
    for name in ["output"] if "output" in case.variables else list(case.variables)[:2]:
        yield one_line(Text.assemble("   ", plain(name), ": ", value_of(case.variables[name]), style="dim"))
