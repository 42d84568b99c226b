"""Holds an evaluator against people's labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from msgspec import Struct
from msgspec.structs import asdict

from spanscore.analysis.agreement import (
    Agreement,
    BestThreshold,
    LabelledCase,
    agreement_of,
    best_threshold,
    correlation_of,
)
from spanscore.analysis.estimates import Interval
from spanscore.analysis.human_labels import LabelReader, label_in
from spanscore.commands.labelled_rows import (
    labels_in,
    read_rows,
    require_calls,
    score_rows,
    units_of,
    why_unscored,
)
from spanscore.commands.options import PlanOptions
from spanscore.commands.pipeline import Listener
from spanscore.judges.evaluator import Judge
from spanscore.sources.exports import own_cell
from spanscore.sources.rows import Row
from spanscore.spans.values import as_text
from spanscore.tasks.plan import Binding
from spanscore.tasks.quality import Quality
from spanscore.tasks.scores import is_by_student
from spanscore.util.errors import BadInput, Failed
from spanscore.util.wording import choose_from, plural
from spanscore_sandbox.results import Outcome, Result

_MOST_LABELS = 20


class Disagreement(Struct):
    row: int
    id: str | None
    human: str
    label: str
    score: float | None
    explanation: str | None
    output: str | None


class Calibration(Agreement):
    count: int
    """The rows that have both a label and a result. Every figure is about these."""
    unlabelled: int
    unscored: int
    why_unscored: str | None
    bad: list[str] | None
    """People's labels that count as bad, where both sides were compared as good or bad."""
    correlation: float | None
    correlation_interval: Interval | None
    threshold: float | None
    """The evaluator's threshold, if that is what decided which results are bad."""
    best_threshold: BestThreshold | None
    disagreements: list[Disagreement]

    def misses(self, gates: Mapping[str, float]) -> Iterator[str]:
        figures = {"agreement": self.agreement, "kappa": self.kappa, "correlation": self.correlation}
        for name, label in self.labels.items():
            figures |= {f"{name}.precision": label.precision, f"{name}.recall": label.recall}
        for name, least in gates.items():
            if name not in figures:
                yield f"no figure is named {name}; {choose_from(name, figures)}"
            elif (figure := figures[name]) is None:
                yield f"{name} cannot be measured on these rows"
            elif not figure + 1e-12 >= least:
                yield f"{name}, {figure:.4g}, is under {least:g}"


@dataclass(frozen=True)
class Labelling:
    column: str
    bad: Sequence[str] = ()
    score: str | None = None
    """Which of the evaluator's scores the labels are about."""
    may_guess: bool = True
    """Whether the bad one of two unknown labels may be inferred from the evaluator's results."""


async def run_calibration(
    path: Path, options: PlanOptions, labelling: Labelling, listener: Listener
) -> Calibration:
    rows = read_rows(path, listener)
    labels = labels_in(rows, labelling.column)
    async with options.open_plan(options.read_config(rows=True), rows=True) as plan:
        (binding,) = plan.bindings()
        reader = _reader_for(binding, labels, labelling)
        if isinstance(binding.evaluator, Judge) and not binding.evaluator.student:
            require_calls(len(labels), options.max_calls)
        outcomes = await score_rows(plan, list(labels), listener)
    results = _results_in(outcomes, labels, binding, labelling.score)
    unscored = [row for row in labels if row not in results]
    why = next((f"row {r.number}: {why_unscored(plan, r, outcomes.get(r.number))}" for r in unscored), None)
    if not results:
        raise Failed(f"no row was scored; {why}")
    if local := sum(is_by_student(r.metadata) for r in results.values()):
        listener.noted(
            f"the judge's student answered {plural(local, 'row')}; use rows that it did not train on"
        )
    both = _LabelledResults({row: labels[row] for row in results}, results, reader, labelling, listener)
    return both.calibration(len(rows) - len(labels), len(unscored), why)


