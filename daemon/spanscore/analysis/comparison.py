"""Pairs a run's scores with those of an earlier run."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from spanscore.analysis.estimates import Sums, paired_interval, verdict_of
from spanscore.analysis.results import Change
from spanscore.analysis.score_lines import Score
from spanscore.analysis.statistics import ScoreMeaning
from spanscore.util.errors import BadInput

_IDS_IN_A_LINE = ("trace_id", "span_id", "session_id")


class Comparison:
    """Both runs are kept in a temporary file, so that memory stays flat. Close it to free that."""

    def __init__(self, key: str | None) -> None:
        self._key = key
        self._tasks_of: dict[str, set[str]] = defaultdict(set)
        self._unpaired: Counter[tuple[str, str]] = Counter()
        self._database = sqlite3.connect("")
        self._database.executescript(
            "CREATE TABLE earlier (task, name, key, id, score, version,"
            " PRIMARY KEY (task, name, key)) WITHOUT ROWID;"
            "CREATE TABLE pairs (task, name, key, unit, weight, earlier, now, version,"
            " PRIMARY KEY (task, name, key))"
        )

    def close(self) -> None:
        self._database.close()

    def remember(self, scores: Iterable[Score], source: str) -> None:
        """Stores the earlier run's scores. `source` names them in errors."""
        for score in filter(_is_comparable, scores):
            if self._key and score.key is None and self._key not in _IDS_IN_A_LINE:
                raise BadInput(f"{source}: it has no keys; write the earlier run with --key {self._key} too")
            if not self._key and score.key is not None:
                raise BadInput(f"{source}: it was written with --key; give this run the same --key")
            self._tasks_of[score.name].add(score.task)
            row = score.task, score.name, self._key_of(score)
            insert = "INSERT OR IGNORE INTO earlier VALUES (?, ?, ?, ?, ?, ?)"
            is_new = self._database.execute(insert, (*row, score.id, score.score, score.version)).rowcount
            # The file sink may hold one score twice, after a replay.
            if not is_new and self._find(*row)[0] != score.id:
                raise BadInput(f"{source}: {_repeated(score.name, row[2])}")
        if not self._tasks_of:
            raise BadInput(f"{source}: it holds no numeric score to compare with")

    def add(self, scores: Iterable[Score], tasks: Collection[str]) -> None:
        """Pairs some of this run's scores with the earlier ones. `tasks` names all of this run's tasks."""
        for score in filter(_is_comparable, scores):
            key = self._key_of(score)
            _, earlier, version = self._find(self._earlier_task(score, tasks), score.name, key)
            unit = score.session_id or score.trace_id or score.row
            pair = score.task, score.name, key, unit, 1 / score.sample_rate, earlier, score.score, version
            if earlier is None:
                self._unpaired[score.task, score.name] += 1
            elif not self._database.execute(
                "INSERT OR IGNORE INTO pairs VALUES (?,?,?,?,?,?,?,?)", pair
            ).rowcount:
                raise BadInput(_repeated(score.name, key))

    def change(self, task: str, name: str, version: str, meaning: ScoreMeaning) -> Change:
        earlier, differences, higher, lower, other_versions = Sums(), Sums(), 0, 0, 0
        for count, weight, before, difference, largest, rises, falls, others in self._units(
            task, name, version
        ):
            earlier.merge(Sums.of_unit(before, weight, count))
            unit = Sums.of_unit(difference, weight, count)
            unit.lowest, unit.highest = -largest, largest
            differences.merge(unit)
            higher, lower, other_versions = higher + rises, lower + falls, other_versions + others
        interval = paired_interval(differences, meaning.scale)
        return Change(
            differences.count,
            self._unpaired[task, name],
            earlier.mean,
            differences.mean,
            interval,
            higher,
            lower,
            verdict_of(interval, meaning.quality.sign),
            bool(other_versions),
        )

    def _units(
        self, task: str, name: str, version: str
    ) -> Iterator[tuple[int, float, float, float, float, int, int, int]]:
        return self._database.execute(
            "SELECT count(*), sum(weight), sum(weight * earlier) / sum(weight),"
            " sum(weight * (now - earlier)) / sum(weight), max(abs(now - earlier)),"
            " sum(now > earlier), sum(now < earlier), sum(version != ?)"
            " FROM pairs WHERE task = ? AND name = ? GROUP BY unit",
            (version, task, name),
        )

    def _earlier_task(self, score: Score, tasks_now: Collection[str]) -> str:
        """The task to pair with: the same one, unless it was renamed or --evaluator has replaced it."""
        task, *others = self._tasks_of.get(score.name) or [score.task]
        return score.task if others or task in tasks_now else task

    def _find(self, task: str, name: str, key: str) -> tuple[str | None, float | None, str | None]:
        query = "SELECT id, score, version FROM earlier WHERE task = ? AND name = ? AND key = ?"
        return self._database.execute(query, (task, name, key)).fetchone() or (None, None, None)

    def _key_of(self, score: Score) -> str:
        if self._key:
            subject = str(getattr(score, self._key) if score.key is None else score.key)
        else:
            subject = f"row {score.row}" if score.row else f"{score.trace_id}/{score.span_id}"
        return subject if score.item is None else f"{subject} item {score.item}"


def _is_comparable(score: Score) -> bool:
    return score.score is not None and not score.always


def _repeated(name: str, key: str) -> str:
    return f"{name} has two scores for {key[:80]!r}, so they cannot be paired; choose a --key that is unique"
