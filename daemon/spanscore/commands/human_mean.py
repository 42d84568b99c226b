"""`report --labels`: what people would say of all traffic, from a random export that they have labelled."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from spanscore.analysis.correction import Checked, humans_mean, sums_of
from spanscore.analysis.human_labels import LabelReader, label_in, number_in
from spanscore.analysis.results import HumanMean, ScoreStatistics
from spanscore.analysis.statistics import ScoreMeaning
from spanscore.analysis.totals import SeriesKey, SeriesTotals
from spanscore.commands.labelled_rows import labels_in, read_rows
from spanscore.commands.pipeline import Listener
from spanscore.sources.exports import own_cell
from spanscore.sources.rows import Row
from spanscore.util.errors import BadInput
from spanscore.util.wording import choose_from, plural

_ENOUGH_LABELS = 100


@dataclass(frozen=True)
class _Sample:
    """The rows of one score, each id once."""

    labels: dict[Row, str]
    unlabelled: int


class LabelledExport:
    def __init__(self, path: Path) -> None:
        self._path, rows = path, read_rows(path, Listener())
        if (selections := {label_in(own_cell(row, "selection")) for row in rows}) != {"random"}:
            why = (
                "holds the worst cases"
                if "worst" in selections
                else "has rows whose `selection` is not random"
            )
            raise BadInput(f"{path} {why}, so it is no random sample; label an `export --random`")
        labels, by_score = labels_in(rows, "human"), defaultdict[SeriesKey, dict[object, Row]](dict)
        for row in rows:
            same = by_score[SeriesKey(*(str(own_cell(row, name)) for name in SeriesKey._fields))]
            if (identity := own_cell(row, "id") or row.number) not in same or row in labels:
                same[identity] = row
        self._samples = {
            key: _Sample(labelled, len(same) - len(labelled))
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
        for key, sample in self._samples.items():
            if key not in by_key:
                raise BadInput(
                    f"{self._path} labels {key.task}/{key.name} of version {key.version}, "
                    "which no score here has"
                )
            meaning, whole = meanings.get(key.evaluator, ScoreMeaning()), totals[key].whole
            strata: dict[bool, list[Checked]] = {True: [], False: []}
            for is_bad, checked in self._checked(sample, meaning):
                strata[is_bad].append(checked)
            sums = {is_bad: sums_of(cases) for is_bad, cases in strata.items()}
            scale = min(meaning.scale[0], whole.sums.lowest), max(meaning.scale[1], whole.sums.highest)
            mean = humans_mean(
                sums, whole.bad_weight / whole.weight, whole.sums.effective_units or whole.count, scale
            )
            by_key[key].human = HumanMean(len(sample.labels), *mean)
            if len(sample.labels) < _ENOUGH_LABELS:
                by_key[key].notes.append(
                    f"people's mean rests on few labels; {_ENOUGH_LABELS} are enough to start"
                )
            if sample.unlabelled:
                skipped = plural(sample.unlabelled, "row")
                by_key[key].notes.append(
                    f"left out {skipped} without a label; if people chose what to skip, their mean is biased"
                )

    def _checked(self, sample: _Sample, meaning: ScoreMeaning) -> Iterator[tuple[bool, Checked]]:
        """Whether each case was judged bad, and people's score for it."""
        judged = {row: (_number(row, "score"), own_cell(row, "label")) for row in sample.labels}
        scores = [score for score, _ in judged.values() if score is not None]
        seen = {str(label): score for score, label in judged.values() if label and score is not None}
        # A label stands for a score only if it always comes with that one.
        fixed = {
            label: score
            for label, score in seen.items()
            if all(s == score for s, of in judged.values() if of == label)
        }
        scale = min([meaning.scale[0], *scores]), max([meaning.scale[1], *scores])
        reader = LabelReader(meaning.quality, scale, meaning.choices or (fixed if len(fixed) > 1 else {}))
        for row, label in sample.labels.items():
            place = f"{self._path}: row {row.number}"
            if (human := reader.score(label)) is None or not scale[0] <= human <= scale[1]:
                fix = choose_from(label, reader.choices or ("pass", "fail"))
                raise BadInput(
                    f"{place}: human is {label!r:.60}, and no score from {scale[0]:g} to {scale[1]:g}; {fix}"
                )
            if not 0 < (rate := _number(row, "sample_rate") or 0) <= 1:
                raise BadInput(f"{place}: sample_rate is not a probability; restore it from the export")
            score, given = judged[row]
            unit = own_cell(row, "session_id") or own_cell(row, "trace_id") or row.number
            yield meaning.quality.is_bad(score, given and str(given)), Checked(unit, 1 / rate, human)


def _number(row: Row, column: str) -> float | None:
    return number_in(str(own_cell(row, column)).replace(",", "."))
