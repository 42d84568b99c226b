"""Format 1 of a score line, as it is read from a file. `sinks.lines` writes it.

These names are in users' files: add fields with defaults, and never rename one.
"""

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, Struct, field

FORMAT = 1


class ScoreError(Struct, frozen=True, gc=False):
    type: str
    message: str


class ScoreUsage(Struct, frozen=True, gc=False, omit_defaults=True):
    input_tokens: int
    output_tokens: int
    cost: float | None = None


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
    sample_rate: Annotated[float, Meta(ge=1e-12, le=1)] = 1.0
    always: bool = False
    score: float | None = None
    label: str | None = None
    explanation: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    group: dict[str, str | None] | None = None
    error: ScoreError | None = None
    closed_by: str | None = None
    incomplete: bool = False
    item: int | None = None
    usage: ScoreUsage | None = None
    columns: dict[str, Any] | None = None
    """The row's own cells, with `eval --with-columns`."""


def group_text(values: Iterable[str | None]) -> str:
    """A group's name, as in the metrics."""
    return ", ".join(["none" if value is None else value for value in values])
