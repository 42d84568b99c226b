"""The span as a subject."""

from google.protobuf.message import DecodeError

from spanscore.spans import wire
from spanscore.spans.errors import BadSpan, UnfinishedSpan
from spanscore.spans.fields import READERS, session_id
from spanscore.spans.missing import WRONG_PATH, why_missing
from spanscore.spans.subject import Target, Value
from spanscore.spans.view import FieldRules, SpanView

__all__ = ["LONGEST_NAME", "TRACE_ID_FIRST", "BadSpan", "FieldRules", "Span", "UnfinishedSpan", "trace_id_of"]

TRACE_ID_FIRST = b"\x0a\x10"
"""How a span begins whose next 16 bytes are its trace id."""

_PROJECT = "openinference.project.name"
LONGEST_NAME = 4096
"""Of a project or a session id. Every score repeats them, so a huge one would outgrow requests and memory."""


def trace_id_of(encoded: bytes) -> bytes:
    """An encoded span's trace id, without decoding the span if that is its first field, as is usual."""
    if encoded[:2] == TRACE_ID_FIRST:
        trace_id = encoded[2:18]
    else:
        try:
            trace_id = wire.SpanHead.FromString(encoded).trace_id
        except DecodeError:
            raise BadSpan("the span cannot be decoded") from None
    if len(trace_id) != 16:
        raise BadSpan("the trace id is not 16 bytes")
    return trace_id


class Span(SpanView):
    """Raises BadSpan if the span cannot be decoded or its ids are not valid."""

    __slots__ = ()

    @property
    def sampling_key(self) -> bytes:
        return self.trace_id

    def field(self, name: str, /) -> Value:
        if self.rules and (value := self.mapped(name)) is not None:
            return value
        read = READERS.get(name)
        return None if read is None else read(self)

    def why_missing(self, field: str, /) -> str | None:
        return WRONG_PATH if self.field(field) is not None else why_missing(self, field)

    def target(self) -> Target:
        project = self.resource.get(_PROJECT)
        if project is None and _PROJECT in self.raw:
            project = self.attribute(_PROJECT)
        session = session_id(self)
        return Target(
            self.trace_id + self.span_id,
            self.trace_id,
            self.span_id,
            self.end_ns,
            project if type(project) is str and len(project) <= LONGEST_NAME else None,
            session if session and len(session) <= LONGEST_NAME else None,
        )
