"""The trace as a subject."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import msgspec

from spanscore.spans.fields import FIELDS, session_id
from spanscore.spans.otlp import decode_resource
from spanscore.spans.span import FieldRules, Span, UnfinishedSpan
from spanscore.spans.subject import Subject, Target, Value
from spanscore.windows.dialogue import Dialogue
from spanscore.windows.tree import Tree


class Composite(ABC):
    def __init__(self, closed_by: str, incomplete: bool) -> None:
        self.closed_by = closed_by
        self.incomplete = incomplete
        self._fields: dict[str, Value] = {}

    @property
    @abstractmethod
    def members(self) -> Sequence[Span]: ...

    @property
    @abstractmethod
    def _by_rank(self) -> Sequence[Subject]:
        """The parts, in the order in which they are asked for an attribute."""

    @abstractmethod
    def _read(self, name: str) -> Value: ...

    @cached_property
    def resource(self) -> Mapping[str, Value]:
        distinct = {id(part.resource): part.resource for part in self._by_rank}
        return merged(distinct.values())

    def attribute(self, key: str, /) -> Value:
        return first_present(part.attribute(key) for part in self._by_rank)

    def attributes_under(self, prefix: str, /) -> Mapping[str, Value]:
        found = (part.attributes_under(prefix) for part in self._by_rank)
        # A flattened list comes from one span: the messages of two calls must not be mixed.
        return next(filter(None, found), {}) if prefix else merged(found)

    def field(self, name: str, /) -> Value:
        if name not in self._fields:
            is_spans = name == "spans"
            self._fields[name] = list(map(_as_dict, self.members)) if is_spans else self._read(name)
        return self._fields[name]

    def why_missing(self, field: str, /) -> str | None:
        talkers = (span for span in reversed(self.members) if span.field("span_kind") == "LLM")
        span = next(talkers, None)
        return span.why_missing(field) if span and field in FIELDS else None


def first_present(values: Iterable[Value]) -> Value:
    return next((value for value in values if value is not None), None)


def chained(lists: Iterable[list[Value] | None]) -> list[Value] | None:
    present = [items for items in lists if items is not None]
    return [item for items in present for item in items] if present else None


def merged(mappings: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    """The first that has a key wins."""
    return {key: value for mapping in reversed(list(mappings)) for key, value in mapping.items()}


def milliseconds(start_ns: int, end_ns: int) -> float | None:
    return (end_ns - start_ns) / 1e6 if 0 < start_ns <= end_ns else None


def _as_dict(span: Span) -> dict[str, Value]:
    return {name: span.field(name) for name in FIELDS}


_OF_THE_FINAL_CALL = ("messages", "tools", "model", "finish_reason", "refusal")

_decode = msgspec.msgpack.Decoder(tuple[bytes, bytes]).decode


def spans_from(bodies: Iterable[bytes], rules: FieldRules = ()) -> list[Span]:
    spans = []
    for resource, encoded in map(_decode, bodies):
        try:
            spans.append(Span(encoded, decode_resource(resource), rules))
        except UnfinishedSpan:  # Release 0.1.0 stored them.
            continue
    return spans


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
