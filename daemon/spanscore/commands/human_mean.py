"""`report --labels`: what people would say of all traffic, from a random export that they have labelled."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from spanscore.analysis.correction import humans_mean
from spanscore.analysis.estimates import Sums, WeightedValue
from spanscore.analysis.human_labels import LabelReader, label_in, number_in
from spanscore.analysis.results import HumanMean, ScoreStatistics
from spanscore.analysis.statistics import ScoreMeaning
from spanscore.analysis.totals import SeriesKey, SeriesTotals
from spanscore.commands.labelled_rows import labels_in, read_rows
from spanscore.commands.pipeline import Listener
from spanscore.sources.exports import own_cell, own_column
from spanscore.sources.rows import Row
from spanscore.spans.values import as_text
from spanscore.util.errors import BadInput
from spanscore.util.wording import choose_from, plural

_ENOUGH_LABELS = 100


@dataclass(frozen=True)
class _LabelledRows:
    """The rows about one score, with each id once."""

    labels: dict[Row, str]
    unlabelled: int


class LabelledExport:
    def __init__(self, path: Path) -> None:
        self._path, rows = path, read_rows(path, Listener())
        for row in rows:
            if (selection := label_in(own_cell(row, "selection"))) != "random":
                why = f"has a row, {row.number}, whose `selection` is not random"
                why = "holds the worst cases" if selection == "worst" else why
                raise BadInput(f"{path} {why}, so it is no random sample; label an `export --random`")
        self._require(rows, *SeriesKey._fields, "sample_rate")
        labels, by_score = labels_in(rows, "human"), defaultdict[SeriesKey, dict[object, Row]](dict)
        for row in rows:
            same = by_score[SeriesKey(*(str(own_cell(row, name)) for name in SeriesKey._fields))]
            if (identity := own_cell(row, "id") or row.number) not in same or row in labels:
                same[identity] = row
        self._rows = {
            key: _LabelledRows(labelled, len(same) - len(labelled))
            for key, same in by_score.items()
            if (labelled := {row: labels[row] for row in same.values() if row in labels})
        }

    def add_to(
        self,
        scores: list[ScoreStatistics],
        totals: Mapping[SeriesKey, SeriesTotals],
        meanings: Mapping[str, ScoreMeaning],
    ) -> None:
        by_key = {SeriesKey(s.task, s.name, s.evaluator, s.version): s for s in scores if s.count}
        for key, rows in self._rows.items():
            if key not in by_key:
                series = f"{key.task}/{key.name} of version {key.version}"
                raise BadInput(f"{self._path} labels {series}, which no score here has")
            whole = totals[key].whole
            # Without the evaluator's results, every case would count as one that it found good.
            self._require(rows.labels, *["score"] * totals[key].has_scores, *["label"] * bool(whole.labels))
            reader = _reader_for(rows, meanings.get(key.evaluator, ScoreMeaning()), whole.sums)
            strata, units = self._strata(rows, reader), whole.sums.effective_units or whole.count
            mean = humans_mean(strata, whole.bad_weight / whole.weight, units, reader.scale)
            by_key[key].human = HumanMean(len(rows.labels), *mean)
            by_key[key].notes += _notes(rows, reader, strata)

    def _require(self, rows: Collection[Row], *columns: str) -> None:
        for column in columns:
            if not any(row.has_column(own_column(column, row.cells)) for row in rows):
                raise BadInput(f"{self._path} lacks the column {column}; restore it from the export")

    def _strata(self, rows: _LabelledRows, reader: LabelReader) -> dict[bool, Sums]:
        """People's scores, by whether the case was judged bad."""
        (low, high), strata = reader.scale, {True: list[WeightedValue](), False: []}
        is_mostly_over_1 = median(_number(row, "score") or 0 for row in rows.labels) > 1
        if set(rows.labels.values()) == {"0", "1"} and is_mostly_over_1:
            fix = "write `pass` and `fail`, or scores on that scale"
            raise BadInput(
                f"{self._path}: human holds 0 and 1, and scores run from {low:g} to {high:g}; {fix}"
            )
        for row, label in rows.labels.items():
            place = f"{self._path}: row {row.number}"
            if (human := reader.score(label)) is None or not low <= human <= high:
                fix = choose_from(label, reader.choices or ("pass", "fail"))
                raise BadInput(
                    f"{place}: human is {label!r:.60}, and no score from {low:g} to {high:g}; {fix}"
                )
            if not 0 < (rate := _number(row, "sample_rate") or 0) <= 1:
                raise BadInput(f"{place}: sample_rate is not a probability; restore it from the export")
            unit = own_cell(row, "session_id") or own_cell(row, "trace_id") or row.number
            strata[reader.quality.is_bad(*_result_in(row))].append(WeightedValue(unit, 1 / rate, human))
        return {is_bad: Sums.of(values) for is_bad, values in strata.items()}


def _reader_for(rows: _LabelledRows, meaning: ScoreMeaning, all_scores: Sums) -> LabelReader:
    """Where no config gives the choices, a label stands for a score if it always comes with that one."""
    scores_of = defaultdict(set)
    for score, label in map(_result_in, rows.labels):
        if label and score is not None:
            scores_of[label].add(score)
    fixed = {label: scores.pop() for label, scores in scores_of.items() if len(scores) == 1}
    scale = min(meaning.scale[0], all_scores.lowest), max(meaning.scale[1], all_scores.highest)
    choices = fixed if len(fixed) == len(scores_of) > 1 else {}
    return LabelReader(meaning.quality, scale, meaning.choices or choices)


def _notes(rows: _LabelledRows, reader: LabelReader, strata: Mapping[bool, Sums]) -> Iterator[str]:
    if unclear := sorted({label for label in rows.labels.values() if not reader.is_plain(label)}):
        yield "took people's " + ", ".join(f"{label} as {reader.score(label):g}" for label in unclear)
    bad, good = strata[True].mean, strata[False].mean
    if bad is not None and good is not None and (bad - good) * reader.quality.sign > 0:
        yield "people rate the cases that were judged bad above the others; check what their labels mean"
    if len(rows.labels) < _ENOUGH_LABELS:
        yield f"people's mean rests on few labels; {_ENOUGH_LABELS} are enough to start"
    if rows.unlabelled:
        skipped = plural(rows.unlabelled, "row")
        yield f"left out {skipped} without a label; if people chose what to skip, their mean is biased"


def _result_in(row: Row) -> tuple[float | None, str | None]:
    return _number(row, "score"), as_text(own_cell(row, "label"))


def _number(row: Row, column: str) -> float | None:
    return number_in(str(own_cell(row, column)).replace(",", "."))
