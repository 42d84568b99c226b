"""The trace as a subject."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import msgspec

from spanscore.spans.fields import session_id
from spanscore.spans.otlp import decode_resource
from spanscore.spans.span import Span
from spanscore.spans.subject import Target, Value
from spanscore.windows.composite import Composite, chained, first_present, milliseconds
from spanscore.windows.dialogue import Dialogue
from spanscore.windows.tree import Tree

_OF_THE_FINAL_CALL = ("messages", "tools", "model", "finish_reason", "refusal")

_decode = msgspec.msgpack.Decoder(tuple[bytes, bytes]).decode


def spans_from(bodies: Iterable[bytes]) -> list[Span]:
    return [Span(encoded, decode_resource(resource)) for resource, encoded in map(_decode, bodies)]


class Trace(Composite):
    def __init__(self, spans: Iterable[Span], closed_by: str, incomplete: bool) -> None:
        super().__init__(closed_by, incomplete)
        self._tree = Tree(spans)
        self.root = self._tree.root
        self.start_ns = min(filter(None, [span.start_ns for span in self.members]), default=0)
        self.end_ns = max([span.end_ns for span in self.members])

    @property
    def sampling_key(self) -> bytes:
        return self.root.trace_id

    @property
    def members(self) -> Sequence[Span]:
        return self._tree.spans

    def target(self) -> Target:
        root = self.root
        return Target(
            root.trace_id,
            root.trace_id,
            root.span_id,
            self.end_ns,
            root.target().project,
            self.field("session_id"),
            closed_by=self.closed_by,
            incomplete=self.incomplete,
        )

    @cached_property
    def _by_rank(self) -> Sequence[Span]:
        return [self.root, *(span for span in self.members if span is not self.root)]

    @cached_property
    def _dialogue(self) -> Dialogue:
        return Dialogue(self._tree)

    def _read(self, name: str) -> Value:
        match name:
            case "input":
                return self._dialogue.question()
            case "output":
                return self._dialogue.answer()
            case "input_tokens" | "output_tokens":
                return self._dialogue.total(name)
            case "latency_ms":
                return milliseconds(self.start_ns, self.end_ns)
            case "session_id":
                return first_present(map(session_id, self._by_rank))
            case "tool_calls":
                return chained(span.field(name) for span in self._dialogue.calls)
            case "documents":
                return chained(span.field(name) for span in self.members)
        call = self._dialogue.final_call if name in _OF_THE_FINAL_CALL else None
        return first_present(span.field(name) for span in (call, self.root) if span)
