"""What a preview finds. It holds span content, so it is for the user's eyes and never for logs."""

from typing import Literal

from msgspec import Struct

from spanscore.spans.subject import Scope, Value


class Hint(Struct, frozen=True):
    kind: Literal[
        "no_match",
        "type_mismatch",
        "no_such_path",
        "json_envelope",
        "incomplete",
        "too_large",
        "no_sessions",
        "fields",
    ]
    message: str
    lines: str = ""
    """YAML to paste into the config."""


class SkipReport(Struct, frozen=True):
    reason: str
    detail: str


class Match(Struct, frozen=True, omit_defaults=True):
    """One subject that passed a task's filter, as one of the task's bindings sees it."""

    task: str
    evaluator: str
    name: str
    """The name under which the task uses the evaluator."""
    trace_id: str | None
    span_id: str | None
    variables: dict[str, Value]
    """Those that have a value."""
    skipped: SkipReport | None
    row: int | None = None
    scope: Scope = "span"
    session_id: str | None = None
    """Set only in session scope."""


class Spend(Struct, frozen=True):
    """A judge's use, were the traffic to go on all day as it did in the data."""

    seconds_seen: float
    calls_a_day: int | None
    """None where the data covers no period of time. It assumes that every `when` passes."""
    affordable_calls: int | None
    """What the budget allows in a day."""
    tokens_a_call: int
    cost_of_a_call: float | None

    def in_words(self) -> str:
        def costing(calls: int) -> str:
            return "" if self.cost_of_a_call is None else f", costing {calls * self.cost_of_a_call:,.2f}"

        size = f"about {self.tokens_a_call:,} tokens a call"
        if self.calls_a_day is None:
            return f"{size}; {self.tokens_a_call * 1000:,} for 1,000 calls{costing(1000)}"
        words = f"{size}; at the pace of these {self.seconds_seen:,.0f} s, {self.calls_a_day:,} calls a day"
        if self.affordable_calls is None or self.calls_a_day <= self.affordable_calls:
            return words + costing(self.calls_a_day)
        return (
            f"{words}, of which the budget allows {self.affordable_calls:,}{costing(self.affordable_calls)}"
        )


class BindingReport(Struct, frozen=True):
    name: str
    evaluator: str
    paths: dict[str, list[str]]
    """Where each variable looks. A constant looks nowhere."""
    ready: int
    """How many matches would be evaluated."""
    skipped: dict[str, int]
    """How many would not, by the skip's detail."""
    matches: list[Match]
    """The first few that are ready, then the first few that are skipped."""
    hints: list[Hint]
    when: str | None
    """A ready match is evaluated only if this holds of earlier scores, which a preview does not have."""
    items: int | None
    """With `each`, how many calls the ready matches come to."""
    spend: Spend | None = None


class TaskReport(Struct, frozen=True):
    """seen = not_sampled + filtered + bad + incomplete + too_large + other_skips + matched"""

    name: str
    scope: Scope
    filter: str | None
    sample_rate: float
    """As applied: 1 where sampling was ignored."""
    seen: int
    not_sampled: int
    filtered: int
    bad: int
    incomplete: int
    too_large: int
    other_skips: dict[str, int]
    """By their reasons, in words."""
    matched: int
    bindings: list[BindingReport]
    hints: list[Hint]


class PreviewReport(Struct, frozen=True):
    spans: int
    rows: int
    passed_over: dict[str, int]
    """What no task was offered, by its description."""
    tasks: list[TaskReport]


class Explanation(Struct, frozen=True):
    """What one task makes of one span, trace or session."""

    task: str
    scope: Scope
    subject: str
    """Such as `span 4de378c836928b68 (chat)`. Empty if the task met nothing with the id."""
    outcome: Literal["ready", "filtered", "not sampled", "skipped", "not found"]
    """The first thing that keeps it from being scored. It is ready if any evaluator would be called."""
    reasons: list[str]


class FieldReport(Struct, frozen=True):
    path: str
    count: int
    """How many spans or rows have it."""
    type: str
    sample: Value
