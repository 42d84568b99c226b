"""Scores as JSON Lines, for the file sink and for `eval --format jsonl`."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from spanscore.analysis.score_lines import FORMAT
from spanscore.spans.subject import Scope, Target
from spanscore.tasks.scores import Judged, Origin, Scores, Usage
from spanscore_sandbox.results import Failure, Result

LINE_START = b'{"format":'
_encoder = msgspec.json.Encoder()


class ScoreLine(msgspec.Struct, gc=False, omit_defaults=True):
    """Format 1. These names are on the wire: add fields with defaults at the end, and rename none."""

    format: int
    id: str
    time: datetime | None
    task: str
    evaluator: str
    version: str
    name: str
    scope: Scope
    trace_id: str | None
    span_id: str | None
    session_id: str | None
    row: int | None
    sample_rate: float
    score: float | None
    label: str | None
    explanation: str | None
    metadata: dict[str, Any]
    error: Failure | None
    group: dict[str, str | None] | None = None
    closed_by: str | None = None
    incomplete: bool = False
    always: bool = False
    item: int | None = None
    usage: Usage | None = None


def encode_lines(scores: Scores) -> bytes:
    pairs = zip(scores.targets, scores.outcomes, strict=True)
    return _encoder.encode_lines(
        [score_line(scores.origin, target, result) for target, outcome in pairs for result in outcome]
    )


def end_time(target: Target) -> datetime | None:
    return datetime.fromtimestamp(target.end_ns // 1000 / 1e6, UTC) if target.end_ns else None


def score_line(origin: Origin, target: Target, result: Result) -> ScoreLine:
    return ScoreLine(
        FORMAT,
        origin.score_id(target, result),
        end_time(target),
        origin.task,
        origin.evaluator,
        origin.version,
        origin.score_name(result),
        origin.scope,
        target.trace_id.hex() or None,
        target.span_id.hex() or None,
        target.session_id,
        target.row,
        target.sample_rate,
        result.score,
        result.label,
        result.explanation,
        result.metadata or {},
        result.error,
        target.group,
        target.closed_by,
        target.incomplete,
        target.forced,
        target.item,
        result.usage if type(result) is Judged else None,
    )
