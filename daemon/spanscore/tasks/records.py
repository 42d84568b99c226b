"""Format 1 of the parts of a score that internal topics store.

These names are on the wire: add fields with defaults at the end, and never rename or reorder one.
"""

from typing import Any, Self

from msgspec import Struct

from spanscore.spans.subject import Scope, Target
from spanscore.tasks.scores import Judged, Origin, Usage
from spanscore_sandbox.results import Failure, Result


class StoredTarget(Struct, gc=False):
    identity: bytes
    trace_id: bytes
    span_id: bytes
    end_ns: int
    project: str | None
    session_id: str | None
    row: int | None
    sample_rate: float
    forced: bool
    group: dict[str, str | None] | None
    closed_by: str | None
    incomplete: bool
    item: int | None
    draw: float = 0.0
    environment: str | None = None

    @classmethod
    def of(cls, t: Target) -> Self:
        ids = t.identity, t.trace_id, t.span_id, t.end_ns, t.project, t.session_id, t.row
        return cls(
            *ids, t.sample_rate, t.forced, t.group, t.closed_by, t.incomplete, t.item, t.draw, t.environment
        )

    def load(self) -> Target:
        return Target(
            identity=self.identity,
            trace_id=self.trace_id,
            span_id=self.span_id,
            end_ns=self.end_ns,
            project=self.project,
            session_id=self.session_id,
            row=self.row,
            sample_rate=self.sample_rate,
            forced=self.forced,
            group=self.group,
            closed_by=self.closed_by,
            incomplete=self.incomplete,
            item=self.item,
            draw=self.draw,
            environment=self.environment,
        )


class StoredOrigin(Struct, gc=False):
    scope: Scope
    task: str
    entry: str
    """The binding's name."""
    evaluator: str
    version: str
    judged: bool

    @classmethod
    def of(cls, origin: Origin) -> Self:
        return cls(origin.scope, origin.task, origin.name, origin.evaluator, origin.version, origin.judged)

    def load(self) -> Origin:
        return Origin(self.scope, self.task, self.entry, self.evaluator, self.version, self.judged)


class StoredFailure(Struct, gc=False):
    type: str
    message: str


class StoredUsage(Struct, gc=False, omit_defaults=True):
    input_tokens: int
    output_tokens: int
    cost: float | None = None


class StoredResult(Struct, gc=False, array_like=True):
    score: float | None = None
    label: str | None = None
    explanation: str | None = None
    name: str | None = None
    metadata: dict[str, Any] | None = None
    error: StoredFailure | None = None
    usage: StoredUsage | None = None
    seconds: float = 0.0

    @classmethod
    def of(cls, result: Result) -> Self:
        error = StoredFailure(result.error.type, result.error.message) if result.error else None
        stored = cls(result.score, result.label, result.explanation, result.name, result.metadata, error)
        if isinstance(result, Judged):
            stored.seconds = result.seconds
            if usage := result.usage:
                stored.usage = StoredUsage(usage.input_tokens, usage.output_tokens, usage.cost)
        return stored

    def load(self) -> Judged:
        error = Failure(self.error.type, self.error.message) if self.error else None
        usage = Usage(used.input_tokens, used.output_tokens, used.cost) if (used := self.usage) else None
        return Judged(
            self.score, self.label, self.explanation, self.name, self.metadata, error, usage, self.seconds
        )