def _reader_for(binding: Binding, labels: Mapping[Row, str], labelling: Labelling) -> LabelReader:
    """Also checks the labels as far as it can, before any call is paid for."""
    choices = binding.evaluator.config.question.choices if isinstance(binding.evaluator, Judge) else None
    bad = [label_in(label) or "" for label in labelling.bad]
    reader = LabelReader(binding.quality, (binding.buckets[0], binding.buckets[-1]), choices or {}, bad)
    used = set(labels.values())
    for label in set(reader.bad_labels) - used:
        raise BadInput(f"--bad is {label}, and no row has that label; {choose_from(label, used)}")
    if choices:
        _refuse_unknown(labels, reader, labelling)
    if len(unknown := reader.unknown(used)) > _MOST_LABELS:
        raise BadInput(
            f"{labelling.column} has {len(unknown)} different texts; --label takes labels or scores"
        )
    return reader


def _refuse_unknown(labels: Mapping[Row, str], reader: LabelReader, labelling: Labelling) -> None:
    """Refuses labels of unknown meaning, unless there are just two and the bad one may be guessed."""
    unknown = reader.unknown(used := set(labels.values()))
    if unknown and not (len(unknown) == len(used) == 2 and labelling.may_guess):
        row, label = next((row, label) for row, label in labels.items() if label in unknown)
        fix = choose_from(label, reader.choices or ("pass", "fail"))
        problem = f"{labelling.column} is {label!r:.60}, and no --bad says which words are bad"
        raise BadInput(f"row {row.number}: {problem}; {fix}")


def _results_in(
    outcomes: Mapping[int, Outcome], labels: Mapping[Row, str], binding: Binding, name: str | None
) -> dict[Row, Result]:
    named = [
        (row, binding.origin.score_name(r), r)
        for row in labels
        for r in outcomes.get(row.number, ())
        if not r.error
    ]
    names = {own for _, own, _ in named}
    if names and (name not in names if name else len(names) > 1):
        raise BadInput(f"say which score the labels are about with --score; {choose_from(name or '', names)}")
    return {
        row: r
        for row, own, r in named
        if name in (None, own) and (r.score is not None or r.label is not None)
    }


