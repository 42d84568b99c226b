"""What traces and sessions share as subjects: each answers a path from its parts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from spanscore.spans.fields import FIELDS
from spanscore.spans.span import Span
from spanscore.spans.subject import Subject, Value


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
    return {name: read(span) for name, read in FIELDS.items()}
