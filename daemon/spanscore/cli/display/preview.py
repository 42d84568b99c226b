"""What a preview found, and the paths in the data."""

from collections.abc import Iterator
from itertools import groupby

from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from spanscore.cli.display.text import facts, indented, one_line, plain, read_in_words, value_of
from spanscore.commands.preview.report import (
    BindingReport,
    Explanation,
    FieldReport,
    Hint,
    Match,
    PreviewReport,
    TaskReport,
)
from spanscore.util.wording import plural, printable


def preview_of(report: PreviewReport) -> Group:
    parts: list[RenderableType] = [read_in_words(report.spans, report.rows, report.passed_over)]
    for task in report.tasks:
        parts += ["", plain(task.name, "bold"), indented(_task(task)), *_to_paste(task.hints)]
        for binding in task.bindings if task.matched else ():
            title = (
                binding.name if binding.name == binding.evaluator else f"{binding.name} ({binding.evaluator})"
            )
            parts += [
                "",
                indented(plain(title, "bold cyan")),
                indented(_binding(binding)),
                *_to_paste(binding.hints),
            ]
    return Group(*parts)


def explanations_of(explanations: list[Explanation]) -> Group:
    parts: list[RenderableType] = []
    for task, own in groupby(explanations, lambda each: each.task):
        table = facts(label_width=11)
        for each in own:
            outcome = Text(each.outcome, "green" if each.outcome == "ready" else "yellow")
            lines = [plain(each.subject, "dim")] * bool(each.subject) + list(map(plain, each.reasons))
            table.add_row(outcome, Group(*lines))
        parts += ["", plain(task, "bold"), indented(table)]
    return Group(*parts[1:])


def fields_of(fields: list[FieldReport], subjects: int, width: int) -> Group:
    """A long path stays in one piece, so that it can be copied, and its sample goes below it."""
    heading = f"of {subjects:,}"
    path_width = max((len(f.path) for f in fields if len(f.path) <= width * 0.6), default=4)
    lines = [Text(f"{heading}  {'path':{path_width}}  sample", "dim")]
    for field in fields:
        line = Text.assemble(f"{field.count:{len(heading)},}  ", plain(field.path, "cyan"))
        if len(field.path) > path_width:
            lines.append(line)
            line = Text()
        line.pad_right(len(heading) + path_width + 4 - line.cell_len)
        lines.append(one_line(line, value_of(field.sample)))
    return Group(*lines)


def _task(task: TaskReport) -> Table:
    table = facts()
    if task.filter:
        table.add_row("filter", plain(task.filter))
    if task.sample_rate < 1:
        table.add_row("sample", f"{task.sample_rate * 100:g}%")
    losses = {"not sampled": task.not_sampled, "filtered out": task.filtered, "unreadable": task.bad}
    losses |= {"incomplete": task.incomplete, "too large": task.too_large, **task.other_skips}
    lost = ", ".join(f"{count:,} {why}" for why, count in losses.items() if count)
    seen = f"{task.seen:,}" if task.scope == "span" else plural(task.seen, task.scope)
    matched = Text(f"{task.matched:,} of {seen}", "green" if task.matched else "red")
    table.add_row("matched", Text.assemble(matched, (f"  {lost}", "dim")))
    _add_hints(table, task.hints)
    return table


def _binding(binding: BindingReport) -> Table:
    table = facts()
    table.add_row("ready", Text(f"{binding.ready:,}", "green" if binding.ready else "red"))
    if binding.items is not None:
        table.add_row("each", f"{plural(binding.items, 'item')} in all")
    if binding.when:
        table.add_row("only when", plain(binding.when))
    for detail, count in binding.skipped.items():
        table.add_row(
            "skipped", Text.assemble((f"{count:,} missing variable", "yellow"), ": ", plain(detail))
        )
    if binding.spend:
        table.add_row("spend", plain(binding.spend.in_words()))
    _add_hints(table, binding.hints)
    for index, match in enumerate(binding.matches):
        table.add_row("" if index else "examples", Group(*_match(match, binding)))
    return table


def _add_hints(table: Table, hints: list[Hint]) -> None:
    for hint in hints:
        table.add_row("hint", plain(hint.message, "yellow"))


def _to_paste(hints: list[Hint]) -> Iterator[RenderableType]:
    """At the margin and never wrapped, so that the lines can be copied as they are."""
    for lines in [hint.lines for hint in hints if hint.lines]:
        yield ""
        for line in lines.splitlines():
            yield Segments([Segment(printable(line, keep_lines=True), Style(color="cyan")), Segment.line()])


def _match(match: Match, binding: BindingReport) -> Iterator[Text]:
    names = {
        "span": f"{match.span_id} of trace {match.trace_id}",
        "trace": match.trace_id,
        "session": match.session_id,
    }
    yield one_line(plain(f"row {match.row}" if match.row else f"{match.scope} {names[match.scope]}", "dim"))
    for name in binding.paths:
        if name in match.variables:
            yield one_line("  ", plain(name), " = ", value_of(match.variables[name]))
        elif match.skipped:
            yield one_line("  ", plain(f"{name} has no value", "yellow"))