class _LabelledResults:
    """People's labels beside the evaluator's results.

    It compares label with label where both sides use the same ones, and otherwise as good or bad.
    """

    def __init__(
        self,
        labels: dict[Row, str],
        results: dict[Row, Result],
        reader: LabelReader,
        labelling: Labelling,
        listener: Listener,
    ) -> None:
        self._labels, self._results, self._quality = labels, results, reader.quality
        self._used = sorted(set(labels.values()))
        self._own = {label_in(r.label): r.label for r in results.values() if r.label is not None}
        self._is_pass_or_fail = self._own.keys() <= {"pass", "fail"}
        if reader.choices:
            shares_labels = all(reader.choice(label) is not None for label in self._used)
        else:
            shares_labels = not self._own.keys().isdisjoint(self._used) and not self._is_pass_or_fail
        self._as_labels = shares_labels and not reader.bad_labels
        self._reader = reader if self._as_labels else self._as_good_or_bad(reader, labelling, listener)
        if self._as_labels and not reader.choices and (others := sorted(set(self._used) - self._own.keys())):
            listener.noted(f"the evaluator never said {', '.join(others):.200}, so those rows disagree")
        if reader.bad_labels and len(good := [each for each in self._used if not reader.is_bad(each)]) > 1:
            listener.noted(f"every label that --bad does not name counts as good: {', '.join(good):.200}")

    def calibration(self, unlabelled: int, unscored: int, why_unscored: str | None) -> Calibration:
        rows, (of_human, of_result) = list(self._results), self._classifiers()
        units = units_of(rows)
        cases = [
            LabelledCase(unit, of_human(self._labels[row]), of_result(self._results[row]))
            for row, unit in zip(rows, units, strict=True)
        ]
        scores = [score for result in self._results.values() if (score := result.score) is not None]
        humans = [
            score for label in self._labels.values() if (score := self._reader.score(label)) is not None
        ]
        is_numeric = len(scores) == len(humans) == len(rows)
        uses_threshold = is_numeric and not self._as_labels and not self._own.keys() & {"pass", "fail"}
        are_bad = [self._reader.is_bad(label) for label in self._labels.values()]
        has_range = is_numeric and (uses_threshold or len(set(scores)) > 2)
        correlation = correlation_of(scores, humans, len(set(units))) if is_numeric else (None, None)
        differing = [
            (row, case) for row, case in zip(rows, cases, strict=True) if case.human != case.evaluator
        ]
        return Calibration(
            **asdict(agreement_of(cases)),
            count=len(rows),
            unlabelled=unlabelled,
            unscored=unscored,
            why_unscored=why_unscored,
            bad=None if self._as_labels else list(filter(self._reader.is_bad, self._used)),
            correlation=correlation[0],
            correlation_interval=correlation[1],
            threshold=self._quality.threshold if uses_threshold else None,
            best_threshold=best_threshold(scores, are_bad, self._quality.sign) if has_range else None,
            disagreements=[self._disagreement(row, case) for row, case in differing],
        )

    def _classifiers(self) -> tuple[Callable[[str], str], Callable[[Result], str]]:
        reader, own = self._reader, self._own
        if self._as_labels:
            return (
                lambda label: reader.choice(label) or own.get(label) or label,
                lambda r: own.get(label_in(r.label)) or "(none)",
            )
        names, is_bad = (self._name_of(is_bad=False), self._name_of(is_bad=True)), self._quality.is_bad
        return lambda label: names[reader.is_bad(label)], lambda r: names[is_bad(r.score, r.label)]

    def _name_of(self, *, is_bad: bool) -> str:
        """What to call good or bad: people's word if they use just one, or else a fixed word."""
        words = [label for label in self._used if self._reader.is_bad(label) == is_bad]
        if len(words) == 1:
            return words[0]
        if {"pass", "fail"} & {*self._used}:
            return "fail" if is_bad else "pass"
        return "bad" if is_bad else "good"

    def _as_good_or_bad(self, reader: LabelReader, labelling: Labelling, listener: Listener) -> LabelReader:
        scores = [result.score for result in self._results.values() if result.score is not None]
        if not scores and not self._is_pass_or_fail:
            theirs, own = ", ".join(self._used), ", ".join(map(str, self._own.values()))
            raise BadInput(
                f"people's labels ({theirs:.200}) are not the evaluator's ({own:.200}); rename one side's"
            )
        if scores and self._quality.needs_threshold(min(scores), max(scores)):
            listener.noted("scores lie outside the evaluator's scale, so give it a `threshold`")
        _refuse_unknown(self._labels, reader, labelling)
        if unknown := reader.unknown(self._used):
            worse = min(unknown, key=self._goodness)
            listener.noted(
                f"took {worse} as the bad label, since the evaluator finds it worse; set it with --bad"
            )
            return replace(reader, bad_labels=[worse])
        humans = [reader.score(label) or 0.0 for label in self._used]
        low, high = reader.ends
        if min(humans) < low or max(humans) > high or (set(humans) == {0, 1} and (low, high) != (0, 1)):
            middle = (min(humans) + max(humans)) / 2
            listener.noted(
                f"people used a scale of their own, so its middle, {middle:g}, divides good from bad"
            )
            return LabelReader(Quality(self._quality.better, middle), (min(humans), max(humans)))
        return reader

    def _goodness(self, label: str) -> float:
        results = [self._results[row] for row, given in self._labels.items() if given == label]
        return fmean(
            -self._quality.is_bad(None, r.label) if r.score is None else r.score * self._quality.sign
            for r in results
        )

    def _disagreement(self, row: Row, case: LabelledCase) -> Disagreement:
        result, texts = self._results[row], (as_text(own_cell(row, "id")), as_text(row.field("output")))
        return Disagreement(
            row.number, texts[0], case.human, case.evaluator, result.score, result.explanation, texts[1]
        )
