"""Chooses the scores to export, in one pass and in memory that grows only with their number."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from heapq import nsmallest
from typing import Literal, TypeAlias

from xxhash import xxh3_64_intdigest

from spanscore.analysis.score_lines import Score
from spanscore.analysis.statistics import ScoreMeaning
from spanscore.analysis.totals import is_verdict
from spanscore.util.errors import BadInput, Failed
from spanscore.util.wording import choose_from

_Rank: TypeAlias = tuple[bool, float, int]


@dataclass(frozen=True)
class SampleRequest:
    kind: Literal["worst", "random"]
    size: int
    seed: int = 0
    version: str | None = None
    """The evaluator's latest by default."""


class ScoreSample:
    """Keeps the worst or some random scores, ranking ties and random picks by a hash of the id.

    So repeats change nothing, and a larger sample holds a smaller one.
    """

    def __init__(self, request: SampleRequest, meanings: Mapping[str, ScoreMeaning]) -> None:
        self._request = request
        self._meanings = meanings
        self._kept: dict[tuple[str, str, str], dict[str, tuple[_Rank, Score]]] = defaultdict(dict)
        self._latest: dict[tuple[str, str, str], str] = {}

    def add(self, scores: Iterable[Score]) -> None:
        for score in scores:
            if (rank := self._rank_of(score)) is None:
                continue
            key = score.task, score.name, score.version
            kept = self._kept[key]
            if score.id not in kept or _precedence(score) >= _precedence(kept[score.id][1]):
                kept[score.id] = rank, score
            self._latest[key] = max(self._latest.get(key, ""), score.time or "")
        for key, kept in self._kept.items():
            if len(kept) > 2 * self._request.size:
                self._kept[key] = dict(nsmallest(self._request.size, kept.items(), lambda item: item[1][0]))

    def chosen(self, noted: Callable[[str], None]) -> list[Score]:
        """The worst first, or in random order."""
        request, keys = self._request, sorted(self._kept, key=self._latest.__getitem__)
        if not keys:
            raise Failed(
                "there is no case to export: each score is an error, is of a row, or cannot be ranked"
            )
        if len(names := sorted({f"{task}/{name}" for task, name, _ in keys})) > 1:
            raise BadInput(f"several tasks have that score; give --score one of {', '.join(names)}")
        versions = {key[2]: key for key in keys}
        if (version := request.version or keys[-1][2]) not in versions:
            raise BadInput(f"--version is {version}, and no score has it; {choose_from(version, versions)}")
        for other in [] if request.version else keys[:-1]:
            noted(f"left out the scores of an earlier version; --version {other[2]} takes those")
        ranked = nsmallest(request.size, self._kept[versions[version]].values(), lambda kept: kept[0])
        return [score for _, score in ranked]

    def _rank_of(self, score: Score) -> _Rank | None:
        if score.error or not score.trace_id:
            return None
        draw = xxh3_64_intdigest(f"{self._request.seed}:{score.id}".encode())
        if self._request.kind == "random":
            return None if score.always else (False, 0, draw)
        quality = (self._meanings.get(score.evaluator) or ScoreMeaning()).quality
        is_bad = quality.is_bad(score.score, score.label)
        if score.score is None and not is_verdict(score.label):
            return None
        return not is_bad, quality.sign * (quality.threshold if score.score is None else score.score), draw


def _precedence(score: Score) -> tuple[bool, float]:
    """Of the lines with one id, the one with the highest precedence counts."""
    return not score.always, score.sample_rate
