"""Pairs a run's scores with those of an earlier run."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from spanscore.analysis.results import Change, Score
from spanscore.analysis.statistics import Statistics
from spanscore.sinks.lines import FORMAT
from spanscore.util.errors import BadInput

_IDS_IN_A_LINE = ("trace_id", "span_id", "session_id")


@dataclass
class _Pairs:
    earlier: Statistics = field(default_factory=Statistics)
    differences: Statistics = field(default_factory=Statistics)
    unpaired: int = 0
    higher: int = 0
    lower: int = 0


class Comparison:
    """The earlier scores are kept in a temporary file, so that memory stays flat."""

    def __init__(self, key: str | None) -> None:
        self.tasks_now: Collection[str] = ()
        """The tasks of this run."""
        self._key = key
        self._tasks_of: dict[str, set[str]] = defaultdict(set)
        self._pairs: dict[tuple[str, str], _Pairs] = defaultdict(_Pairs)
        self._database = sqlite3.connect("")
        self._database.execute(
            "CREATE TABLE earlier (task, name, key, id, score, PRIMARY KEY (task, name, key)) WITHOUT ROWID"
        )
        self._database.execute("CREATE TABLE paired (task, name, key, PRIMARY KEY (task, name, key))")

    def close(self) -> None:
        self._database.close()

    def read(self, path: Path) -> None:
        decode = msgspec.json.Decoder(Score).decode
        number = 0
        try:
            with path.open(encoding="utf-8-sig") as lines:
                for number, line in enumerate(lines, 1):
                    if not line.isspace():
                        self._remember(decode(line), f"{path}:{number}")
        except OSError as error:
            raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            fix = "--compare takes the JSONL that --output wrote"
            raise BadInput(f"{path}:{number or 1}: not a score ({error}); {fix}") from None
        if not self._tasks_of:
            raise BadInput(f"{path}: it holds no numeric score to compare with")

    def add(self, scores: Iterable[Score]) -> None:
        found: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
        for score in scores:
            if score.score is not None and not score.always:
                if (earlier := self._partner(score)) is None:
                    self._pairs[score.task, score.name].unpaired += 1
                else:
                    found[score.task, score.name].append((earlier, score.score))
        for name, both in found.items():
            pairs = self._pairs[name]
            pairs.earlier.add([earlier for earlier, _ in both])
            pairs.differences.add([now - earlier for earlier, now in both])
            pairs.higher += sum(now > earlier for earlier, now in both)
            pairs.lower += sum(now < earlier for earlier, now in both)

    def change(self, task: str, name: str) -> Change:
        pairs = self._pairs[task, name]
        return Change(
            pairs.differences.count,
            pairs.unpaired,
            pairs.earlier.mean,
            pairs.differences.mean,
            pairs.differences.student_interval(),
            pairs.higher,
            pairs.lower,
        )

    def _remember(self, score: Score, place: str) -> None:
        if score.format != FORMAT:
            raise BadInput(f"{place}: its format is {score.format}, and this version reads {FORMAT}")
        if score.score is None or score.always:
            return
        if self._key and score.key is None and self._key not in _IDS_IN_A_LINE:
            raise BadInput(f"{place}: it has no key; write the earlier run with --key {self._key} too")
        if not self._key and score.key is not None:
            raise BadInput(f"{place}: it was written with --key; give this run the same --key")
        self._tasks_of[score.name].add(score.task)
        row = score.task, score.name, self._key_of(score)
        insert = "INSERT OR IGNORE INTO earlier VALUES (?, ?, ?, ?, ?)"
        is_new = self._database.execute(insert, (*row, score.id, score.score)).rowcount
        # The file sink may hold one score twice, after a replay.
        if not is_new and self._find(*row)[0] != score.id:
            raise BadInput(f"{place}: {_repeated(score.name, row[2])}")

    def _partner(self, score: Score) -> float | None:
        task, key = self._earlier_task(score), self._key_of(score)
        if (earlier := self._find(task, score.name, key)[1]) is not None:
            insert = "INSERT OR IGNORE INTO paired VALUES (?, ?, ?)"
            if not self._database.execute(insert, (score.task, score.name, key)).rowcount:
                raise BadInput(_repeated(score.name, key))
        return earlier

    def _earlier_task(self, score: Score) -> str:
        """Its own, unless the only task with such scores is gone: renamed, or replaced by --evaluator."""
        task, *others = self._tasks_of.get(score.name) or [score.task]
        return score.task if others or task in self.tasks_now else task

    def _find(self, task: str, name: str, key: str) -> tuple[str | None, float | None]:
        query = "SELECT id, score FROM earlier WHERE task = ? AND name = ? AND key = ?"
        return self._database.execute(query, (task, name, key)).fetchone() or (None, None)

    def _key_of(self, score: Score) -> str:
        return self._subject_of(score) + ("" if score.item is None else f" item {score.item}")

    def _subject_of(self, score: Score) -> str:
        if self._key:
            return str(getattr(score, self._key) if score.key is None else score.key)
        return f"row {score.row}" if score.row else f"{score.trace_id}/{score.span_id}"


def _repeated(name: str, key: str) -> str:
    return f"{name} has two scores for {key[:80]!r}, so they cannot be paired; choose a --key that is unique"
