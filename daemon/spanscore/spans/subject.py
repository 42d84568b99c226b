"""The contract for whatever gets scored: a span, a dataset row, a trace or a session."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Struct

Value: TypeAlias = Any
"""Text, a number, a bool, or a list or dict of these. None is missing."""

Scope: TypeAlias = Literal["span", "trace", "session"]

OWN_NAME = "spanscore"
"""The service and scope name of the spans that carry scores. Those are never scored."""

OWN_TRACE_PREFIX = bytes.fromhex("5ba95c07e1d9")
"""Starts the trace id of each call to a judge, so that a gateway's record of the call is not scored."""


class Target(Struct, gc=False):
    """What a score is about: all that outlives the subject on the way to the sinks."""

    identity: bytes
    """Tells this subject from every other in its scope. Score ids hash it."""
    trace_id: bytes = b""
    span_id: bytes = b""
    end_ns: int = 0
    project: str | None = None
    session_id: str | None = None
    row: int | None = None
    sample_rate: float = 1.0
    """The probability with which the subject was scored."""
    forced: bool = False
    """Only the task's `always` let it in, so it is kept out of means."""
    group: dict[str, str | None] | None = None
    closed_by: str | None = None
    """What ended a trace or a session."""
    incomplete: bool = False
    item: int | None = None
    """Which item of the list that a binding's `each` names, from 0."""
    draw: float = 0.0
    """The sampler's number for the subject, where a budget may thin the sample. 0 if unknown."""
    environment: str | None = None
    """The deployment's, where a sink files scores under it."""
    recall: "Callable[[], Subject] | None" = None
    """Gives the subject again, for the status page to show a bad one. It does not pass through a queue."""


class Subject(Protocol):
    """Answers paths lazily: nothing is decoded until a task asks."""

    @property
    def sampling_key(self) -> bytes: ...

    @property
    def resource(self) -> Mapping[str, Value]: ...

    def attribute(self, key: str, /) -> Value: ...

    def attributes_under(self, prefix: str, /) -> Mapping[str, Value]:
        """The attributes whose keys start with `prefix`, by their whole keys."""

    def field(self, name: str, /) -> Value:
        """An own field such as `latency_ms` or `events`, or a common one such as `output`."""

    def why_missing(self, field: str, /) -> str | None:
        """What the user can do about a field with no value, in words that hold no content."""

    def target(self) -> Target: ...


class Window(Subject, Protocol):
    """A subject made of spans: a trace or a session."""

    @property
    def members(self) -> Sequence[Subject]:
        """What `any()`, `all()` and a variable's `from` range over, in start order."""
