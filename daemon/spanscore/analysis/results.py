"""What `eval`, `backfill` and `report` give back."""

from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec import Struct, field

from spanscore.analysis.estimates import Interval, Verdict
from spanscore.analysis.score_lines import Score
from spanscore.tasks.quality import Better
from spanscore.util.errors import Failed


class TrendPoint(Struct, frozen=True):
    time: float
    """When its step starts, in epoch seconds."""
    count: int
    mean: float
    interval: Interval | None


class Statistics(Struct, kw_only=True, omit_defaults=True):
    """Means and shares weigh each score by 1/sample_rate, and leave out what only `always` let in."""

    count: int
    mean: float | None
    interval: Interval | None
    """Holds the true mean with 95% confidence."""
    units: int
    """The sessions, traces or rows behind the mean."""
    labels: dict[str, int]
    label_shares: dict[str, float]
    bad_share: float | None
    always: int
    errors: dict[str, int]
    """By type."""
    unscored: int
    """What should have had a score. Score files hold the errors; a run also knows what it skipped."""
    unscored_share: float
    trend: list[TrendPoint] = []


class GroupStatistics(Statistics, omit_defaults=False):
    group: str
    difference: float | None = None
    """Its mean minus the baseline's."""
    difference_interval: Interval | None = None
    verdict: Verdict | None = None


class HumanMean(Struct, frozen=True):
    """What people would say of all traffic, from `count` cases that they labelled."""

    count: int
    mean: float
    interval: Interval


class ScoreStatistics(Statistics):
    """One score of one task, from one version of its evaluator."""

    task: str
    name: str
    evaluator: str
    version: str
    unit: str
    """What counts as one observation: `session`, `trace` or `row`."""
    better: Better
    group_by: tuple[str, ...]
    groups: list[GroupStatistics]
    student_share: float
    """The share of the scores that a judge's student gave."""
    notes: list[str]
    human: HumanMean | None = None

    @property
    def full_name(self) -> str:
        return f"{self.task}/{self.name}"


class Bin(Struct, frozen=True):
    low: float
    high: float
    count: int


class Case(Struct, frozen=True):
    """One of the most extreme scores, or a failure."""

    where: str
    score: float | None
    label: str | None
    explanation: str | None
    variables: dict[str, Any]


class Change(Struct, frozen=True):
    """The change from an earlier run, over the subjects that have a score in both."""

    pairs: int
    unpaired: int
    """Scores of this run that the earlier one lacks."""
    earlier_mean: float | None
    difference: float | None
    interval: Interval | None
    higher: int
    lower: int
    verdict: Verdict
    other_version: bool
    """The earlier scores came from another version of the evaluator."""


class Summary(ScoreStatistics, kw_only=True):
    """A score's statistics, with what only the run that made it knows."""

    histogram: list[Bin]
    all_same: bool
    first_errors: dict[str, Case]
    skipped: dict[str, int]
    """By reason."""
    why_missing: str | None
    why_no_score: str | None
    lowest: list[Case]
    highest: list[Case]
    change: Change | None = None


class Evaluation(Struct, frozen=True, kw_only=True):
    summaries: list[Summary]
    spans: int
    rows: int
    passed_over: dict[str, int]
    """What no task was offered, by its description."""
    failures: list[str]
    """Each gate that was missed, or that nothing was scored."""
    scores: list[Score] = field(default_factory=list)

    def __getitem__(self, name: str) -> Summary:
        """By NAME, or by TASK/NAME where tasks share a name."""
        found = named(name, self.summaries)
        if len(found) != 1:
            raise KeyError(f"{name}: choose from {', '.join(s.full_name for s in found or self.summaries)}")
        return found[0]

    def __repr__(self) -> str:
        means = ", ".join(f"{s.full_name}: mean {s.mean} of {s.count}" for s in self.summaries)
        return f"<Evaluation {'passed' if self.passed else 'failed'}; {means}>"

    @property
    def passed(self) -> bool:
        return not self.failures

    def raise_for_failures(self) -> None:
        if self.failures:
            raise Failed("\n".join(self.failures))


class ScoreReport(Struct, kw_only=True):
    """What `report --format json` prints."""

    scores: list[ScoreStatistics]
    source: str
    first: str | None
    last: str | None
    """The times of the earliest and the latest score."""
    baseline: str | None
    passed_over: dict[str, int]
    failures: list[str]


_S = TypeVar("_S", bound=ScoreStatistics)


def named(name: str, scores: Sequence[_S]) -> list[_S]:
    return [score for score in scores if name in (score.name, score.full_name)]
