"""What an evaluation gives back."""

from typing import Any

from msgspec import Struct, field

from spanscore.tasks.scores import Usage
from spanscore.util.errors import Failed
from spanscore_sandbox.results import Failure


class Score(Struct, kw_only=True, gc=False):
    """One line of the JSONL output."""

    format: int
    id: str
    time: str | None = None
    task: str
    evaluator: str
    version: str
    name: str
    scope: str
    trace_id: str | None = None
    span_id: str | None = None
    session_id: str | None = None
    row: int | None = None
    key: str | None = None
    sample_rate: float = 1.0
    always: bool = False
    score: float | None = None
    label: str | None = None
    explanation: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    group: dict[str, str | None] | None = None
    error: Failure | None = None
    closed_by: str | None = None
    incomplete: bool = False
    item: int | None = None
    usage: Usage | None = None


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
    """Against an earlier run, over the subjects that have a score in both."""

    pairs: int
    unpaired: int
    """Scores of this run that the earlier one lacks."""
    earlier_mean: float | None
    difference: float | None
    interval: tuple[float, float] | None
    higher: int
    lower: int


class Summary(Struct, frozen=True, kw_only=True):
    """One score of one task. What only `always` let in is counted in `always`, and is in no statistic."""

    task: str
    name: str
    count: int
    mean: float | None
    interval: tuple[float, float] | None
    """Holds the true mean with 95% confidence."""
    histogram: list[Bin]
    labels: dict[str, int]
    all_same: bool
    always: int
    errors: dict[str, int]
    """By type."""
    first_errors: dict[str, Case]
    skipped: dict[str, int]
    """By reason."""
    why_missing: str | None
    unscored: int
    """What should have had a score: errors, missing variables, bad or partial input, calls not made."""
    lowest: list[Case]
    highest: list[Case]
    change: Change | None = None

    @property
    def full_name(self) -> str:
        return f"{self.task}/{self.name}"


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


def named(name: str, summaries: list[Summary]) -> list[Summary]:
    return [summary for summary in summaries if name in (summary.name, summary.full_name)]
