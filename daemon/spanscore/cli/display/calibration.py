"""What `calibrate` and `distill` found."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from spanscore.analysis.estimates import Interval
from spanscore.cli.display.text import facts, indented, number, one_line, plain, share
from spanscore.commands.calibrate import Calibration
from spanscore.commands.distill import WORTH_SAVING, Distillation
from spanscore.util.wording import plural

_DISAGREEMENTS_SHOWN = 10
_LABELS_IN_A_MATRIX = 12


def calibration_of(found: Calibration) -> Group:
    heading = Text(f"Compared {plural(found.count, 'row')}", "dim")
    if found.unlabelled:
        heading.append(f"; {found.unlabelled:,} more have no label")
    if found.unscored:
        heading.append(f"; {found.unscored:,} more were not scored, and are in no figure", "red")
    table = facts()
    for name, fact in _facts(found):
        table.add_row(name, fact)
    return Group(heading, "", table, "", _by_label(found), *_disagreements(found))


def _facts(found: Calibration) -> Iterator[tuple[str, Text]]:
    if found.bad is not None:
        beyond = "" if found.threshold is None else f", against a threshold of {number(found.threshold)}"
        yield "bad means", plain(f"{', '.join(found.bad) or 'no label that people gave'}{beyond}")
    yield "agreement", _share(found.agreement, found.agreement_interval, "95% CI ")
    for name, value, interval in (
        ("kappa", found.kappa, found.kappa_interval),
        ("correlation", found.correlation, found.correlation_interval),
    ):
        if value is not None:
            around = f"  95% CI {interval[0]:.2f} to {interval[1]:.2f}" if interval else ""
            yield name, Text.assemble((f"{value:.2f}", "bold"), (around, "dim"))
    if best := found.best_threshold:
        gives = f"  agreement {share(best.agreement)} and kappa {best.kappa:.2f} on these same rows"
        yield "best threshold", Text.assemble((f"{best.threshold:g}", "bold"), (gives, "dim"))
    if found.kappa is not None and found.kappa < 0:
        yield "note", Text("it does worse than chance; check the evaluator's `better`, and --bad", "yellow")


def _by_label(found: Calibration) -> Table:
    """The confusion matrix, with each label's precision and recall beside it."""
    names = list(found.labels) if len(found.labels) <= _LABELS_IN_A_MATRIX else []
    table = Table(box=None, header_style="dim", pad_edge=False)
    table.add_column("people said")
    for name in names:
        table.add_column(plain(f"judged {name:.30}"), justify="right")
    table.add_column("precision")
    table.add_column("recall")
    for name, label in found.labels.items():
        counts = [f"{found.confusion[name][other]:,}" for other in names]
        figures = (
            _share(label.precision, label.precision_interval),
            _share(label.recall, label.recall_interval),
        )
        table.add_row(plain(name[:40]), *counts, *figures)
    return table


def _share(value: float | None, interval: Interval | None, prefix: str = "") -> Text:
    around = f"  {prefix}{share(interval[0])} to {share(interval[1])}" if interval else ""
    return Text("-") if value is None else Text.assemble((share(value), "bold"), (around, "dim"))


def _disagreements(found: Calibration) -> Iterator[RenderableType]:
    if count := len(found.disagreements):
        rest = "; --format json has them all" if count > _DISAGREEMENTS_SHOWN else ""
        yield from ("", Text.assemble((plural(count, "disagreement"), "bold"), (rest, "dim")))
    for case in found.disagreements[:_DISAGREEMENTS_SHOWN]:
        said = plain(f"row {case.row}: people said {case.human}, and it was judged {case.label}")
        yield indented(one_line(said, plain(f": {case.explanation}" if case.explanation else "")))
        if case.output:
            yield indented(one_line("  ", plain(case.output, "dim")))


def distillation_of(done: Distillation, output: Path) -> Group:
    trained, table = done.trained, facts()
    sources = [f"{count:,} {source}" for source, count in done.sources.items() if count]
    answers = (
        f"  the student answers {share(trained.local_share)}, and {share(done.audit)} of those are audited"
    )
    own = f"  {share(trained.file.agreement)} on the student's own answers" if trained.local_share else ""
    table.add_row("calls saved", Text.assemble((share(done.saving), "bold"), (answers, "dim")))
    table.add_row("agreement", Text.assemble((share(trained.agreement), "bold"), (own, "dim")))
    table.add_row(
        "recall", plain(", ".join(f"{label} {share(part)}" for label, part in trained.recall.items()))
    )
    if done.saving >= WORTH_SAVING:
        advice = plain(f"Wrote {output}. To use it, name it as the judge's `student`.")
    else:
        why = "Words alone do not predict these verdicts, or it needs more rows."
        advice = plain(
            f"Not worth it: it would save only {share(done.saving)} of the calls. {why} "
            f"Wrote {output} all the same.",
            "yellow",
        )
    heading = plain(
        f"Verdicts: {', '.join(sources)}. Each figure is from rows that it did not train on.", "dim"
    )
    return Group(heading, "", table, "", advice)
